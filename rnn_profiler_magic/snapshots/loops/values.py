"""Encodes immutable values as JSON. Any other object becomes a reference to a table's entry."""

from __future__ import annotations

import datetime
import enum
import functools
import pathlib
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.common.ownership import is_users_code
from rnn_profiler_magic.snapshots.loops.kinds import ATOMS, of_frameworks

# For each class, by name, this says how to take a value apart and how to put it together.
_SIMPLE: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]] = {
    "bytes": (bytes.hex, lambda cls, text: cls.fromhex(text)),
    "range": (lambda x: [x.start, x.stop, x.step], lambda cls, parts: cls(*parts)),
    "timedelta": (lambda x: [x.days, x.seconds, x.microseconds], lambda cls, parts: cls(*parts)),
    "date": (lambda x: x.isoformat(), lambda cls, text: cls.fromisoformat(text)),
    "generic": (lambda x: x.item(), lambda cls, item: cls(item)),
    "Enum": (lambda x: x.name, lambda cls, name: cls[name]),
    "dtype": (str, lambda cls, text: named(text.replace(".", ":"))),
    **dict.fromkeys(("PurePath", "complex", "device"), (str, lambda cls, text: cls(text))),
}
_SIMPLE_BASES = (
    *(bytes, range, complex, datetime.timedelta, datetime.date, enum.Enum, pathlib.PurePath),
    np.generic,
)


def encoded(value: Any, refer: Callable[[Any], Any]) -> Any:
    """Return the value as JSON data. `refer` encodes each object that is not an immutable value."""
    cls: Any = type(value)
    if cls in ATOMS:
        return value
    if issubclass(cls, tuple | frozenset):
        is_plain = ATOMS.issuperset(map(type, value))
        items = list(value) if is_plain else [encoded(each, refer) for each in value]
        if isinstance(value, frozenset):
            items.sort(key=repr)
        return {"items": items} if cls is tuple else {"items": items, "class": name_of(cls)}
    if cls is weakref.ReferenceType and value() is not None:
        return {"weakly": encoded(value(), refer)}
    if (way := _simple_way(cls)) and type(parts := _SIMPLE[way][0](value)) in {*ATOMS, list}:
        return {"simple": way, "class": name_of(cls), "parts": parts}
    if callable(value) and not is_users_code(value) and (name := public_name(value)):
        return {"named": name}
    return refer(value)


def decoded(saved: Any, look_up: Callable[[Any], Any]) -> Any:
    match saved:
        case {"items": items}:
            members = [decoded(each, look_up) for each in items]
            cls = named(saved.get("class", "builtins:tuple"))
            return cls(*members) if hasattr(cls, "_fields") else cls(members)
        case {"weakly": target}:
            return weakref.ref(decoded(target, look_up))
        case {"simple": way, "class": cls, "parts": parts}:
            return _SIMPLE[way][1](named(cls), parts)
        case {"named": name}:
            return named(name)
        case dict():
            return look_up(saved)
    return saved


@functools.lru_cache(maxsize=256)
def _simple_way(cls: type) -> str | None:
    if cls in of_frameworks("VALUE_CLASSES"):
        return cls.__name__
    return next((base.__name__ for base in _SIMPLE_BASES if issubclass(cls, base)), None)


def name_of(obj: Any) -> str:
    return f"{obj.__module__}:{obj.__qualname__}"


def public_name(obj: Any) -> str | None:
    """Return the name of a function or class, if looking that name up finds the same object."""
    own = vars(obj) if issubclass(type(obj), type) else {}
    if own or type(obj).__name__ in ("function", "builtin_function_or_method"):
        for name in (name_of(obj), f"{obj.__module__}:{obj.__name__}"):
            if _look_up(name) is obj:
                return name
    return None


def named(name: str) -> Any:
    """Return the object with this name, without importing or calling anything."""
    if (found := _look_up(name)) is None:
        raise Unsupported(f"`{name.partition(':')[2]}` is not defined or imported yet")
    return found


def _look_up(name: str) -> Any:
    module, _, path = name.partition(":")
    return functools.reduce(
        lambda x, y: getattr(x, y, None), path.split("."), sys.modules.get(module)
    )
