"""Makes the recipes for lists, dicts, sets and their subclasses."""

from __future__ import annotations

import collections
import math
import pickle
import weakref
from typing import Any

import numpy as np

from rnn_profiler_magic.common.entries import ABSENT, Contents, Entries
from rnn_profiler_magic.common.recipe import Recipe, Rule, attributes, set_attributes
from rnn_profiler_magic.crossing.rules.names import resolve

_BASES: tuple[Any, ...] = (collections.OrderedDict, dict, list, set, collections.deque, bytearray)
_WEAK = (weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet)


def rules() -> list[tuple[type, Rule]]:
    return [
        *((base, _container) for base in _BASES),
        *((base, _weak) for base in _WEAK),
    ]


def of_exact_type(obj: Any) -> Recipe | None:
    """Return the recipe for a tuple, a frozenset or a NaN, or None for anything else.

    The packer would otherwise pickle these on the spot.
    """
    cls = type(obj)
    if cls is tuple:
        return Recipe(_make_tuple, obj[::-1])
    if cls is frozenset:
        return Recipe(frozenset, (tuple(obj),))
    if cls is float or issubclass(cls, np.floating):  # Only NaN gets here, to keep its identity.
        for module in (np, math):
            if obj is module.nan:
                return Recipe(resolve, (module.__name__, "nan"))
        return Recipe(pickle.loads, (pickle.dumps(obj),))
    return None


def _make_tuple(*reversed_items: Any) -> tuple[Any, ...]:
    return reversed_items[::-1]


def entries(obj: Any) -> Entries:
    # Only the base class's methods are used, since subclasses track, count or refuse what is added.
    base = _base_of(type(obj))
    items = tuple(base.__iter__(obj))
    if issubclass(base, dict):
        return Entries(items, tuple(base.values(obj)))
    return Entries(items) if base is set else Entries(None, items)


def _base_of(cls: type) -> Any:
    return cls if cls in _BASES else next(base for base in _BASES if issubclass(cls, base))


def _container(obj: Any) -> Recipe:
    cls = type(obj)
    base = _base_of(cls)
    # A deque and an OrderedDict hold more than their entries.
    if cls is base and base not in (collections.deque, collections.OrderedDict):
        return Recipe(cls, (), _fill_contents, entries(obj))
    factory = obj.default_factory if issubclass(cls, collections.defaultdict) else None
    is_own_dict = getattr(obj, "__dict__", None) is obj
    state = (entries(obj), None if is_own_dict else attributes(obj), factory)
    length = obj.maxlen if base is collections.deque else None
    return Recipe(_blank_container, (cls, length), _fill_subclass, state)


def _blank_container(cls: type, maxlen: int | None) -> Any:
    obj = _base_of(cls).__new__(cls)
    if maxlen is not None:
        collections.deque.__init__(obj, (), maxlen)
    return obj


def _fill_contents(obj: Any, contents: Contents) -> None:
    base = _base_of(type(obj))
    if issubclass(base, dict):
        for key, value in contents.changes_to(dict(base.items(obj))):
            base.__delitem__(obj, key) if value is ABSENT else base.__setitem__(obj, key, value)
    elif base is set:
        for key, value in contents.changes_to(dict.fromkeys(set.__iter__(obj))):
            set.discard(obj, key) if value is ABSENT else set.add(obj, key)
    elif base is collections.deque:
        items = contents.merged_into(base.__iter__(obj))
        base.clear(obj)
        base.extend(obj, items)
    else:
        base.__setitem__(obj, slice(None), contents.merged_into(base.__iter__(obj)))


def _fill_subclass(obj: Any, state: tuple[Any, ...]) -> None:
    contents, own_attributes, factory = state
    if own_attributes is None:
        obj.__dict__ = obj
    else:
        set_attributes(obj, own_attributes)
    _fill_contents(obj, contents)
    if factory is not None:
        obj.default_factory = factory


def _weak(obj: Any) -> Recipe:
    base = next(base for base in _WEAK if isinstance(obj, base))
    contents = tuple(obj) if base is weakref.WeakSet else tuple(obj.items())
    machinery = vars(base())
    extra = tuple(item for item in vars(obj).items() if item[0] not in machinery)
    return Recipe(_blank_weak, (type(obj), base), _fill_weak, (contents, extra))


def _blank_weak(cls: type, base: Any) -> Any:
    obj: Any = object.__new__(cls)
    base.__init__(obj)
    return obj


def _fill_weak(obj: Any, state: tuple[Any, ...]) -> None:
    contents, extra = state
    vars(obj).update(extra)
    obj.clear()
    obj.update(contents)
