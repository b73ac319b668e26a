"""Records training loops, whatever framework runs them.

A driver, such as keras_fit.py, says when a loop and its steps begin and end. The recorder times
them, keeps the beacon and interrupts in step, and tells its listeners, such as the snapshots.
"""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from rnn_profiler_magic.capture.beacon import Beacon
from rnn_profiler_magic.capture.line_sampler import LineSampler
from rnn_profiler_magic.capture.plan import Plan
from rnn_profiler_magic.capture.step_timer import StepTimer
from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.interrupts import Interrupts
from rnn_profiler_magic.record.events import (
    Event,
    FitEnded,
    FitStarted,
    LinesSampled,
    Note,
    Phase,
    PhaseBegan,
)
from rnn_profiler_magic.seam.gauges import Gauges

Callbacks = Callable[[], object]


def _nothing() -> None:
    """For a loop that has no callbacks."""


class Recorder:
    """One for each run of a cell or script."""

    def __init__(self, plan: Plan, emit: Callable[[Event], None], interrupts: Interrupts) -> None:
        self.plan, self.emit, self.interrupts = plan, emit, interrupts
        self.beacon = Beacon(plan.beacon_path)
        self.lines = LineSampler()
        self.loops = self.series = self.steps = 0
        self.steps_trained = 0  # so far, and also in the loops that are under way
        self.open_series: Loop | None = None  # the hand-written loop that has trained last
        self._origin = perf_counter() - (time.time() - plan.started_at)
        self._said: set[str] = set()

    def now(self) -> float:
        return round(perf_counter() - self._origin, 4)

    def note(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.emit(Note(self.now(), text))

    def begin_phase(self, phase: Phase) -> None:
        self.beacon.set(phase)
        self.emit(PhaseBegan(self.now(), phase))

    def new_loop(self, gauges: Gauges) -> Loop:
        self.loops += 1
        loop = Loop(self, gauges, self.loops)
        loop.mark("tracing")
        return loop

    @contextlib.contextmanager
    def sampling_lines(self) -> Iterator[None]:
        """Around the user's code."""
        self.lines.start()
        try:
            yield
        finally:
            if lines := self.lines.stop():
                self.emit(LinesSampled(self.now(), lines))


class Listener:
    """Hears of one loop, between its steps. It wraps anything slow in `loop.own_work`."""

    def before_step(self, loop: Loop) -> None: ...

    def after_step(self, loop: Loop, steps: int) -> None: ...

    def steps_paused(self, loop: Loop) -> None: ...

    def epoch_ended(self, loop: Loop, epoch: int, metrics: dict[str, float]) -> None: ...

    def loop_ended(self, loop: Loop, is_finished: bool) -> None: ...


class Loop:
    """Epochs and steps count from 1. `callbacks` is the user's own code that runs at that point."""

    def __init__(self, recorder: Recorder, gauges: Gauges, number: int) -> None:
        self.recorder, self.number = recorder, number
        self.listeners: list[Listener] = []
        interval_s = min(recorder.plan.interval_s, 1.0)
        self.timer = StepTimer(
            gauges, self.number, recorder.emit, recorder.now, interval_s, recorder.steps
        )
        self._gauges, self._interrupts, self._steps_before = (
            gauges,
            recorder.interrupts,
            recorder.steps,
        )
        self._profiling_s = self._setup_s = self._validation_began = self._called_at = 0.0
        self._validation_steps, self._has_validated = 0, False

    @property
    def has_trained(self) -> bool:
        return self.timer.steps_done > self._steps_before

    def mark(self, phase: Phase, epoch: int = 0, step: int = 0) -> None:
        """Say where a crash from now on would be."""
        self.recorder.beacon.set(phase, self.number, epoch, step)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Around the whole loop. An interrupt in it waits for the next step to begin."""
        is_finished = False
        try:
            with self._interrupts.until_next_batch(), contextlib.ExitStack() as stack:
                waited: list[float] | None = [0.0]  # which leaves the wait unknown
                with faults.contained("The wait for input was not timed", self.recorder.note):
                    waited = stack.enter_context(self._gauges.timing_input())
                self.timer.waited_inside, self._called_at = waited, perf_counter()
                yield
                is_finished = True
        finally:
            with self._interrupts.firmly_held():
                self.end(is_finished)

    def skip(self) -> None:
        """In place of `running`, for a loop that does not run."""
        self.recorder.beacon.set("running the cell")

    def begins(self, facts: FitStarted, is_awaited: bool = False) -> None:
        """`is_awaited` says that the callbacks after each step wait for the device."""
        self._setup_s = perf_counter() - self._called_at
        self.timer.loop_began(facts.steps_per_epoch, is_awaited)
        self.recorder.emit(dataclasses.replace(facts, time_s=self.recorder.now(), fit=self.number))

    def epoch_begins(self, epoch: int, callbacks: Callbacks = _nothing) -> None:
        self._interrupts.raise_if_pending()
        self.mark("training", epoch)
        self.between_epochs(callbacks)
        self.timer.epoch_began(epoch)

    def step_begins(self, step: int, callbacks: Callbacks = _nothing) -> None:
        timer = self.timer
        self._interrupts.raise_if_pending()
        for listener in self.listeners:
            listener.before_step(self)
        entered = perf_counter()
        self.mark("training", timer.epoch, step)
        callbacks()
        if not timer.is_warm:
            self.mark("tracing", timer.epoch, step)
        timer.step_began(entered)

    def step_ends(self, step: int, loss: Any = None, callbacks: Callbacks = _nothing) -> None:
        """`loss` is read only when the steps are reported, since that waits for the device."""
        timer = self.timer
        step_before = timer.step
        self.recorder.steps_trained += 1
        if not timer.is_warm:
            self.mark("training", timer.epoch, step)
        self._time(timer.step_returned, step, loss)
        callbacks()
        self._time(timer.step_ended)
        steps = timer.step - step_before
        for listener in self.listeners:
            listener.after_step(self, steps)

    def _time(self, part: Callable[..., None], *args: Any) -> None:
        try:
            part(*args)
        except Exception as error:
            self.timer.is_warm = True
            self.recorder.note(f"Some steps were not timed: {faults.handle(error)}")

    def report_steps(self) -> None:
        """Report the steps so far. Slow work must follow this, or queued steps would hide in it."""
        self._time(self.timer.report)

    def pause_steps(self) -> None:
        self.report_steps()
        for listener in self.listeners:
            listener.steps_paused(self)

    def validation_begins(self) -> None:
        self.timer.steps_ended()
        self.pause_steps()
        self._validation_began, self._validation_steps = perf_counter(), 0
        self.mark("validating", self.timer.epoch)

    def validation_step_begins(self, step: int) -> None:
        self._interrupts.raise_if_pending()
        self.mark("validating", self.timer.epoch, step)
        if self._validation_steps:
            self._end_validation_warm_up()
        self._validation_steps = step

    def validation_ends(self) -> None:
        self._end_validation_warm_up()
        self.timer.validated(perf_counter() - self._validation_began, self._validation_steps)

    def _end_validation_warm_up(self) -> None:
        """A loop's first validation step may have to be traced."""
        if not self._has_validated:
            self._has_validated = True
            self.timer.validation_warm_up_s = perf_counter() - self._validation_began

    def epoch_ends(self, epoch: int, logs: Any = None, callbacks: Callbacks = _nothing) -> None:
        self.timer.steps_ended()
        self.pause_steps()
        self.mark("training", epoch)
        self.between_epochs(callbacks)
        metrics: dict[str, float] = {}
        with self.own_work("An epoch was not recorded"):
            metrics = self.timer.epoch_ended(logs)
        for listener in self.listeners:
            listener.epoch_ended(self, epoch, metrics)

    def between_epochs(self, callbacks: Callbacks) -> None:
        began = perf_counter()
        callbacks()
        self.timer.epoch_callbacks_s += perf_counter() - began

    @contextlib.contextmanager
    def own_work(self, consequence: str) -> Iterator[None]:
        """The block's time is booked to profiling, and a fault in it is only a note."""
        began = perf_counter()
        try:
            with faults.contained(consequence, self.recorder.note), self._gauges.reading_alone():
                yield
        finally:
            self._profiling_s += perf_counter() - began
            self.timer.skip(perf_counter() - began)
            self.recorder.lines.claim(began)

    def end(self, is_finished: bool) -> None:
        recorder = self.recorder
        if recorder.open_series is self:
            recorder.open_series = None
        self.pause_steps()
        recorder.steps += self.timer.steps_done - self._steps_before
        for listener in self.listeners:
            listener.loop_ended(self, is_finished)
        recorder.emit(
            FitEnded(
                recorder.now(),
                fit=self.number,
                setup_s=round(self._setup_s, 4),
                profiling_s=round(self._profiling_s, 4),
                is_finished=is_finished,
            )
        )
        recorder.beacon.set("running the cell")
