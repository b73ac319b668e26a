"""Sends leaves, which are lists and dicts of plain values, and long strings in bulk.

There may be millions of them, so they get no recipes. They still have their numbers in the object
table, and so keep their identity.
"""

from __future__ import annotations

import marshal
import operator
from array import array
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import xxhash

from rnn_profiler_magic.common.entries import ATOMS
from rnn_profiler_magic.crossing.memory import Memory

_PER_BLOB = 100_000
_TEXTS = {str, bytes}
# Shorter strings cost less to repeat than to number. Longer ones are mostly a library's temporary
# values.
_TEXT_LENGTHS = range(256, 2**24)


@dataclass
class Leaves:
    numbers: array[int] = field(default_factory=lambda: array("Q"))
    blobs: list[Memory] = field(default_factory=list)

    def dump(self, object_of: Callable[[int], Any]) -> None:
        """Serialise the objects with marshal.

        Unlike pickle, marshal keeps an int that many lists share, such as a token, as one object.
        """
        self.blobs = [Memory.of(marshal.dumps([*map(object_of, part)])) for part in self._parts()]

    def load(self, wanted: Collection[int] | None = None) -> Iterator[tuple[int, Any]]:
        """Yield each object with its number, skipping blobs that hold none of the `wanted` ones."""
        for part, blob in zip(self._parts(), self.blobs, strict=True):
            if wanted is None or any(map(wanted.__contains__, part)):
                yield from zip(part, marshal.loads(blob.root.data), strict=True)

    def _parts(self) -> Iterator[array[int]]:
        return (self.numbers[n : n + _PER_BLOB] for n in range(0, len(self.numbers), _PER_BLOB))


def are_plain(values: Collection[Any]) -> bool:
    """Return whether copies could stand in for all of these values.

    A copy of NaN cannot, because a dict finds NaN only by its identity.
    """
    kinds = set(map(type, values))
    return kinds <= ATOMS and not (float in kinds and any(map(operator.ne, values, values)))


def is_text(obj: Any) -> bool:
    return type(obj) in _TEXTS and len(obj) in _TEXT_LENGTHS


def has_text(values: Collection[Any]) -> bool:
    return not _TEXTS.isdisjoint(map(type, values)) and any(map(is_text, values))


def is_leaf(obj: Any) -> bool:
    cls = type(obj)
    return are_plain(obj) if cls is list else cls is dict and are_plain([*obj, *obj.values()])


def digest(plain: Any) -> int:
    # Version 2 is the last whose bytes do not depend on which of the values are shared.
    return xxhash.xxh3_64_intdigest(marshal.dumps(plain, 2))
