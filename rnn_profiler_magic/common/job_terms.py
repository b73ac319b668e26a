"""The terms that messages use for each kind of job: a notebook's cell, or a script."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class JobTerms:
    job: str
    command: str  # what the user types to profile it
    work_kept: str = ""  # a sentence for a job that stopped early
    work_lost: str = ""  # a sentence for a job that crashed


CELL = JobTerms(
    job="cell",
    command="%%rnnprofile",
    work_kept="Its work so far is kept.",
    work_lost="The notebook's variables are untouched.",
)
SCRIPT = JobTerms(job="script", command="rnnprofile run")
