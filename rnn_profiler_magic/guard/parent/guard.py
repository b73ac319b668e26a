"""Manages one child process from its launch to its end, whatever its job is."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rnn_profiler_magic.capture.beacon import Beacon
from rnn_profiler_magic.common import faults, interrupts, redaction
from rnn_profiler_magic.exactness.obstacle import Obstacle
from rnn_profiler_magic.guard.messages import Answer, Order, Prompt, Question
from rnn_profiler_magic.guard.parent.child_process import ChildProcess
from rnn_profiler_magic.guard.parent.launch import Preparation
from rnn_profiler_magic.guard.parent.supervisor import Limits, Supervisor
from rnn_profiler_magic.record.events import PhaseBegan
from rnn_profiler_magic.record.record import Record
from rnn_profiler_magic.telemetry.sampler import Sampler


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """Holds the record, limits and devices that a job runs with."""

    record: Record
    limits: Limits
    sampler: Sampler
    devices: dict[str, str]  # the environment that --device asks for
    gpu_obstacle: Obstacle | None = None  # why a second process would not get the GPU
    warn_of_the_guard: Callable[[], object] = bool  # called once the job is sure to be guarded


class Guard(contextlib.ExitStack):
    def __init__(
        self,
        conditions: Conditions,
        preparation: Preparation,
        beacon_path: str | None = None,
        descriptors: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self._conditions = conditions
        conditions.record.append(PhaseBegan(conditions.record.now(), "starting"))
        self._beacon = self.enter_context(contextlib.closing(Beacon(beacon_path)))
        self._beacon.set("starting")
        self.child = self.enter_context(contextlib.closing(ChildProcess(preparation, descriptors)))
        conditions.sampler.follow(self.child.process.members)

    def start(self, order: Order) -> Supervisor:
        """Send the order, and return the child's supervisor.

        From now on an interrupt only asks the child to stop. If it were raised here, it could leave
        the kernel's variables half updated.
        """
        conditions = self._conditions
        self.child.send(order)
        self._supervisor = Supervisor(
            self.child, conditions.record, conditions.limits, self._beacon
        )
        self.enter_context(interrupts.handled_by(self._supervisor.policy.request_stop))
        return self._supervisor

    def answer(self, question: Question, ask: Callable[[], Any]) -> None:
        """Answer the child's question with the result of `ask`, unless the timeout comes first.

        The supervisor does not run during a prompt, so the timeout is enforced here.
        """
        if self._supervisor.seconds_left() != 0:
            answer, request = self._ask(ask), question.request
            if isinstance(request, Prompt) and request.is_secret and isinstance(answer, str):
                redaction.remember(answer)
            if self._supervisor.seconds_left() != 0:
                self.child.send(Answer(question.ticket, answer))

    def _ask(self, ask: Callable[[], Any]) -> Any:
        def give_up() -> None:
            raise KeyboardInterrupt

        try:
            with interrupts.handled_by(give_up), interrupts.after(self._supervisor.seconds_left()):
                return ask()
        except BaseException as error:  # It is raised in the cell, which may handle it.
            return _sendable(error)


def _sendable(error: BaseException) -> BaseException:
    with faults.expected():
        copy: BaseException = pickle.loads(pickle.dumps(error))
        return copy
    return RuntimeError(str(error))
