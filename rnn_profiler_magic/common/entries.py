"""Holds the contents of a container or an object, whole or as the changes that a cell has made.

A recipe's `fill` gets either `Entries` or `EntryChanges`, and uses the same two methods on both. So
what the cell left alone is left alone in the notebook too, even if a thread or a generator there
has changed it meanwhile.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

ABSENT: Any = object()
ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_VALUES = ATOMS | {range, slice}
_DEEPEST_PART = 2  # how many tuples a recipe may put around its Entries


class Entries(NamedTuple):
    """The whole contents of a mapping, a set or a sequence."""

    keys: tuple[Any, ...] | None  # None for a sequence
    values: tuple[Any, ...] = ()  # empty for a set
    rewritten: tuple[Any, ...] = ()  # keys to write along with any change, such as stale caches

    @classmethod
    def of(cls, mapping: Mapping[Any, Any], rewritten: Iterable[Any] = ()) -> Entries:
        return cls(tuple(mapping), tuple(mapping.values()), tuple(rewritten))

    def pairs(self) -> Iterable[tuple[Any, Any]]:
        if self.keys is None:
            return enumerate(self.values)
        return itertools.zip_longest(self.keys, self.values)

    def changes_to(self, live: Mapping[Any, Any]) -> Iterable[tuple[Any, Any]]:
        """Return the pairs to write into a mapping, in order. The value ABSENT removes its key."""
        return self.pairs()

    def merged_into(self, live: Iterable[Any]) -> Sequence[Any]:
        """Return the items that a sequence should now have."""
        return self.values


@dataclass
class EntryChanges:
    """What the cell has written and removed. A sequence's keys are positions."""

    written: Entries
    removed: tuple[Any, ...]
    order: tuple[Any, ...] = ()  # all of a mapping's keys, if the cell has moved some
    lengths: tuple[int, int] = (0, 0)  # before and after

    @classmethod
    def between(cls, old: Entries, new: Entries, is_shared: Callable[[Any], bool]) -> EntryChanges:
        """Return the changes from `old` to `new`.

        `is_shared` says whether the other process has its own copy of a value. If it has none, the
        value counts as written.
        """
        before, after = dict(old.pairs()), dict(new.pairs())
        order = ()
        if new.keys and new.values:
            unmoved = [*(x for x in before if x in after), *(x for x in after if x not in before)]
            order = () if all(map(is_same, unmoved, new.keys)) else new.keys
        written = {
            key: value
            for key, value in after.items()
            if key in new.rewritten
            or not (is_same(before.get(key, ABSENT), value) and is_shared(before[key]))
        }
        removed = tuple(key for key in before if key not in after)
        return cls(Entries.of(written), removed, order, (len(before), len(after)))

    def changes_to(self, live: Mapping[Any, Any]) -> Iterable[tuple[Any, Any]]:
        written = dict(self.written.pairs())
        changes = [*((key, ABSENT) for key in self.removed if key in live), *written.items()]
        for key in self.order:
            if (value := written.get(key, live.get(key, ABSENT))) is not ABSENT:
                changes += [(key, ABSENT), (key, value)]
        return changes

    def merged_into(self, live: Iterable[Any]) -> Sequence[Any]:
        items, (old_length, new_length) = list(live), self.lengths
        del items[new_length:old_length]
        for position, value in self.written.pairs():
            if position < min(old_length, len(items)):
                items[position] = value
            else:
                items.append(value)
        return items


Contents = Entries | EntryChanges


def parts_of(state: Any, cls: type, depth: int = _DEEPEST_PART) -> Iterator[Any]:
    """Yield each instance of `cls`, which is Entries or EntryChanges, in a recipe's state."""
    if type(state) is cls:
        yield state
    elif type(state) is tuple and depth:
        for part in state:
            yield from parts_of(part, cls, depth - 1)


def with_parts(state: Any, change: Callable[[Entries], Any], depth: int = _DEEPEST_PART) -> Any:
    """Return a recipe's state with `change` applied to each Entries in it."""
    if type(state) is tuple and depth:
        return tuple(with_parts(part, change, depth - 1) for part in state)
    return change(state) if type(state) is Entries else state


def is_same(one: Any, other: Any) -> bool:
    """Return True for the same object, or for immutable values of equal type and content."""
    waiting = [(one, other)]
    while waiting:
        one, other = waiting.pop()
        cls = type(one)
        if one is other:
            continue
        if cls is not type(other):
            return False
        if cls is tuple and len(one) == len(other):
            waiting += zip(one, other, strict=True)
        elif not (cls in _VALUES or issubclass(cls, np.generic | np.dtype)) or (
            one != other if cls in (str, bytes, int) else repr(one) != repr(other)
        ):
            return False
    return True
