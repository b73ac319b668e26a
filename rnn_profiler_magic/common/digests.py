"""Makes fingerprints of data that are cheap at any size."""

from __future__ import annotations

import itertools
import os
import types
from typing import Any

import numpy as np
import xxhash

MOST_BYTES = 32 * 2**20


def of_text(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode(errors="replace"))


def of_array(array: Any) -> int:
    """Return a digest of the array. Beyond MOST_BYTES, only evenly spaced rows are read."""
    array = np.atleast_1d(array)
    rows = array[:: 1 + array.nbytes // MOST_BYTES]
    data = ascii(rows.tolist()).encode() if rows.dtype.hasobject else rows.tobytes()
    return xxhash.xxh3_64_intdigest(data)


def of_item(value: Any, with_arrays: bool = False, depth: int = 3) -> str:
    """Return a short description of a value that is the same in any process.

    Plain values and containers are spelled out. Any other object is described by its class, and so
    is an array unless `with_arrays` is set.
    """
    if value is None or isinstance(value, int | float | str | np.generic | os.PathLike):
        return repr(value.item() if isinstance(value, np.generic) else value)[:200]
    if isinstance(value, list | tuple | dict) and depth:
        members = itertools.islice(value.items() if isinstance(value, dict) else value, 20)
        return f"({', '.join(of_item(each, with_arrays, depth - 1) for each in members)})"
    if with_arrays and hasattr(type(value), "__array__"):
        array = value.detach().cpu().double().numpy() if hasattr(type(value), "detach") else value
        return f"array {of_array(np.asarray(array))}"
    return value.__name__ if isinstance(value, type | types.FunctionType) else type(value).__name__
