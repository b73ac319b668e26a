"""A reason to run a cell in the kernel."""

from __future__ import annotations

from typing import NamedTuple


class Obstacle(NamedTuple):
    reason: str  # it completes "Not guarded, because ..."
    # --guard refuses a cell that is known to differ or to fail. Otherwise it goes ahead.
    is_certain: bool = False
