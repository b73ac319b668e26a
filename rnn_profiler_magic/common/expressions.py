"""Finds an expression that leads to an object in the notebook, for a line that can be pasted."""

from __future__ import annotations

import itertools
import re
import sys
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from rnn_profiler_magic.common.ownership import is_users

_DEPTH, _MOST_ITEMS, _MOST_OBJECTS = 3, 200, 4000
_HISTORY = ("In", "Out")
_ROWS = re.compile(r"\[\d*:\d*\]$")


def leading_to(obj: Any) -> str | None:
    """Return an expression for the object, or None if none is found. No user code is run.

    Examples are `net`, `models['a']`, `tokens[:100]` and `[words, tags]`.
    """
    if obj is None:
        return None
    arrays = []
    for source, value in itertools.islice(_reachable(), _MOST_OBJECTS):
        if value is obj:
            return source
        if issubclass(type(value), np.ndarray):
            arrays.append((source, value))
    if issubclass(type(obj), np.ndarray):
        return next((name + rows for name, x in arrays if (rows := _rows_of(x, obj))), None)
    return _display(obj)


def whole(*expressions: str) -> tuple[str, ...]:
    """Return the expressions without their slices, if they all take the same rows."""
    endings = {tuple(_ROWS.findall(each)) for each in expressions}
    return tuple(_ROWS.sub("", each) for each in expressions) if len(endings) == 1 else expressions


def _reachable() -> Iterator[tuple[str, Any]]:
    """Yield each expression that can be assigned to, with its value, the shortest first."""
    variables = vars(sys.modules["__main__"]).copy().items()
    queue = deque((k, v, 1) for k, v in variables if _is_public(k) and k not in _HISTORY)
    yield from ((source, value) for source, value, _ in queue)
    while queue:
        source, holder, depth = queue.popleft()
        for step, value in _parts(holder):
            yield source + step, value
            if depth < _DEPTH:
                queue.append((source + step, value, depth + 1))


def _parts(holder: Any) -> list[tuple[str, Any]]:
    cls = type(holder)
    if issubclass(cls, dict):
        items = list(itertools.islice(dict.items(holder), _MOST_ITEMS))
        return [(f"[{key!r}]", value) for key, value in items if _is_literal(key)]
    if cls is list:
        return [(f"[{n}]", value) for n, value in enumerate(holder[:_MOST_ITEMS])]
    # Callables are skipped, because new layers cannot be assigned to a model once it is built.
    is_plain = cls is types.SimpleNamespace or (is_users(cls.__module__) and not callable(holder))
    is_frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
    if is_plain and not is_frozen and cls.__dictoffset__:
        own = object.__getattribute__(holder, "__dict__").copy()
        return [(f".{name}", value) for name, value in own.items() if _is_public(name)]
    return []


def _is_public(name: Any) -> bool:
    return isinstance(name, str) and name.isidentifier() and not name.startswith("_")


def _is_literal(key: Any) -> bool:
    return all(map(_is_literal, key)) if type(key) is tuple else type(key) in (str, int, float)


def _rows_of(array: Any, part: Any) -> str | None:
    """Return the slice that takes `part` out of `array`, going by where both lie in memory."""
    layouts = [(x.shape[1:], x.strides, x.dtype, x.ndim) for x in (array, part)]
    if layouts[0] != layouts[1] or not part.size or not part.ndim or array.strides[0] <= 0:
        return None
    start, rest = divmod(part.ctypes.data - array.ctypes.data, array.strides[0])
    stop = start + len(part)
    if rest or start < 0 or stop > len(array):
        return None
    return f"[{start or ''}:{stop if stop < len(array) else ''}]"


def _display(obj: Any) -> str | None:
    """Spell out a list or dict that has no name, such as inputs put together in a call."""
    values = list(obj.values()) if type(obj) is dict else obj
    if type(obj) not in (list, tuple, dict) or not 0 < len(obj) <= 16:
        return None
    sources = [leading_to(each) if hasattr(each, "shape") else None for each in values]
    if None in sources:
        return None
    if type(obj) is dict:
        return "{" + ", ".join(f"{k!r}: {v}" for k, v in zip(obj, sources, strict=True)) + "}"
    return f"[{', '.join(map(str, sources))}]"
