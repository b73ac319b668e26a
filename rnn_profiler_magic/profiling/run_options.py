"""What the user has asked of one run. frontends/options.py parses it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    output: str | None = None
    device: str = "auto"
    interval: float = 0.25
    in_process: bool = False
    guard: bool = False  # as asked for, or as implied by another option
    quiet: bool = False
    timeout: float | None = None
    max_memory: int | None = None
    on_crash: Literal["raise", "continue", "retry"] = "raise"
    resume: bool = False
    trace_steps: int | None = None
    compare: list[str] | None = None
    save: Path | None = None
