"""Saves the text files that a loop writes, since the lines above it may empty them on a resume."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_MOST_BYTES = 4 * 2**20


def read(namespace: Mapping[str, Any]) -> dict[str, str]:
    """Return the text of each file that a variable has open for writing, or had for appending."""
    found = {}
    for file in [x for x in namespace.values() if type(x) is io.TextIOWrapper]:
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
            if not file.closed and file.writable():
                file.flush()
            elif "a" not in file.mode:
                continue
            path = Path(os.path.abspath(file.name))
            if path.is_file() and path.stat().st_size <= _MOST_BYTES:
                found[str(path)] = path.read_bytes().decode("latin-1")
    return found


def complete(logs: dict[str, str], namespace: Mapping[str, Any]) -> None:
    """Append the saved rest to each file that now has only its beginning. Nothing is removed."""
    read(namespace)  # Reading flushes the files.
    for name, text in logs.items():
        with contextlib.suppress(OSError):
            present, saved = Path(name).read_bytes(), text.encode("latin-1")
            if len(present) < len(saved) and saved.startswith(present):
                with open(name, "ab") as file:
                    file.write(saved[len(present) :])
                for own in [x for x in namespace.values() if type(x) is io.TextIOWrapper]:
                    if not own.closed and own.writable() and os.path.abspath(str(own.name)) == name:
                        own.seek(0, os.SEEK_END)
