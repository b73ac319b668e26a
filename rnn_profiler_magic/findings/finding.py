"""A finding is one piece of advice, and a rule is a function that may return one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.record.training import Training


@dataclass(frozen=True)
class Finding:
    id: str
    title: str
    evidence: str  # what this run showed
    edit: str
    changes_maths: bool
    severity: Literal["warning", "hint"] = "warning"
    variant: str | None = None  # what --compare would try
    # A rough idea of the speed-up, used only to order findings. It is never shown.
    rank: float = field(default=1.0, repr=False)

    def __str__(self) -> str:
        maths = "changes the maths" if self.changes_maths else "same maths"
        return f"{self.title} [{self.id}]\n  {self.evidence}\n  Edit: {self.edit} ({maths})."


Rule = Callable[[Summary, Training], Finding | None]
