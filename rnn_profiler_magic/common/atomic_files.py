"""Replaces files atomically, so that a crash leaves either the old file or the new one."""

from __future__ import annotations

import contextlib
import functools
import os
import secrets
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any


def write_whole(path: str, *parts: bytes | memoryview, partial: str | None = None) -> None:
    """Write a file in a folder of our own. It is named `partial` until it is complete."""
    with _replacing(path, partial or f"{path}.partial", "wb") as file:
        file.writelines(parts)


def write_users_file(target: Path, pieces: Iterable[str]) -> None:
    """Write text to a path that the user chose, keeping the link and permissions of an old file."""
    target = target.resolve()
    partial = partial_beside(target)
    old = target.stat() if target.exists() else None
    # A file that replaces a private one is private from its first moment.
    opener = functools.partial(os.open, mode=0o600 if old else 0o666)
    with _replacing(target, partial, "x", encoding="utf-8", newline="", opener=opener) as file:
        file.writelines(pieces)
        if old:
            file.flush()  # A later write could clear some of the mode's bits.
            _give_same_access(partial, old)


def partial_beside(target: Path) -> Path:
    """Return a random name for a temporary file in the target's folder."""
    return target.with_name(f".rnnprofile-{secrets.token_hex(6)}.partial")


@contextlib.contextmanager
def _replacing(
    target: str | Path, partial: str | Path, mode: str, **options: Any
) -> Iterator[IO[Any]]:
    """Open `partial` for writing, and move it over `target` once it has reached the drive."""
    try:
        with open(partial, mode, **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)


def _give_same_access(path: Path, old: os.stat_result) -> None:
    """Copy the old file's group and mode, if the drive has such things."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.chown(path, -1, old.st_gid)
    with contextlib.suppress(OSError):
        path.chmod(stat.S_IMODE(old.st_mode))
