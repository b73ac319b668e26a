"""Finds which objects in the table a cell has changed, and how."""

from __future__ import annotations

import functools
import operator
from array import array
from typing import Any, NamedTuple

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.entries import ATOMS, Entries, EntryChanges, parts_of, with_parts
from rnn_profiler_magic.common.recipe import Recipe
from rnn_profiler_magic.crossing import leaves
from rnn_profiler_magic.crossing.packing import Packer, is_inline
from rnn_profiler_magic.crossing.parcel import ObjectTable, Parcel
from rnn_profiler_magic.crossing.rules import containers
from rnn_profiler_magic.crossing.rules.finder import RecipeFinder

Fingerprint = tuple[int, bytes]


class _Seen(NamedTuple):
    """One object's state at one moment."""

    fixed: Fingerprint | None
    state: Fingerprint | None  # A plain container has none, since its entries are compared.
    entries: tuple[Entries, ...]
    cls: type | None = None  # A plain container has none, since its class cannot change.
    fill: Any = None


class Changes(NamedTuple):
    objects: list[int]
    replaced: list[int]  # These have changed in a way that only a new object can show.
    memories: list[int]
    unreadable: dict[int, str]


class Baseline:
    """Remembers the state of a parcel's objects before the cell ran."""

    def __init__(self, table: ObjectTable, parcel: Parcel) -> None:
        self._table, self._leaves = table, parcel.leaves
        self._memories = [memory.digest() for memory in table.memories]
        self._leaf_digests = array(
            "Q", (leaves.digest(table.objects[n]) for n in self._leaves.numbers)
        )
        self._seen: dict[int, _Seen] = {}
        self._look()
        for number, node in sorted(parcel.nodes.items()):
            obj = table.objects[number]
            if node.state and table.numbers[id(obj)] == number:
                with faults.expected():  # It may stand in for an object that stayed in the kernel.
                    if (seen := self._take(obj, None)) is not None:
                        self._seen[number] = seen

    def changes(self) -> Changes:
        """Return the changes. Replaced objects leave the table, so that they are sent as new."""
        self._look()
        self._recall_changed_leaves()
        table = self._table
        replaced: list[int] = []
        while True:
            changed, newly_replaced, unreadable = self._compare(bool(replaced))
            if not newly_replaced:
                break
            for number in newly_replaced:  # Whatever holds them has now changed too.
                del table.numbers.of_nodes[id(table.objects[number])], self._seen[number]
                table.memory_numbers.pop(id(table.objects[number]), None)
            replaced += newly_replaced
        memories = [
            number
            for number, digest in enumerate(self._memories)
            if id(table.memories[number].root) in table.memory_numbers
            and table.memories[number].digest() != digest
        ]
        return Changes(changed, replaced, memories, unreadable)

    def as_change(self, number: int, recipe: Recipe) -> Recipe:
        """Return a changed object's recipe, with only the differences in each of its Entries."""
        before, cls = self._seen[number], type(self._table.objects[number])
        state, each = recipe.state, iter(before.entries)
        is_recast = before.cls not in (None, cls)
        is_alike = len(before.entries) == len(list(parts_of(state, Entries)))
        if is_alike and (not is_recast or before.fill is recipe.fill):
            state = with_parts(
                state, lambda now: EntryChanges.between(next(each), now, self._is_shared)
            )
        fill = functools.partial(_recast, cls, recipe.fill) if is_recast else recipe.fill
        return recipe._replace(fill=fill, state=state)

    def fingerprint(self, value: Any) -> Fingerprint:
        return self._packer.fingerprint(value)

    def _look(self) -> None:
        self._recipes = RecipeFinder(self._table.namespace, in_kernel=False)
        self._packer = Packer(self._table, self._recipes)

    def _recall_changed_leaves(self) -> None:
        """Load the old contents of each changed leaf from the parcel, to compare with."""
        objects, digests = self._table.objects, self._leaf_digests
        changed = {
            number
            for number, digest in zip(self._leaves.numbers, digests, strict=True)
            if not leaves.is_leaf(objects[number]) or leaves.digest(objects[number]) != digest
        }
        if changed:
            for number, old in self._leaves.load(changed):
                if number in changed:
                    self._seen[number] = _Seen(None, (-1, b""), (containers.entries(old),))

    def _is_shared(self, value: Any) -> bool:
        """Return whether the kernel has a twin of the value, or of each item if it is a tuple."""
        waiting = [value]
        while waiting:
            obj = waiting.pop()
            if type(obj) is tuple:
                waiting += (each for each in obj if type(each) not in ATOMS)
            elif id(obj) not in self._table.numbers and not is_inline(obj):
                return False
        return True

    def _compare(self, has_replaced: bool) -> tuple[list[int], list[int], dict[int, str]]:
        changed, replaced, unreadable = [], [], {}
        for number, before in self._seen.items():
            try:
                now = self._take(self._table.objects[number], before)
            except Exception as error:  # The class's own pickling code may raise it.
                unreadable[number] = faults.handle(error, is_expected=True)
                continue
            if now is None:
                continue
            if now.cls is not before.cls:
                changed.append(number)
            elif now.fixed != before.fixed:
                replaced.append(number)
            elif now.state != before.state or (
                now.state is None
                and not self._is_kept(before.entries[0], now.entries[0], has_replaced)
            ):
                changed.append(number)
        return changed, replaced, unreadable

    def _is_kept(self, before: Entries, now: Entries, has_replaced: bool) -> bool:
        old, new = ((*(each.keys or ()), *each.values) for each in (before, now))
        is_identical = len(old) == len(new) and all(map(operator.is_, old, new))
        return is_identical and (not has_replaced or self._is_shared(new))

    def _take(self, obj: Any, like: _Seen | None) -> _Seen | None:
        """Return the object's present state, or None if its recipe has no state to change."""
        if type(obj) in (list, dict, set):
            return _Seen(None, None, (containers.entries(obj),))
        recipe = self._recipes.recipe(obj)
        if recipe.fill is None:
            return None
        fingerprint, fixed = self._packer.fingerprint, None
        if recipe.fixed is not None:
            fixed = fingerprint(recipe.fixed, like.fixed if like else None)
        state = fingerprint(recipe.state, like.state if like else None)
        return _Seen(fixed, state, tuple(parts_of(recipe.state, Entries)), type(obj), recipe.fill)


def _recast(cls: type, fill: Any, obj: Any, state: Any) -> None:
    """Fill an object whose `__class__` has changed, as a lazy module's does in its first call."""
    object.__setattr__(obj, "__class__", cls)
    fill(obj, state)
