"""Writes and reads records. A saved run is one JSON document, and a journal one event a line."""

from __future__ import annotations

import functools
import json
import os
import queue
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rnn_profiler_magic.common import own_work
from rnn_profiler_magic.common.errors import BadInput
from rnn_profiler_magic.record import codec
from rnn_profiler_magic.record.events import Event, Started
from rnn_profiler_magic.record.json_stream import JsonStream
from rnn_profiler_magic.record.record import Record

FORMAT = "rnn_profiler_magic"
VERSION = 1
MAX_FILE_BYTES = 512 * 2**20
_CLOSING_SECONDS = 5

_HEAD = f'{{"format": "{FORMAT}", "version": {VERSION}, '
_FOREIGN = "it is not a run saved as .json by rnn_profiler_magic"


class UnreadableRun(BadInput):
    """The file is not a run that this version can open."""


def document(events: Iterable[Event]) -> Iterator[str]:
    """Yield the text of a saved run, in pieces."""
    yield _HEAD + '"events": ['
    for position, event in enumerate(events):
        yield ("\n" if position == 0 else ",\n") + codec.encode(event)
    yield "\n]}\n"


class Journal:
    """Writes events as they happen, so that a killed kernel leaves a readable record.

    It writes on its own thread, because a caller that waited for the drive would hold up the cell's
    output.
    """

    def __init__(self, path: Path) -> None:
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._lines.put(_HEAD + '"journal": true}\n')
        self._error: OSError | None = None
        self._writer = own_work.in_background(functools.partial(self._write, path))

    def __call__(self, event: Event) -> None:
        if self._error is not None:
            raise self._error
        self._lines.put(codec.encode(event) + "\n")

    def close(self) -> None:
        self._lines.put("")
        self._writer.join(_CLOSING_SECONDS)

    def _write(self, path: Path) -> None:
        try:
            with open(path, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
                while True:
                    lines = [self._lines.get() for _ in range(max(1, self._lines.qsize()))]
                    file.write("".join(lines).encode())
                    file.flush()
                    if not lines[-1]:
                        return
        except OSError as error:
            self._error = error


def add_to_journal(path: Path, event: Event) -> None:
    """Append an event to a journal whose writer has died, dropping any half-written line."""
    with path.open("r+b") as file:
        file.seek(file.read().rfind(b"\n") + 1)
        file.truncate()
        file.write(codec.encode(event).encode() + b"\n")


def read(path: str | os.PathLike[str]) -> Record:
    path = Path(path).expanduser()
    try:
        record = Record(filter(None, map(codec.decode, _items(path))))
        if record.last(Started) is None:
            raise UnreadableRun("it records no run")
    except ValueError as error:
        raise UnreadableRun(f"{path} cannot be opened: {error}.") from None
    return record


def _items(path: Path) -> Iterator[Any]:
    size = path.stat().st_size
    if not path.is_file():
        raise UnreadableRun("it is not a file")
    if size > MAX_FILE_BYTES:
        raise UnreadableRun(f"it has {size >> 20} MiB, and the limit is {MAX_FILE_BYTES >> 20} MiB")
    with path.open("rb") as raw:
        encoding = json.detect_encoding(raw.read(4))
    with path.open(encoding=encoding, errors="replace") as file:
        stream = JsonStream(file)
        if stream.peek() != "{":
            raise UnreadableRun(_FOREIGN if stream.peek() else "it is empty")
        head: dict[str, Any] = {}
        try:
            yield from _document(stream, head)
            if head.get("journal"):
                yield from _journal(stream)
        except UnreadableRun:
            raise
        except ValueError as error:
            is_ours = head.keys() & {"format", "events"}
            raise UnreadableRun(
                f"it is cut short or damaged ({error})" if is_ours else _FOREIGN
            ) from None


def _document(stream: JsonStream, head: dict[str, Any]) -> Iterator[Any]:
    """Yield the items of a saved run, and put its header's values into `head`.

    The layout and the order of keys are free, since an editor or another tool may have rewritten
    the file.
    """
    for _ in stream.members("{}"):
        key = stream.value()
        stream.take(":")
        if key == "events":
            head[key] = True
            for _ in stream.members("[]"):
                yield stream.value()
        elif key in ("format", "version", "journal"):
            head[key] = stream.value()
            if head.keys() >= {"format", "version"}:
                _check_head(head)
        else:
            stream.value()
    _check_head(head)


def _journal(stream: JsonStream) -> Iterator[Any]:
    try:
        while stream.peek():
            yield stream.value()
    except ValueError:
        if not stream.is_on_last_line():  # A kill can cut short only the last line.
            raise


def _check_head(head: Any) -> None:
    version = head.get("version")
    if head.get("format") != FORMAT or type(version) is not int or version < 1:
        raise UnreadableRun(_FOREIGN)
    if version > VERSION:
        raise UnreadableRun(
            f"it has format version {version}, and this release reads up to {VERSION}; "
            "upgrade rnn_profiler_magic"
        )
