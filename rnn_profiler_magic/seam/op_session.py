"""A few steps under a framework's own profiler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Op(NamedTuple):
    """One executed op or GPU kernel."""

    scope: str  # names of the enclosing layers, among others, joined by "/"
    seconds: float
    launches: int = 1
    is_backward: bool = False
    is_cudnn: bool = False
    is_input: bool = False
    on_gpu: bool = False


class OpProfile(NamedTuple):
    ops: list[Op]
    kernels: Sequence[tuple[float, float]] = ()  # on one GPU: when each began and ended, in seconds
    problem: str | None = None  # in the profiler's own words


class OpSession(Protocol):
    def stop(self) -> OpProfile: ...
