"""The program that last_words.py starts. It imports little, so that it is ready at once."""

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
    """The kernel writes to standard input once the cell has ended. Silence means that it died."""
    last = b""
    while True:
        ready = select.select([source, _STDIN], [], [], _POLL_SECONDS)[0]
        if source in ready and (data := _read_lines(source)):
            last = (last + data)[-_KEPT_BYTES:]
            _hand_on(data)
        elif _STDIN in ready and os.read(_STDIN, 100):
            break
        elif _STDIN in ready or os.getppid() != kernel:  # its forked workers may hold both pipes
            with open(path, "wb") as file:
                file.write(last)
            return
        elif ready:
            select.select([_STDIN], [], [], _POLL_SECONDS)
    while data := _read_lines(source):
        _hand_on(data)


def _read_lines(source: int) -> bytes:
    """torch writes a line in pieces, so this waits a moment for the rest of one."""
    data = b""
    while piece := os.read(source, 65536):
        data += piece
        is_enough = data.endswith(b"\n") or len(data) > _LINE_BYTES
        if is_enough or not select.select([source], [], [], _LINE_SECONDS)[0]:
            break
    return data


def _hand_on(data: bytes) -> None:
    data = _PROFILER_LINES.sub(b"", data)
    with contextlib.suppress(OSError):  # the kernel, which read it, has died
        while data:
            data = data[os.write(_STDERR, data) :]


if __name__ == "__main__":
    keep(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
