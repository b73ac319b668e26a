"""How one object is rebuilt in another process: the vocabulary of transfer/ and backends/."""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rnn_profiler_magic.common.entries import ABSENT, Contents, Entries


class Recipe(NamedTuple):
    """`create(*args)` makes the object, then `fill(obj, state)` gives it its contents.

    Keeping the two apart lets cycles close, and lets the same `fill` patch the notebook's own
    object when the cell has changed it. So `fill` must replace the contents, not add to them.
    Where `state` holds Entries, it then gets the cell's Difference in their place.
    Use tuples inside `args` and `state`: lists and dicts are tracked as objects of their own.
    """

    create: Callable[..., Any]
    args: tuple[Any, ...] = ()
    fill: Callable[[Any, Any], object] | None = None
    state: Any = None
    fixed: Any = None  # what `fill` cannot change. If the cell does, the object is replaced
    # Each of these two follows the object's name in a sentence, and keeps a cell in the kernel.
    differs: str | None = None  # why the twin is known to behave otherwise
    doubt: str | None = None  # why it may. --guard sends it all the same
    left_out: tuple[str, ...] = ()  # attributes that the class's own pickling does not send


Rule = Callable[[Any], Recipe]


class Setting(NamedTuple):
    """Process-wide state that a cell can read or change, such as a random generator."""

    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object]


class CannotCross(Exception):
    """Raised by a rule, with the reason in words for the user."""


@dataclass(frozen=True)
class Address:
    """The `id()` of an object. It arrives as the `id()` of that object's twin."""

    value: int


@dataclass(frozen=True)
class ByValue:
    """Bulk data that arrives as a private copy, sharing nothing with any other object."""

    value: Any
    in_pieces: bool = False  # those of its arrays that the cell has left alone do not travel back


@dataclass(frozen=True)
class InKernel:
    """A function that stays in the kernel. It arrives as a function that calls it there."""

    function: Callable[..., Any]


def structure(obj: Any, replace: Mapping[str, Any] | None = None) -> Recipe:
    """Rebuild an object from its attributes, whatever its class says about pickling.

    `replace` gives other values for those of its attributes that the object has.
    """
    return Recipe(blank, (type(obj),), set_attributes, attributes(obj, replace))


def blank(cls: type[Any]) -> Any:
    try:
        return object.__new__(cls)
    except TypeError:  # a native base class insists on its own allocator
        return cls.__new__(cls)  # type: ignore[call-overload]


def attributes(obj: Any, replace: Mapping[str, Any] | None = None) -> Entries:
    found = members(obj)
    replaced = {name: value for name, value in (replace or {}).items() if name in found}
    return Entries.of(found | replaced, replaced)


def members(obj: Any) -> dict[Any, Any]:
    """Attributes by their names, and slots by their positions."""
    found: dict[Any, Any] = dict(instance_dict(obj))
    for position, slot in enumerate(_slots(type(obj))):  # type: ignore[arg-type]
        with contextlib.suppress(AttributeError):
            found[position] = slot.__get__(obj)
    return found


def set_attributes(obj: Any, contents: Contents) -> None:
    """Write past `__setattr__`, which frameworks use to track and wrap what is assigned."""
    own, slots = instance_dict(obj), _slots(type(obj))  # type: ignore[arg-type]
    for key, value in contents.changes_to(members(obj)):
        if type(key) is int:
            slots[key].__delete__(obj) if value is ABSENT else slots[key].__set__(obj, value)
        elif value is ABSENT:
            own.pop(key, None)
        else:
            own[key] = value


def nothing() -> None:
    """`Recipe(nothing)` drops a cache or a leftover that has no meaning in another process."""


def fetched(source: Iterator[Any]) -> Recipe:
    """A running generator cannot be copied, so it stays where it is and its items are fetched."""
    if inspect.isgenerator(source) and source.gi_frame is None:
        return Recipe(_exhausted)
    # A generator's code can be read, so it is judged by what it shares with the cell.
    doubt = None if inspect.isgenerator(source) else "is an iterator that is under way"
    return Recipe(_fetching, (InKernel(functools.partial(_take_one, source)),), doubt=doubt)


def _take_one(source: Iterator[Any]) -> tuple[Any, ...]:
    for item in source:
        return (item,)
    return ()


def _fetching(take_one: Callable[[], tuple[Any, ...]]) -> Iterator[Any]:
    while taken := take_one():
        yield taken[0]


def _exhausted() -> Iterator[Any]:
    finished = _fetching(tuple)
    next(finished, None)
    return finished


def instance_dict(obj: Any) -> dict[str, Any]:
    """A new, empty dict for an object that has none."""
    try:
        found: dict[str, Any] = object.__getattribute__(obj, "__dict__")
    except (AttributeError, TypeError):  # TypeError is for a proxy, such as TensorFlow's dicts
        return {}
    return found


@functools.lru_cache(maxsize=256)
def _slots(cls: type) -> list[Any]:
    return [
        member
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for _, member in sorted(vars(base).items())
        if isinstance(member, types.MemberDescriptorType)
    ]
