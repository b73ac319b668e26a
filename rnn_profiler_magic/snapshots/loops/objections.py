"""Compares the state in which a loop begins now with the one in which its snapshot's run began."""

from __future__ import annotations

import json
from collections.abc import Iterator

from rnn_profiler_magic.snapshots.loops.loop_file import Snapshot
from rnn_profiler_magic.snapshots.loops.pairing import slots
from rnn_profiler_magic.snapshots.loops.state import BULK, ROOT, Entry, StateTable


def objections(saved: Snapshot, now: StateTable) -> Iterator[str]:
    """Yield the reasons to refuse the snapshot, in words that follow "the snapshot".

    `now` must be numbered like the snapshot's tables.
    """
    for number in _shared(saved, now):
        began, later, own = saved.start[number], saved.table[number], now[number]
        if began.form and own.form and own.form not in (began.form, later.form):
            yield f"is from a different model: `{began.path}` was {began.form}, and is {own.form}"
        is_data = not began.is_weight and (later.dump is None or later.kind == BULK)
        if is_data and began.digest != own.digest:
            yield other_data(began.path)


def other_data(path: str) -> str:
    return f"was trained on different data: `{path}` differs in its values, order or split"


def lost_edits(saved: Snapshot, now: StateTable) -> Iterator[str]:
    """Yield a reason for each number that the user has edited, and that the loop changes too.

    The snapshot's value follows from the first run's, so resuming would lose the edit.
    """
    for number in _shared(saved, now):
        for name, is_changed_by_loop in _edited_numbers(saved, number, now[number]):
            if is_changed_by_loop and number != ROOT:
                yield f"began with a different `{name}`, which the loop itself changes"


def edits(saved: Snapshot, now: StateTable) -> list[str]:
    """Name the settings that the user has changed since the snapshot, and that stay changed."""
    shared = _shared(saved, now)
    found = (pair for number in shared for pair in _edited_numbers(saved, number, now[number]))
    return [name for name, is_changed_by_loop in found if not is_changed_by_loop]


def _shared(saved: Snapshot, now: StateTable) -> list[int]:
    """Return the numbers of the objects that were there at the start, at the snapshot, and now."""
    return sorted(saved.start.keys() & saved.table.keys() & now.keys())


def _edited_numbers(saved: Snapshot, number: int, own: Entry) -> Iterator[tuple[str, bool]]:
    began, later, current = slots(saved.start[number]), slots(saved.table[number]), slots(own)
    for name, part in saved.start[number].parts:
        slot = json.dumps(name)
        is_edited = current.get(slot) not in (None, began[slot], later.get(slot))
        if type(part) is float and is_edited and slot not in saved.touched.get(number, ()):
            key = f"[{name['items'][0]!r}]" if type(name) is dict else f".{name}"
            yield f"{own.path}{key}".lstrip("."), began[slot] != later.get(slot)
