"""Reads and writes a loop's snapshot, which is a zip of JSON and raw arrays with no pickles."""

from __future__ import annotations

import dataclasses
import io
import json
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np

from rnn_profiler_magic.common.atomic_files import write_whole
from rnn_profiler_magic.common.saved_kind import Dump
from rnn_profiler_magic.snapshots.cell_snapshots import check_version, reading
from rnn_profiler_magic.snapshots.loops.state import Entry, StateTable
from rnn_profiler_magic.snapshots.origin import Origin

VERSION = 1


@dataclass(kw_only=True)
class Snapshot:
    turns: int  # how many turns had finished
    turn: str  # the next turn, in words
    items: str  # a digest of the items that the loop had gone through
    next_item: str | None  # a digest of the next item's arrays, or None if the loop had ended
    has_broken: bool
    within: list[int]  # the turns of the loops around it
    names: list[str]  # the variables that it holds, or knows to be undefined
    start: StateTable  # the state as the outermost loop began
    table: StateTable
    reordered: StateTable  # the long lists as the run left them, if it failed after shuffling them
    touched: dict[int, set[str]]  # the parts that the run changed later, before it failed
    origins: list[Origin]  # the first run's start, and each later state that may be resumed in
    start_generators: dict[str, Any]
    generators: dict[str, Any]
    logs: dict[str, str]  # the text of each file that the loop writes to, by its path


def write(saved: Snapshot, path: str) -> None:
    image = io.BytesIO()
    with zipfile.ZipFile(image, "w") as archive:
        with archive.open("arrays.bin", "w", force_zip64=True) as raw:
            text = json.dumps({"version": VERSION, **vars(saved)}, default=lambda x: _plain(x, raw))
        archive.writestr("state.json", text)
    write_whole(path, image.getbuffer())


def _plain(value: Any, raw: Any) -> Any:
    if isinstance(value, set):
        return sorted(value)
    if not isinstance(value, np.ndarray):
        return [getattr(value, each.name) for each in dataclasses.fields(value)]
    if value.dtype.hasobject:
        return {"shape": value.shape, "objects": value.ravel().tolist()}
    raw.write(np.ascontiguousarray(value).reshape(-1).view("u1").data)
    is_foreign = value.dtype.kind == "V" and not value.dtype.names  # such as bfloat16
    dtype = value.dtype.name if is_foreign else np.lib.format.dtype_to_descr(value.dtype)
    return {"shape": value.shape, "dtype": dtype}


def read(path: str) -> Snapshot:
    with reading(path):
        with zipfile.ZipFile(path) as archive:  # Reading checks each member's CRC.
            fields = json.loads(archive.read("state.json"))
            raw = io.BytesIO(archive.read("arrays.bin"))
        check_version(fields.pop("version"), VERSION)
        for table in ("start", "table", "reordered"):
            fields[table] = {int(n): _entry(each, raw) for n, each in fields[table].items()}
        fields["touched"] = {int(n): set(each) for n, each in fields["touched"].items()}
        fields["origins"] = [Origin(*each) for each in fields["origins"]]
        return Snapshot(**fields)


def _entry(fields: list[Any], raw: io.BytesIO) -> Entry:
    entry = Entry(*fields)
    if entry.dump is not None:
        facts, arrays = entry.dump
        entry.dump = Dump(facts, tuple(_array(each, raw) for each in arrays))
    return entry


def _array(facts: dict[str, Any], raw: io.BytesIO) -> Any:
    if "objects" in facts:
        return np.array(facts["objects"], object).reshape(facts["shape"])
    array = np.empty(facts["shape"], np.lib.format.descr_to_dtype(facts["dtype"]))
    raw.readinto(array.reshape(-1).view("u1").data)
    return array
