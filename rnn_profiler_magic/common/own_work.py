"""Marks our own runs of a model's copies, so that a profiled cell does not record them."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator

_is_under_way = contextvars.ContextVar("is_under_way", default=False)


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    token = _is_under_way.set(True)
    try:
        yield
    finally:
        _is_under_way.reset(token)


def is_under_way() -> bool:
    return _is_under_way.get()
