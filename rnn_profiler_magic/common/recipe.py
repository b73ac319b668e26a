"""The types and helpers with which a rule says how to rebuild an object in another process."""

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
    Where `state` holds Entries, it then gets the cell's EntryChanges in their place.
    Use tuples inside `args` and `state`: lists and dicts are tracked as objects of their own.
    """

    create: Callable[..., Any]
    args: tuple[Any, ...] = ()
    fill: Callable[[Any, Any], object] | None = None
    state: Any = None
    fixed: Any = None  # what `fill` cannot change. If the cell does, the object is replaced
    # Either of these two keeps a cell in the kernel. Its text follows the object's name.
    differs: str | None = None  # why the copy is known to behave otherwise
    doubt: str | None = None  # why it might; --guard sends it all the same
    left_out: tuple[str, ...] = ()  # attributes that the class's own pickling does not send


Rule = Callable[[Any], Recipe]


class Setting(NamedTuple):
    """Process-wide state that a cell can read or change, such as a random generator."""

    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object]


class CannotCross(Exception):
    """A rule cannot rebuild this object. The message tells the user why."""


@dataclass(frozen=True)
class Address:
    """The `id()` of an object. It arrives as the `id()` of that object's copy."""

    value: int


@dataclass(frozen=True)
class ByValue:
    """Bulk data that arrives as a private copy, sharing nothing with any other object."""

    value: Any
    in_pieces: bool = False  # If so, only the arrays that the cell has changed travel back.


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
    """Return an object's attributes by their names, and its slots by their positions."""
    found: dict[Any, Any] = dict(instance_dict(obj))
    for position, slot in enumerate(_slots(type(obj))):  # type: ignore[arg-type]
        with contextlib.suppress(AttributeError):
            found[position] = slot.__get__(obj)
    return found


def set_attributes(obj: Any, contents: Contents) -> None:
    """Write attributes without `__setattr__`, in which frameworks track and wrap values."""
    own, slots = instance_dict(obj), _slots(type(obj))  # type: ignore[arg-type]
    for key, value in contents.changes_to(members(obj)):
        if type(key) is int:
            slots[key].__delete__(obj) if value is ABSENT else slots[key].__set__(obj, value)
        elif value is ABSENT:
            own.pop(key, None)
        else:
            own[key] = value


def nothing() -> None:
    """Return None. `Recipe(nothing)` drops a cache that has no meaning in another process."""


def fetched(source: Iterator[Any]) -> Recipe:
    """Return a recipe that fetches items from an iterator in the kernel, which cannot be copied."""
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
    """Return the object's own `__dict__`, or a new, empty dict if it has none."""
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
