"""How long a child's steps take, which tells a slow one from one that hangs."""

from __future__ import annotations

from rnn_profiler_magic.record.events import EpochEnded, Event, FitStarted, Progress


class Pace:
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
        """Compiling may take minutes, so it counts only until a loop has shown its usual pace."""
        return max(self._slowest_s, 0.0 if self._is_warm else self._slowest_warm_up_s)
