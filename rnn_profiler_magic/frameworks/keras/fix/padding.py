"""Moves the padding of arrays to the right, where cuDNN needs it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_CHUNK_ITEMS = 2**20  # This is few enough to stay in the processor's cache.


class Moved(NamedTuple):
    arrays: list[Any]
    empty_rows: Any
    holed_rows: Any


def real_timesteps(array: Any, value: Any) -> Any:
    """Mark the real timesteps. As in Keras's Masking, padding has `value` in every feature."""
    if array.dtype.kind == "f":  # 0.1 in float64 differs from 0.1 in float32.
        value = array.dtype.type(value)
    is_real = array == array if value != value else array != value
    return is_real.any(axis=tuple(range(2, array.ndim))) if array.ndim > 2 else is_real


def moved_right(arrays: Sequence[Any], value: Any) -> Moved:
    """Move the first array's padding to the right, and the other arrays' timesteps with it."""
    rows, timesteps = arrays[0].shape[:2]
    copies = [np.empty(array.shape, array.dtype) for array in arrays]
    lengths, stretches = np.zeros(rows, int), np.zeros(rows, int)
    count_type = np.min_scalar_type(timesteps)
    step = max(1, _CHUNK_ITEMS // max(1, arrays[0][:1].size))
    for start in range(0, rows if timesteps else 0, step):
        part = slice(start, start + step)
        old = real_timesteps(arrays[0][part], value)
        lengths[part] = count = old.sum(axis=1, dtype=count_type)
        stretches[part] = (old[:, 1:] > old[:, :-1]).sum(axis=1, dtype=count_type) + old[:, 0]
        new = np.arange(timesteps, dtype=count_type) < count[:, None]
        for array, copy in zip(arrays, copies, strict=True):
            if copy is copies[0]:
                copy[part] = value
            else:
                copy[part][~new] = array[part][~old]
            copy[part][new] = array[part][old]
    return Moved(copies, np.flatnonzero(lengths == 0), np.flatnonzero(stretches > 1))


def checked_arrays(x: Any, value: Any) -> list[Any]:
    """Return what `pad_right` was given as NumPy arrays. Raise ValueError if it cannot be moved."""
    if (
        isinstance(x, list)
        and len(x) > 1
        and all(
            isinstance(each, np.ndarray) and each.ndim == 2 and each.dtype.kind in "iu"
            for each in x
        )
    ):
        raise ValueError("this looks like several inputs: call pad_right on each, or stack them")
    given = x if isinstance(x, tuple) else (x,)
    arrays = [_as_sequences(each) for each in given]
    if not arrays or np.ndim(value):
        raise ValueError("pad_right needs an array, and a single value that marks its padding")
    for other in arrays[1:]:
        if other.shape[:2] != arrays[0].shape[:2]:
            raise ValueError(
                f"an array of shape {other.shape} cannot move with one of {arrays[0].shape}: it "
                "needs the same rows and timesteps"
            )
    with np.errstate(invalid="ignore"):
        is_held = np.array(value).astype(arrays[0].dtype) == value or arrays[0].dtype.kind == "f"
    if not is_held:
        raise ValueError(f"an array of {arrays[0].dtype} cannot be padded with {value!r}")
    return arrays


def _as_sequences(x: Any) -> Any:
    try:
        array = np.asarray(x.detach().cpu() if hasattr(x, "detach") else x)
    except ValueError:
        array = None
    if array is None or (array.dtype == object and array.ndim == 1):
        raise ValueError('the rows differ in length: use `pad_sequences(…, padding="post")`')
    if array.ndim < 2:
        raise ValueError(f"expected an array of (rows, timesteps, ...), not of shape {array.shape}")
    return array
