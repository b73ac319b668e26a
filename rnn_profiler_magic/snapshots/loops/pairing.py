"""Matches the entries of a saved table with the notebook's objects."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from rnn_profiler_magic.common.saved_kind import Kind
from rnn_profiler_magic.snapshots.loops import values
from rnn_profiler_magic.snapshots.loops.state import BULK, ROOT, Entry, StateTable


def slots(entry: Entry | None) -> dict[str, str]:
    """Return the entry's parts as JSON text, by which two tables are compared."""
    return {json.dumps(name): json.dumps(part) for name, part in entry.parts} if entry else {}


def parts_by_slot(kind: Kind, obj: Any, numbers: Mapping[int, int]) -> dict[str, tuple[Any, Any]]:
    """Return the name and value of each part of a live object, keyed as in `slots`.

    `numbers` gives each object's number by its id, for names that are themselves objects.
    """

    def slot(name: Any) -> str:
        return json.dumps(
            values.encoded(name, lambda each: {"at": numbers.get(id(each), id(each))})
        )

    return {slot(name): (name, part) for name, part in kind.parts(obj)}


def pair_up(
    table: StateTable,
    namespace: Mapping[str, Any],
    kinds: dict[str, Kind],
    found: dict[int, Any],
    is_start: bool = False,
) -> None:
    """Add each entry's object to `found`, by following the same names in table and notebook."""
    count = None
    # This repeats because an optimizer's state is keyed by weights, which must be found first.
    while count != (count := len(found)):
        waiting = [(part, namespace[name]) for name, part in table[ROOT].parts if name in namespace]
        waiting += [({"at": number}, obj) for number, obj in found.items() if number in table]
        numbers, seen = {id(obj): number for number, obj in found.items()}, set()
        for saved, obj in waiting:
            match saved:
                case {"items": items} if isinstance(obj, tuple):
                    waiting += (x for x in zip(items, obj, strict=False) if type(x[0]) is dict)
                case {"at": number} if number not in seen:
                    entry, is_free = table[number], number not in found and id(obj) not in numbers
                    if is_free and _fits(entry, obj, kinds, is_start):
                        found[number], numbers[id(obj)] = obj, number
                    if number in found and entry.kind != BULK:
                        seen.add(number)
                        own = parts_by_slot(kinds[entry.kind], found[number], numbers)
                        named = ((part, json.dumps(name)) for name, part in entry.parts)
                        waiting += ((part, own[slot][1]) for part, slot in named if slot in own)


def _fits(entry: Entry, obj: Any, kinds: dict[str, Kind], is_start: bool) -> bool:
    if entry.kind == BULK:
        return kinds["Items"].holds(obj) or kinds["Mapping"].holds(obj)
    if entry.kind != next((name for name, kind in kinds.items() if kind.holds(obj)), None):
        return False
    is_same_class = entry.is_weight or entry.cls == values.name_of(type(obj))
    return is_start or (is_same_class and kinds[entry.kind].is_reused(obj))
