"""Reads the user's own code, and names its lines and objects as the user would."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from rnn_profiler_magic.common.ownership import users_modules
from rnn_profiler_magic.common.redaction import redact


def describe_line(filename: str, line: int, function: str | None = None) -> str:
    """Return a line with its place, such as "cell [2], line 19, in schedule: rate /= 0"."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    number = getattr(getattr(shell, "compile", None), "_filename_map", {}).get(filename)
    parts = [f"line {line}"]
    if number is not None:
        parts.insert(0, f"cell [{number}]")
    elif os.path.isfile(filename):
        parts.insert(0, os.path.basename(filename))
    if function and not function.startswith(("<module>", "<cell line")):
        parts.append(f"in {function}")
    return f"{', '.join(parts)}: {redact(linecache.getline(filename, line).strip())}"


def place_and_code(described: str) -> tuple[str, str]:
    """Split what `describe_line` returns, which is also how a record stores a line of code."""
    place, _, code = described.partition(": ")
    return place, code


def variables_holding(obj: Any) -> list[str]:
    """Return the user's global names for an object, without IPython's own, such as `_3`."""
    namespace = vars(sys.modules["__main__"]).copy()
    return [] if obj is None else [k for k, v in namespace.items() if v is obj and k[0] != "_"]


def texts_so_far(namespace: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the text of each cell so far and each local module, with the variables it sees."""
    entries: list[Any] = list(linecache.cache.values())
    for _, modified, lines, path in (entry for entry in entries if len(entry) == 4):
        if modified is None or not os.path.exists(path):  # IPython 7 gives its cells a date
            yield "".join(lines), namespace
    for name in users_modules():
        scope = vars(sys.modules[name])
        yield "".join(linecache.getlines(scope.get("__file__") or "")), scope
