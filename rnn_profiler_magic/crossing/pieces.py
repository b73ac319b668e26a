"""Sends pieces, which are the large arrays inside a pandas frame.

A piece that the cell has not changed is referred to in the reply, and not sent back. pandas decides
what the arrays are, so they can be recognised only by their contents.
"""

from __future__ import annotations

import itertools
import operator
import pickle
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import xxhash

from rnn_profiler_magic.common.entries import ATOMS
from rnn_profiler_magic.crossing.memory import Memory

_LEAST_BYTES = 2**15
_PER_BLOB = 2**16
_PLAIN_MODULES = ("datetime", "decimal", "pandas._libs.")


def is_piece(obj: Any) -> bool:
    if type(obj) is pickle.PickleBuffer:
        return obj.raw().nbytes >= _LEAST_BYTES
    if type(obj) is not np.ndarray or obj.dtype != object or obj.nbytes < _LEAST_BYTES:
        return False
    others = set(map(type, obj.flat)) - ATOMS
    return all(x.__name__ == "NAType" or x.__module__.startswith(_PLAIN_MODULES) for x in others)


def digest(obj: Any) -> bytes:
    if type(obj) is not np.ndarray:
        return xxhash.xxh3_128_digest(pickle.PickleBuffer(obj).raw())
    found = xxhash.xxh3_128(repr((obj.shape, _order(obj))).encode())
    pickler = pickle.Pickler(types.SimpleNamespace(write=found.update), 5)
    pickler.fast = True  # Without a memo, equal contents give equal bytes.
    for items in _parts(obj):
        pickler.dump(items)
    return found.digest()


def copy_of(obj: Any) -> Any:
    """Copy a piece, because two frames must not share an array. They may share its strings."""
    return obj.copy("K") if type(obj) is np.ndarray else Memory.of(obj.raw()).root.copy().data


@dataclass
class Piece:
    blobs: list[Memory]
    shape: tuple[int, ...] | None = None  # Only an array of objects has one.
    order: Literal["C", "F"] = "C"

    @classmethod
    def of(cls, obj: Any) -> Piece:
        if type(obj) is pickle.PickleBuffer:
            return cls([Memory.of(obj.raw())])
        dumped = (pickle.dumps((items, _places_of_nan(items)), 5) for items in _parts(obj))
        return cls([*map(Memory.of, dumped)], obj.shape, _order(obj))

    def take(self) -> Any:
        """Rebuild the array, and free each blob as soon as it has been read."""
        if self.shape is None:
            return self.blobs.pop().root.data
        flat = np.empty(np.prod(self.shape), object)
        for start in range(0, flat.size, _PER_BLOB):
            items, nans = pickle.loads(self.blobs.pop(0).root.data)
            part = flat[start : start + _PER_BLOB]
            part[:] = np.fromiter(items, object, len(items))
            for place in nans:
                part[place] = np.nan
        return flat.reshape(self.shape, order=self.order)


def _order(array: Any) -> Literal["C", "F"]:
    return "F" if array.flags.fnc else "C"


def _parts(array: Any) -> Iterator[list[Any]]:
    flat = array.ravel(_order(array))
    return (flat[start : start + _PER_BLOB].tolist() for start in range(0, flat.size, _PER_BLOB))


def _places_of_nan(items: list[Any]) -> list[int]:
    """Return the positions of `np.nan`, which must stay itself as code tests it with `is`."""
    return [
        *itertools.compress(itertools.count(), map(operator.is_, items, itertools.repeat(np.nan)))
    ]
