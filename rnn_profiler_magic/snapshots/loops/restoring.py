"""Restores the objects that a loop had changed, and makes again those that it had made.

What the loop had left alone stays as it is now, so the user's edits since the crash hold.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterator
from typing import Any

from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.common.saved_kind import VARIABLES, Dump
from rnn_profiler_magic.snapshots.loops import values
from rnn_profiler_magic.snapshots.loops.loop_file import Snapshot
from rnn_profiler_magic.snapshots.loops.pairing import pair_up, parts_by_slot, slots
from rnn_profiler_magic.snapshots.loops.state import BULK, ROOT, Entry, State, StateTable

Write = Callable[[], object]


class Restorer:
    """Plans every write before any is made, so that the notebook changes wholly or not at all."""

    def __init__(self, saved: Snapshot, start: State, namespace: dict[str, Any]) -> None:
        """`start` is the state in which the resumed cell began the loop."""
        self._saved, self._start, self._namespace = saved, start, namespace
        self._table, self._kinds = saved.table, start.kinds
        self._found = {n: obj for n, obj in start.objects.items() if n in saved.start}
        self._loads: list[Write] = []
        self._waiting: list[int] = []
        self._made_anew: set[int] = set()

    def plan(self) -> list[Write]:
        self._pair_up()
        self._build()
        for number, entry in self._table.items():
            is_lost = number in self._saved.start and number not in self._found
            if is_lost and entry.dump and entry.dump.arrays:
                raise Unsupported(f"`{entry.path}` is no longer there, or the loop does not use it")
        self._waiting = [number for number in self._table if number in self._found]
        self._numbers = {id(obj): number for number, obj in self._found.items()}
        writes, planned = list(self._variables()), set()
        for number in self._waiting:
            if number not in planned:
                planned.add(number)
                writes += self._writes(number, self._table[number])
        return self._loads + writes  # A tensor must have its shape before it gets its gradient.

    def _pair_up(self) -> None:
        pair_up(self._table, self._namespace, self._kinds, self._found)

    def _build(self) -> None:
        """Have each object that makes its own variables build them, to take the saved values."""
        owners = [(n, x) for n, x in self._table.items() if [VARIABLES] in (p[:1] for p in x.parts)]
        for number, entry in sorted(owners, key=lambda x: self._kinds[x[1].kind].builds_after):
            kind, obj = self._kinds[entry.kind], self._object({"at": number})
            parts = entry.parts_by_name()
            kind.build(obj, entry.dump or Dump(), lambda name, own=parts: self._decoded(own[name]))
            self._pair_up()
            if not all(self._is_in_place(each["at"]) for each in parts[VARIABLES]["items"]):
                raise Unsupported(f"`{entry.path}` has different weights, or has not been built")

    def _is_in_place(self, number: int) -> bool:
        entry = self._table[number]
        return (
            number in self._found
            and self._kinds[entry.kind].form(self._found[number]) == entry.form
        )

    def _decoded(self, saved: Any) -> Any:
        return values.decoded(saved, self._object)

    def _object(self, reference: dict[str, Any]) -> Any:
        if "other" in reference:
            raise Unsupported(f"a snapshot cannot hold a {reference['other']}")
        number = reference["at"]
        if number not in self._found:
            self._found[number] = self._made(self._table[number])
            self._waiting.append(number)
            self._made_anew.add(number)
        return self._found[number]

    def _made(self, entry: Entry) -> Any:
        if entry.view_of is not None:
            return self._kinds[entry.kind].view_of(self._object({"at": entry.view_of}))
        if entry.dump is None or entry.kind == BULK:
            raise Unsupported(f"`{entry.path}` is no longer there")
        try:
            if entry.why_not_made:
                raise Unsupported(entry.why_not_made)
            return self._kinds[entry.kind].make(values.named(entry.cls), entry.dump)
        except Unsupported as error:
            raise Unsupported(f"`{entry.path}` cannot be made again: {error}") from None

    def _variables(self) -> Iterator[Write]:
        saved = self._table[ROOT].parts_by_name()
        is_kept = self._test_of_kept_parts(ROOT)
        for name in (x for x in self._saved.names if not is_kept(json.dumps(x))):
            if name not in saved:
                yield functools.partial(self._namespace.pop, name, None)
            elif not _is_left_out(saved[name]):
                yield functools.partial(self._namespace.update, {name: self._decoded(saved[name])})

    def _writes(self, number: int, entry: Entry) -> Iterator[Write]:
        obj = self._found[number]
        if entry.kind == BULK:
            if isinstance(obj, list):
                members = self._start.members[number]
                order = [members[n] for n in entry.dump.arrays[0]] if entry.dump else members
                yield functools.partial(obj.__setitem__, slice(None), order)
            return
        kind, is_kept = self._kinds[entry.kind], self._test_of_kept_parts(number)
        if entry.dump is not None and (number in self._saved.start or kind.is_reused(obj)):
            self._loads.append(functools.partial(kind.load, obj, entry.dump))
        saved = slots(entry)
        for slot, (name, _) in parts_by_slot(kind, obj, self._numbers).items():
            if not (slot in saved or _is_only_followed(name) or is_kept(slot)):
                yield functools.partial(kind.remove, obj, name)
        for name, part in entry.parts:
            if not (_is_only_followed(name) or _is_left_out(part) or is_kept(json.dumps(name))):
                yield functools.partial(kind.assign, obj, self._decoded(name), self._decoded(part))

    def _test_of_kept_parts(self, number: int) -> Callable[[str], bool]:
        """Return a function that tells whether the loop had left a part of this object alone."""
        began = self._saved.start.get(number)
        if began is None or began.kind == BULK or number in self._made_anew:
            return lambda slot: False
        before, after = slots(began), slots(self._table[number])
        touched = self._saved.touched.get(number, ())
        return lambda slot: before.get(slot) == after.get(slot) and slot not in touched


def _is_only_followed(name: Any) -> bool:
    """True for a part that only leads to other objects, and is never assigned."""
    return type(name) is str and name.startswith("(")


def _is_left_out(part: Any) -> bool:
    """True for an object on which training does not depend, such as a figure or an open file."""
    return type(part) is dict and "other" in part


def changed_slots(before: StateTable, after: StateTable) -> dict[int, set[str]]:
    found = {}
    for number in before.keys() & after.keys():
        if before[number].parts != after[number].parts:
            old, new = slots(before[number]), slots(after[number])
            found[number] = {x for x in old.keys() | new.keys() if old.get(x) != new.get(x)}
    return found


def why_not_restorable(table: StateTable, start: StateTable) -> str | None:
    """Say why restoring would fail, unless the cell makes these objects first, or return None."""
    changed = changed_slots(start, table)
    for number, entry in table.items():
        if entry.why_not_made:
            return f"it keeps `{entry.path}`, which a snapshot cannot hold: {entry.why_not_made}"
        if json.dumps("(optimizers)") in changed.get(number, ()):
            return f"it compiles `{entry.path}` again"
        is_written = entry.kind == "Items" and (number in changed or number not in start)
        if is_written and (other := next(filter(_is_left_out, entry.parts[0][1]["items"]), None)):
            return f"`{entry.path}` keeps a {other['other']}, which a snapshot cannot hold"
    return None
