"""Runs a few steady steps under the framework's profiler, as far as a budget allows."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from rnn_profiler_magic.capture import layer_costs
from rnn_profiler_magic.capture.recorder import Listener, Loop
from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.record.events import OpProfileMissed
from rnn_profiler_magic.record.layers import Survey
from rnn_profiler_magic.seam.op_session import OpProfile, OpSession

# Timesteps that looping layers go through while profiled. Each makes about 70 events. Without
# --trace-steps the budget is a tenth, and a timestep with every op kept counts eight times.
BUDGET_TIMESTEPS = 3000
DEFAULT_STEPS = 3
_SLOWEST_UNKNOWN_STEP_SECONDS = 0.25
_TIMED_FIRST = 2  # These steady calls come first, so that a short fit has some at full speed.
_TRIES = 3

_TOO_FEW_STEPS = (
    "a trace needs three steps in which nothing is compiled. Train for more steps, or pad to fewer "
    "lengths"
)
_NO_KERNELS = (
    "the trace holds no GPU kernels{problem}. That is usually because CUPTI did not load: install "
    "the `nvidia-cuda-cupti` package that matches the framework's CUDA, and end other profilers"
)
_NO_NAMES = (
    "no op in the trace names a layer, as when XLA merges them or they run eagerly. "
    "`compile(jit_compile=False, run_eagerly=False)` keeps the names"
)
_SHORTER = "To see each layer's cost, profile a few steps on shorter sequences"


class Target(NamedTuple):
    """Says how to profile one model."""

    start: Callable[[bool], OpSession]  # It is told whether to keep every op.
    owners: Callable[[], layer_costs.Owners]
    steps_per_call: Callable[[], int] = lambda: 1


class OpProfiler(Listener):
    """Takes one op profile of a model. If its first loop is too short, a later one serves."""

    def __init__(
        self, wanted: int | None, survey: Survey, on_gpu: bool, skips_quick_ops: bool = False
    ) -> None:
        # It is set only during a loop, so the model can be freed.
        self.target: Target | None = None
        self.is_done = wanted == 0
        self._wanted, self._on_gpu = wanted, on_gpu
        looping = [layer for layer in survey.layers if not (on_gpu and layer.reaches_cudnn)]
        self._timesteps = sum((layer.timesteps or 0) * layer.calls for layer in looping)
        self._knows_lengths = all(layer.timesteps for layer in looping)
        self._skips_quick_ops = skips_quick_ops
        self._keeps_every_op = self._lacks_kernels = False
        self._session: OpSession | None = None
        self._steady_calls = self._calls_left = self._steps = self._tries = 0
        self._has_compiled = self._has_explained = False

    def before_step(self, loop: Loop) -> None:
        if not self.is_done and loop.timer.is_warm and self._steady_calls >= _TIMED_FIRST:
            self.is_done, self._has_compiled, self._steps = True, False, 0
            self._tries += 1
            loop.report_steps()
            with loop.own_work("No steps were traced"):
                self._begin(loop.timer.last_step_s)
                loop.timer.is_op_profiled = True

    def after_step(self, loop: Loop, steps: int) -> None:
        self._steady_calls += not loop.timer.was_warm_up
        if self._session is not None:
            self._has_compiled = self._has_compiled or loop.timer.was_warm_up
            self._steps += steps
            self._calls_left -= 1
            if self._calls_left <= 0:
                loop.pause_steps()

    def steps_paused(self, loop: Loop) -> None:
        session, self._session, loop.timer.is_op_profiled = self._session, None, False
        if session is None:
            return
        with loop.own_work("The trace could not be read"):
            profile = session.stop()
            # XLA tries kernels out while it compiles for a GPU, and they would count as the step's.
            if self._steps and not (self._has_compiled and self._on_gpu):
                self._emit(loop, profile)
            elif self._tries < _TRIES:
                self.is_done, self._steady_calls = False, 0
            else:
                self._explain(loop, _TOO_FEW_STEPS)

    def loop_ended(self, loop: Loop, is_finished: bool) -> None:
        self.target = None
        if is_finished and not self.is_done and not self._has_explained:
            self._explain(loop, _TOO_FEW_STEPS)

    def _emit(self, loop: Loop, profile: OpProfile) -> None:
        assert self.target is not None
        owners = self.target.owners()
        found = layer_costs.attribute(owners, profile, self._steps, loop.number, self._on_gpu)
        now = loop.recorder.now()
        skips_ops = self._skips_quick_ops and not self._keeps_every_op
        loop.recorder.emit(
            dataclasses.replace(
                found,
                time_s=now,
                skips_quick_ops=skips_ops and not self._on_gpu,  # Kernels are never skipped.
                has_every_op=self._keeps_every_op and bool(profile.ops),
            )
        )
        if self._on_gpu and not profile.kernels:
            # The host's ops still show what ran, so one more step is traced with all of them.
            self.is_done, self._lacks_kernels = self._lacks_kernels or not skips_ops, True
            problem = f" ({profile.problem[:200]})" if profile.problem else ""
            self._explain(loop, _NO_KERNELS.format(problem=problem))
        elif not found.has_costs:
            self._explain(loop, _NO_NAMES)

    def _explain(self, loop: Loop, why: str) -> None:
        self._has_explained = True
        loop.recorder.emit(OpProfileMissed(loop.recorder.now(), loop.number, why))

    def _begin(self, last_step_s: float) -> None:
        assert self.target is not None
        per_call = self.target.steps_per_call()
        cost = max(1, self._timesteps) * per_call
        if cost > BUDGET_TIMESTEPS:
            raise Unsupported(
                f"one call loops through {cost:,} timesteps, and the budget is {BUDGET_TIMESTEPS:,}"
                f". {_SHORTER}{', with `steps_per_execution=1`' * (per_call > 1)}."
            )
        if not self._knows_lengths and last_step_s > _SLOWEST_UNKNOWN_STEP_SECONDS:
            raise Unsupported(
                f"the steps are long, and their sequences' length is not known. {_SHORTER}."
            )
        budget = BUDGET_TIMESTEPS if self._wanted else BUDGET_TIMESTEPS // 10
        is_affordable = self._knows_lengths and 3 * cost <= budget
        if self._on_gpu:  # An op that only launches a kernel counts as a quick one.
            is_affordable = self._lacks_kernels or (self._knows_lengths and not self._timesteps)
        every_op = self._keeps_every_op = self._skips_quick_ops and is_affordable
        if every_op:
            cost = budget if self._lacks_kernels else 8 * cost
        self._calls_left = max(1, min((self._wanted or DEFAULT_STEPS) // per_call, budget // cost))
        self._session = self.target.start(every_op)
