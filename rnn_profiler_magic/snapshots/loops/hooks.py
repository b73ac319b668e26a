"""What a rewritten loop calls. It is a module, so that the notebook gets no variable of ours."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from rnn_profiler_magic.snapshots.loops.turns import CellLoops

_active: list[CellLoops] = []


@contextlib.contextmanager
def connected(loops: CellLoops) -> Iterator[None]:
    _active.append(loops)
    try:
        yield
    finally:
        _active.remove(loops)


def running(position: int) -> contextlib.AbstractContextManager[None]:
    return _active[-1].begin(position)


def turns(iterable: Iterable[Any]) -> Iterable[Any]:
    return _active[-1].under_way[-1].turns(iterable)
