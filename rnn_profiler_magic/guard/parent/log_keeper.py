"""Copies the kernel's stderr, and saves the end of it if the kernel dies.

last_words.py starts this file as a program. It imports little, so that it is ready at once.
"""

from __future__ import annotations

import contextlib
import os
import re
import select
import sys

_KEPT_BYTES = 200_000
_POLL_SECONDS = 0.1
_LINE_BYTES, _LINE_SECONDS = 1000, 0.02
_STDIN, _STDERR = 0, 2
# The frameworks' profilers announce our trace. A plain cell would not show these lines.
_PROFILER_LINES = re.compile(
    rb"^.*[ /](?:session_manager|profiler_session|save_profile|SyncActivityProfilerHandler)"
    rb"\.c(?:c|pp):\d+\] .*\n",
    re.MULTILINE,
)


def keep(path: str, kernel: int, source: int) -> None:
    """Copy `source` to stderr, and save the end of it to `path` if the kernel dies.

    The kernel writes to our standard input when the cell ends. If that pipe closes with nothing
    written, the kernel has died.
    """
    last = b""
    while True:
        ready = select.select([source, _STDIN], [], [], _POLL_SECONDS)[0]
        if source in ready and (data := _read_lines(source)):
            last = (last + data)[-_KEPT_BYTES:]
            _hand_on(data)
        elif _STDIN in ready and os.read(_STDIN, 100):
            break
        # The pid is checked too, because the kernel's forked workers may keep both pipes open.
        elif _STDIN in ready or os.getppid() != kernel:
            with open(path, "wb") as file:
                file.write(last)
            return
        elif ready:
            select.select([_STDIN], [], [], _POLL_SECONDS)
    while data := _read_lines(source):
        _hand_on(data)


def _read_lines(source: int) -> bytes:
    """Read from the pipe, and wait a moment for the end of a line, as torch writes in pieces."""
    data = b""
    while piece := os.read(source, 65536):
        data += piece
        is_enough = data.endswith(b"\n") or len(data) > _LINE_BYTES
        if is_enough or not select.select([source], [], [], _LINE_SECONDS)[0]:
            break
    return data


def _hand_on(data: bytes) -> None:
    data = _PROFILER_LINES.sub(b"", data)
    with contextlib.suppress(OSError):  # The kernel, which was reading this, has died.
        while data:
            data = data[os.write(_STDERR, data) :]


if __name__ == "__main__":
    keep(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
