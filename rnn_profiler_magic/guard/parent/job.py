"""The user's code, as something to run. Each kind of job owns its behaviour and its wording."""

from __future__ import annotations

import abc
from dataclasses import dataclass
from typing import Protocol

from rnn_profiler_magic.capture.plan import Plan
from rnn_profiler_magic.common.job_terms import JobTerms
from rnn_profiler_magic.common.redaction import redact
from rnn_profiler_magic.guard.messages import CapturedFit, Code, Outcome, Output
from rnn_profiler_magic.guard.parent.guard import Conditions
from rnn_profiler_magic.record.events import Ended, Ranked, Status
from rnn_profiler_magic.record.record import Record


class Frontend(Protocol):
    """The notebook or the terminal that a job is shown in."""

    def show_live(self, record: Record) -> None: ...

    def output(self, message: Output) -> None: ...

    def ask(self, prompt: str, is_secret: bool) -> str: ...


@dataclass
class Result:
    ended: Ended
    outcome: Outcome | None = None
    captured: CapturedFit | None = None


@dataclass(kw_only=True)
class Job(abc.ABC):
    code: Code
    frontend: Frontend
    owner: str | None  # the path of the notebook or script, where it is known
    identity: str  # what tells this work from the owner's other work
    cell_id: str | None = None  # outlasts an edit, where the front end gives one
    cell_number: int | None = None
    rank: Ranked | None = None

    resumes_after_edit = False  # whether the owner's snapshots of other work will do

    @property
    def is_guarded(self) -> bool:
        return True

    @property
    def remembers_models(self) -> bool:
        """Whether a model that has not changed is spared a second survey and op profile."""
        return False

    @property
    @abc.abstractmethod
    def terms(self) -> JobTerms: ...

    @property
    @abc.abstractmethod
    def same_work(self) -> str:
        """In words: whose snapshots it can resume from."""

    @property
    def place(self) -> str | None:
        """Whose run folders these are. Workers may share a drive, and each has its own."""
        return f"{self.owner}{self.rank.suffix}" if self.rank else self.owner

    @property
    def first_line(self) -> str | None:
        """By which a reader knows the cell."""
        return None

    @property
    def facts(self) -> dict[str, str]:
        """For the run's environment."""
        return {}

    @abc.abstractmethod
    async def attempt(self, plan: Plan, conditions: Conditions) -> Result:
        """Run it once. Raises CellNotStarted if it must be guarded, and cannot be."""


def ended_by(outcome: Outcome, stopping_for: Status | None, time_s: float, log: str = "") -> Ended:
    status: Status
    if stopping_for == "timeout":  # however the cell took it, its work was cut short
        status = "timeout"
    elif isinstance(outcome.error, KeyboardInterrupt):
        status = stopping_for or "interrupted"
    elif outcome.error_text is not None:
        status = "error"
    else:  # an interrupt that came too late for the cell must still stop Run All
        status = "interrupted" if stopping_for == "interrupted" else "ok"
    error = outcome.error_text and redact(outcome.error_text)[-20_000:]
    return Ended(
        time_s, status=status, work_kept=True, error=error, log=log, user_line=outcome.user_line
    )
