"""Memory by its address, which is all that tells that a tensor and an array share it."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray


def bytes_at(address: int, size: int, owner: object) -> NDArray[np.uint8]:
    """A writable view of memory, which keeps the memory's owner alive."""
    raw: Any = (ctypes.c_ubyte * size).from_address(address)
    raw.owner = owner
    return np.frombuffer(raw, np.uint8)


def bounds(array: NDArray[Any]) -> tuple[int, int]:
    """The address of the array's first byte, and of the byte after its last."""
    first = array.__array_interface__["data"][0]
    extents = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    return (
        first + sum(extent for extent in extents if extent < 0),
        first + sum(extent for extent in extents if extent > 0) + array.itemsize,
    )
