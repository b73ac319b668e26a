"""Makes one attempt to run a cell under the guard: sends its variables, and brings its work back.

    the cell's text ─▶ packing ─▶ the child's Arrival ─▶ the cell runs ─▶ its reply
    └────── an obstacle or a fault raises NotGuarded ──────┘

The cell does not begin until the Arrival is answered, so until then the kernel can take over.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import psutil

from rnn_profiler_magic.capture.plan import Plan
from rnn_profiler_magic.common import faults, words
from rnn_profiler_magic.common.errors import CellNotStarted
from rnn_profiler_magic.crossing import reach
from rnn_profiler_magic.crossing.kernel_end import KernelEnd
from rnn_profiler_magic.crossing.settings import Surroundings
from rnn_profiler_magic.crossing.shipment import Arrival, Shipment
from rnn_profiler_magic.exactness import checks
from rnn_profiler_magic.exactness.obstacle import Obstacle
from rnn_profiler_magic.guard import messages as m
from rnn_profiler_magic.guard.parent import launch
from rnn_profiler_magic.guard.parent.cell_server import CellServer
from rnn_profiler_magic.guard.parent.guard import Conditions, Guard
from rnn_profiler_magic.guard.parent.job import Job, JobResult, ended_by
from rnn_profiler_magic.record.events import Ended, Position
from rnn_profiler_magic.seam import framework_objects
from rnn_profiler_magic.telemetry.container import MemoryAllowance

_ANY_MACHINE_HAS_BYTES = 2**25
_ROOM_TO_WORK = 1.25  # times the size of the copy


class NotGuarded(Exception):
    """Says that the cell has not begun and must run in the kernel. The message is the reason."""


class GuardedCell:
    def __init__(
        self, job: Job, namespace: dict[str, Any], hidden: Iterable[str], insists: bool
    ) -> None:
        self._job, self._insists = job, insists
        self._end = KernelEnd(namespace, hidden)
        self._has_begun = False
        self._doubts: list[str] = []  # the obstacles that --guard has overruled

    def run(self, shell: m.ShellConfig, plan: Plan, conditions: Conditions) -> JobResult:
        try:
            with contextlib.closing(self._end):
                result = self._run(shell, plan, conditions)
        except Exception as error:
            if self._has_begun or self._insists or isinstance(error, NotGuarded):
                raise
            cause = faults.handle(error, is_expected=isinstance(error, OSError | MemoryError))
            raise NotGuarded(f"the hand-over failed ({cause})") from None
        if result.ended.status == "crashed" and not (self._has_begun or self._insists):
            raise NotGuarded(f"the hand-over failed ({_death(result.ended)})")
        return result

    def _run(self, shell: m.ShellConfig, plan: Plan, conditions: Conditions) -> JobResult:
        record, end, code = conditions.record, self._end, self._job.code
        self._judge(checks.of_text(code.tree, end.table.namespace))
        if conditions.gpu_obstacle and end.uses_a_framework(code.tree):
            self._judge([conditions.gpu_obstacle])

        def admit(arrival: Arrival) -> None:
            self._judge(checks.of_arrival(arrival, sent))
            conditions.warn_of_the_guard()
            for reason in list(dict.fromkeys(self._doubts))[:3]:
                record.note(
                    f"Guarded as asked, but the result may differ from a plain cell's, because "
                    f"{reason}."
                )
            self._has_begun = True

        with Guard(conditions, launch.for_cell(conditions.devices), plan.beacon_path) as guard:
            server = CellServer(guard, end, self._job.frontend, admit)
            guard.callback(server.close)
            guard.child.send(self._getting_ready(conditions.devices))
            sent, shipment = end.send(code.tree, code.filename, only_tested=not self._insists)
            self._judge(checks.of_objects(code.tree, sent))
            self._judge(_too_large(shipment))
            shipment.surroundings = shipment.surroundings.on_devices(conditions.devices)
            supervisor = guard.start(
                m.RunCell(code=code, plan=plan, shell=shell, shipment=shipment)
            )
            del shipment  # This frees the copies of the data as soon as they are sent.
            reply = supervisor.wait(server.handle)
            if reply is None:
                return _after_a_death(supervisor.ending(), server.raised)
            # End the child first, so that its GPU memory is free for the results.
            guard.child.close()
            log = guard.child.log.text()
            if isinstance(reply, m.GpuFailed):
                outcome = server.raised or m.Outcome(error_text=reply.error)
                ended = ended_by(outcome, None, record.now(), f"{log}\n{reply.error}")
                return JobResult(_with_no_work(ended), outcome)
            server.close()
            outcome = end.apply(reply)
            if suspicion := end.suspicion(outcome.error):
                outcome.traceback = [*(outcome.traceback or []), "", f"rnnprofile: {suspicion}"]
            for note in end.notes:
                record.note(note)
            ended = ended_by(outcome, supervisor.stopped_for(), record.now(), log)
            return JobResult(ended, outcome, server.captured)

    def _judge(self, obstacles: Iterable[Obstacle]) -> None:
        for obstacle in obstacles:
            if not self._insists:
                raise NotGuarded(obstacle.reason)
            if obstacle.is_certain:
                raise CellNotStarted(
                    f"this cell cannot be guarded, because {obstacle.reason}. Nothing has run. "
                    "To run it in the kernel, use --in-process, or leave out --guard, --device, "
                    "--max-memory and --on-crash."
                )
            self._doubts.append(obstacle.reason)

    def _getting_ready(self, devices: dict[str, str]) -> m.GetReady:
        named = reach.of_cell(self._job.code.tree).attributes
        packages = framework_objects.running() if named & {"fit", "predict", "evaluate"} else ()
        return m.GetReady(Surroundings.read().on_devices(devices), packages)


def _after_a_death(ended: Ended, raised: m.Outcome | None) -> JobResult:
    """Return the result for a child that died, with the cell's own error first if it raised one.

    A framework may abort when it reads from a failed GPU, after the error that tells the cause.
    """
    if raised is None or ended.status != "crashed":
        return JobResult(ended)
    own = ended_by(raised, None, ended.time_s)
    error = "\n".join(filter(None, (own.error, ended.error)))
    return JobResult(dataclasses.replace(ended, error=error, user_line=own.user_line), raised)


def _with_no_work(ended: Ended) -> Ended:
    position = Position("running the cell")
    return dataclasses.replace(ended, work_kept=False, gpu_failed=True, position=position)


def _too_large(shipment: Shipment) -> Iterator[Obstacle]:
    needed = sum(part.nbytes for part in shipment.raw_parts())
    if needed >= _ANY_MACHINE_HAS_BYTES:
        free = MemoryAllowance().free_bytes()
        if needed * _ROOM_TO_WORK > free:
            yield Obstacle(
                f"a second copy of this cell's data takes {words.size(needed)}, and only "
                f"{words.size(free)} of memory is free",
                is_certain=needed > free + psutil.swap_memory().free,
            )


def _death(ended: Ended) -> str:
    last_line = (ended.error or "").strip().rpartition("\n")[2]
    return last_line[:200] or f"the new process ended with code {ended.returncode}"
