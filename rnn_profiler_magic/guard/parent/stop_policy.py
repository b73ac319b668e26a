"""Decides when a child is interrupted and when it is killed. It keeps no clock of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rnn_profiler_magic.record.events import EpochEnded, Event, FitStarted, Phase, Progress, Status

GRACE_SECONDS = 5.0
GRACE_STEPS = 2  # These are added to the seconds, because a step cannot be interrupted.
WIND_UP_SECONDS = 20.0  # A cell that catches its timeout gets this long, such as to save a model.
DOUBLE_CLICK_SECONDS = 1.0


@dataclass(frozen=True)
class Interrupt:
    """Raise KeyboardInterrupt in the child, which brings its work back."""


@dataclass(frozen=True)
class SayWaiting:
    """Tell the user that the child has not answered yet, and that an interrupt now kills it."""

    at_most_s: float | None  # None if the wait has no end


@dataclass(frozen=True)
class Kill:
    cause: str | None  # for the diagnosis


class StopPolicy:
    """Turns interrupts and the timeout into actions.

    One interrupt never kills a cell that has begun. A second one does, and so does a timeout.
    """

    def __init__(self, deadline: float | None) -> None:
        self.deadline = deadline
        self.stopping_for: Status | None = None  # set once the child has been told to stop
        self.slowest_step_s = 0.0
        self._requests = self._requests_handled = 0
        self._double_click_ends_at = 0.0
        self._say_waiting_at: float | None = None
        self._grace_begins_at: float | None = None
        self._interrupt_again_at: float | None = None
        self._has_taken_timeout = False

    def request_stop(self) -> None:
        """Note an interrupt from the user. This is safe to call from a signal handler."""
        self._requests += 1

    @property
    def has_unhandled_request(self) -> bool:
        return self._requests > self._requests_handled

    def interrupt_landed(self, now: float) -> None:
        """Note that the cell got the interrupt. It may catch it, but a timeout still holds."""
        self._say_waiting_at = None
        if self.stopping_for == "interrupted":
            self.stopping_for = None
        elif self.stopping_for == "timeout" and not self._has_taken_timeout:
            self._has_taken_timeout = True
            self._interrupt_again_at = self._grace_begins_at = now + WIND_UP_SECONDS

    def due(
        self, now: float, phase: Phase, is_stuck: Callable[[], bool]
    ) -> Iterator[Interrupt | SayWaiting | Kill]:
        """Yield the actions that are due. `is_stuck` says whether the reply has stopped coming."""
        is_returning = phase == "returning state"
        if self._take_request(now):
            yield self._stop("interrupted", now, phase)
        elif self.deadline is not None and now > self.deadline:
            # The cell is over once its state is on the way back, unless that hangs too.
            if is_returning:
                if is_stuck():
                    self.stopping_for = self.stopping_for or "timeout"
                    yield Kill("hang")
            elif self.stopping_for is None:
                yield self._stop("timeout", now, phase)
            # The interrupt that was already sent now counts for the timeout.
            elif self.stopping_for == "interrupted":
                self.stopping_for, self._grace_begins_at = "timeout", now
        if self._interrupt_again_at is not None and now > self._interrupt_again_at:
            self._interrupt_again_at = None
            if not is_returning:
                yield Interrupt()
        left_s = self._grace_left_s(now)
        if left_s is not None and left_s < 0 and not is_returning:
            yield Kill("hang")
        elif self._say_waiting_at is not None and now >= self._say_waiting_at:
            self._say_waiting_at = None
            yield SayWaiting(None if is_returning else left_s)

    def _take_request(self, now: float) -> bool:
        """Return True if the user has interrupted again. A double click counts once."""
        requests = self._requests
        is_new = requests > self._requests_handled and now >= self._double_click_ends_at
        self._requests_handled = requests
        if is_new:
            self._double_click_ends_at = now + DOUBLE_CLICK_SECONDS
        return is_new

    def _stop(self, status: Status, now: float, phase: Phase) -> Interrupt | Kill:
        is_repeat = self.stopping_for is not None
        self.stopping_for = self.stopping_for or status
        if is_repeat or phase in ("starting", "loading state"):
            return Kill("timeout" if status == "timeout" else None)
        self._say_waiting_at = now + DOUBLE_CLICK_SECONDS
        if status == "timeout":
            self._grace_begins_at = now
        return Interrupt()

    def _grace_left_s(self, now: float) -> float | None:
        if self._grace_begins_at is None:
            return None
        return self._grace_begins_at + GRACE_SECONDS + GRACE_STEPS * self.slowest_step_s - now


class Pace:
    """Tracks how long a child's steps take, to tell a slow child from one that hangs."""

    def __init__(self) -> None:
        self.latest_step_s = 0.0
        self._slowest_s = self._slowest_warm_up_s = 0.0
        self._is_warm = False

    def add(self, event: Event) -> None:
        if isinstance(event, FitStarted):
            self._is_warm = False
        elif isinstance(event, Progress):
            self.latest_step_s = event.steps_s / max(1, len(event.timed))
            # Slow steps are reported one by one, and quick ones about once a second at the least.
            seconds = event.steps_s + (event.input_s or 0.0) + event.callbacks_s
            if event.is_warm_up and not self._is_warm:
                self._slowest_warm_up_s = max(self._slowest_warm_up_s, seconds)
            else:
                self._slowest_s, self._is_warm = max(self._slowest_s, seconds), True
        elif isinstance(event, EpochEnded) and event.validation_steps:
            steady_s = event.validation_s - event.validation_warm_up_s
            steps = max(1, event.validation_steps - bool(event.validation_warm_up_s))
            self._slowest_s = max(self._slowest_s, steady_s / steps)

    @property
    def slowest_step_s(self) -> float:
        """Return the slowest step's time.

        A warm-up step may compile for minutes, so it counts only until the first steady step.
        """
        return max(self._slowest_s, 0.0 if self._is_warm else self._slowest_warm_up_s)
