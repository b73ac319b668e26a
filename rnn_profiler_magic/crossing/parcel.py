"""Defines the parcel of objects that travels, and the object table that each process keeps."""

from __future__ import annotations

import bisect
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rnn_profiler_magic.crossing.leaves import Leaves
from rnn_profiler_magic.crossing.memory import Memory
from rnn_profiler_magic.crossing.pieces import Piece


class Node(NamedTuple):
    """One object's pickled recipe. Other objects appear in it only by number."""

    shell: bytes | None  # It creates the object, and is None if the receiver already has it.
    state: bytes | None
    refs: Sequence[int]


@dataclass
class Parcel:
    contents: Node = field(default_factory=lambda: Node(None, None, ()))
    nodes: dict[int, Node] = field(default_factory=dict)
    leaves: Leaves = field(default_factory=Leaves)
    texts: Leaves = field(default_factory=Leaves)
    pieces: list[Piece] = field(default_factory=list)
    # For each notebook function, the nodes that bind the variables it uses. They are built first,
    # because rebuilding an object may call such a function: __setstate__ or __hash__, say.
    bindings: dict[int, tuple[int, ...]] = field(default_factory=dict)
    # These dicts are an object's `__dict__`. Each has the number of that object, and whether the
    # object can be given another dict.
    own_dicts: dict[int, tuple[int, bool]] = field(default_factory=dict)
    memories: dict[int, Memory] = field(default_factory=dict)
    buffers: list[Memory] = field(default_factory=list)
    addresses: array[int] = field(default_factory=lambda: array("Q"))  # The sender's id()s.
    # Tracebacks and AutoGraph need these.
    sources: dict[str, list[str]] = field(default_factory=dict)

    def edges(self) -> dict[int, Sequence[int]]:
        """Return what each object refers to, which is all that is needed once a parcel is sent."""
        return {number: node.refs for number, node in self.nodes.items()}

    def raw_parts(self) -> Iterator[memoryview]:
        """Yield the bulk data, which follows the pickle down the pipe and is read into place."""
        blobs = [*self.leaves.blobs, *self.texts.blobs, *(x for y in self.pieces for x in y.blobs)]
        for memory in (*self.memories.values(), *self.buffers, *blobs):
            yield from memory.parts()


class Numbers:
    """Maps each object's id() to its number.

    Leaves are kept in sorted arrays, where each takes a sixth of the memory that it would in a
    dict.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.of_nodes: dict[int, int] = {}
        self._ids = self._numbers = np.empty(0, np.uint64).data

    def add_leaves(self, ids: Any, numbers: Any) -> None:
        ids, numbers = np.append(self._ids, ids), np.append(self._numbers, numbers)
        order = np.argsort(ids)
        self._ids, self._numbers = ids[order].data, numbers[order].data

    def get(self, address: int) -> int | None:
        if (number := self.of_nodes.get(address)) is not None or not self._ids:
            return number
        place = bisect.bisect_left(self._ids, address)
        is_there = place < len(self._ids) and self._ids[place] == address
        return self._numbers[place] if is_there else None

    def __contains__(self, address: int) -> bool:
        return self.get(address) is not None

    def __getitem__(self, address: int) -> int:
        if (number := self.get(address)) is None:
            raise KeyError(address)
        return number


class ObjectTable:
    """Gives each object a number. The kernel's object n and the child's object n are twins."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.objects: list[Any] = []
        self.numbers = Numbers()  # The ids stay valid, because `objects` keeps the objects alive.
        self.memories: list[Memory] = []
        self.memory_numbers: dict[int, int] = {}
        self.kernel_functions: list[Any] = []
        self.sent_pieces: list[Any] = []
        # By its digest, this has each piece's position in the sender's `sent_pieces`.
        self.arrived_pieces: dict[bytes, int] = {}

    def extend(self, objects: Sequence[Any], parcel: Parcel) -> None:
        """Add the new objects of this parcel."""
        first = len(self.objects)
        self.objects += objects
        for number in sorted(n for n in parcel.nodes if n >= first):
            self.numbers.of_nodes.setdefault(id(self.objects[number]), number)
        leaves = parcel.leaves.numbers + parcel.texts.numbers
        ids = np.fromiter(map(id, map(self.objects.__getitem__, leaves)), np.uint64, len(leaves))
        self.numbers.add_leaves(ids, np.array(leaves, np.uint64))

    def add_memory(self, memory: Memory) -> None:
        self.memory_numbers[id(memory.root)] = len(self.memories)
        self.memories.append(memory)
