"""Runs a cell under the guard if that gives the same result as a plain cell, else in the kernel."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from rnn_profiler_magic.capture.plan import Plan
from rnn_profiler_magic.common.job_terms import CELL, JobTerms
from rnn_profiler_magic.common.redaction import redact
from rnn_profiler_magic.guard import messages as m
from rnn_profiler_magic.guard.parent import in_kernel
from rnn_profiler_magic.guard.parent.guard import Conditions
from rnn_profiler_magic.guard.parent.guarded_cell import GuardedCell, NotGuarded
from rnn_profiler_magic.guard.parent.job import Job, JobResult
from rnn_profiler_magic.record.events import MovedToKernel
from rnn_profiler_magic.seam import frameworks


@dataclass(kw_only=True)
class CellJob(Job):
    shell: m.ShellConfig
    namespace: dict[str, Any]
    hidden: Iterable[str]  # the names that the shell itself has put there
    where: Literal["guard", "kernel", "either"]

    resumes_after_edit = True

    @property
    def is_guarded(self) -> bool:
        return self.where != "kernel"

    @property
    def remembers_models(self) -> bool:
        return self.is_guarded  # Only a guarded cell is checked for patches to the framework.

    @property
    def terms(self) -> JobTerms:
        return CELL

    @property
    def first_line(self) -> str | None:
        lines = (line.strip() for line in self.identity.splitlines())
        return next(
            (redact(line)[:80] for line in lines if line and not line.startswith("#")), None
        )

    @property
    def same_work(self) -> str:
        if self.owner is None:
            return "a cell with exactly this text (the kernel is not told the notebook's name)"
        return "this notebook"

    async def attempt(self, plan: Plan, conditions: Conditions) -> JobResult:
        if self.is_guarded:
            cell = GuardedCell(self, self.namespace, self.hidden, insists=self.where == "guard")
            try:
                return cell.run(self.shell, plan, conditions)
            except NotGuarded as refusal:
                self._move_to_kernel(str(refusal), plan, conditions)
        plan = dataclasses.replace(plan, known_models=None)
        return await in_kernel.run(self.code, self.namespace, plan, conditions)

    def _move_to_kernel(self, reason: str, plan: Plan, conditions: Conditions) -> None:
        self.where = "kernel"
        conditions.record.append(MovedToKernel(conditions.record.now(), reason))
        loaded = [frameworks.of_package(package) for package in frameworks.loaded()]
        if plan.run_folder is None:
            snapshots = ", and there are no snapshots"
        elif loaded and not any(framework.gets_snapshots for framework in loaded):
            snapshots = f", and there are no snapshots of plain {loaded[0].title}"
        else:
            snapshots = "; snapshots are on"
        line = f"Not guarded, because {reason}. A crash would end the kernel{snapshots}.\n"
        self.frontend.output(m.Written("stderr", line))
