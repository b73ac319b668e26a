"""Moves the padding of arrays to the right, where cuDNN needs it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_CHUNK_ITEMS = 2**20  # few enough to stay in the processor's cache


class Moved(NamedTuple):
    arrays: list[Any]
    empty_rows: Any
    holed_rows: Any


def real_timesteps(array: Any, value: Any) -> Any:
    """As Keras's Masking has it: a timestep is padding if all of its features are."""
    if array.dtype.kind == "f":  # 0.1 in float64 is another number than 0.1 in float32
        value = array.dtype.type(value)
    is_real = array == array if value != value else array != value
    return is_real.any(axis=tuple(range(2, array.ndim))) if array.ndim > 2 else is_real


def moved_right(arrays: Sequence[Any], value: Any) -> Moved:
    """The first array's padding decides. The others' timesteps go wherever its own do."""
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
