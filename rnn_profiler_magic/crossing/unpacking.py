"""Builds a Parcel's new objects and variables, then patches the objects that were here before."""

from __future__ import annotations

import functools
import io
import itertools
import linecache
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.entries import ABSENT
from rnn_profiler_magic.common.recipe import instance_dict
from rnn_profiler_magic.crossing import pieces
from rnn_profiler_magic.crossing.missing import Missing
from rnn_profiler_magic.crossing.parcel import Node, ObjectTable, Parcel
from rnn_profiler_magic.crossing.paths import kind_of


class Unpacker:
    def __init__(
        self,
        table: ObjectTable,
        parcel: Parcel,
        kernel_function: Callable[[int], Any] | None = None,
    ) -> None:
        self._table = table
        self._parcel = parcel
        self._kernel_function = kernel_function or table.kernel_functions.__getitem__
        self._known = len(table.objects)
        self._created: list[Any] = [ABSENT] * (len(parcel.addresses) - self._known)
        self._patches: list[tuple[int, Callable[[], object]]] = []
        self.failures: dict[int, str] = {}

    def load(self) -> Any:
        """Return the parcel's contents. No object that was here before changes yet."""
        for filename, lines in self._parcel.sources.items():
            linecache.cache[filename] = (sum(map(len, lines)), None, lines, filename)
        for number, memory in self._parcel.memories.items():
            if number >= len(self._table.memories):
                self._table.add_memory(memory)
            else:
                patch = functools.partial(self._table.memories[number].copy_from, memory)
                self._patches.append((-1, patch))
        for memory in self._parcel.memories.values():
            if memory.lender is not None:
                memory.borrow_from(self._table.memories[memory.lender[0]], memory.lender[1])
        for number, obj in itertools.chain(self._parcel.leaves.load(), self._parcel.texts.load()):
            self._created[number - self._known] = obj
        for own, (owner, is_replaceable) in self._parcel.own_dicts.items():
            if own >= self._known and (owner < self._known or not is_replaceable):
                self._created[own - self._known] = instance_dict(self._object(owner))
        for number in self._dependencies_first():
            self._fill(number, self._parcel.nodes[number])
        for own, (owner, is_replaceable) in self._parcel.own_dicts.items():
            if is_replaceable and owner not in self.failures:
                with faults.expected():  # A module's `__dict__` cannot be replaced.
                    object.__setattr__(self._object(owner), "__dict__", self._object(own))
        self._table.extend(self._created, self._parcel)
        return self._load(self._parcel.contents.state)

    def patch(self) -> None:
        """Apply the changes to the objects that were here before."""
        for number, patch in self._patches:
            self._attempt(number, patch)

    def _dependencies_first(self) -> Iterator[int]:
        """Yield the numbers in the order in which pickle would finish the objects.

        Their classes rely on that order.
        """
        nodes = self._parcel.nodes
        seen: set[int] = set()
        stack = [(-1, itertools.chain(self._parcel.contents.refs, nodes))]
        while stack:
            number, refs = stack[-1]
            for ref in refs:
                if ref in nodes and ref not in seen:
                    seen.add(ref)
                    first = self._parcel.bindings.get(ref, ())
                    stack.append((ref, itertools.chain(first, nodes[ref].refs)))
                    break
            else:
                stack.pop()
                if stack:
                    yield number

    def _object(self, number: int) -> Any:
        if number < self._known:
            return self._table.objects[number]
        place = number - self._known
        if self._created[place] is ABSENT:
            try:
                create, args = self._load(self._parcel.nodes[number].shell)
                self._created[place] = create(*args)
            except Exception as error:  # A class's own code or an import has failed.
                self.failures[number] = faults.handle(error, is_expected=True)
                self._created[place] = Missing("object", self.failures[number])
        return self._created[place]

    def _fill(self, number: int, node: Node) -> None:
        obj = self._object(number)
        if node.state is None or number in self.failures:
            return

        def fill_or_postpone() -> None:
            fill, state = self._load(node.state)
            if number < self._known:
                self._patches.append((number, functools.partial(fill, obj, state)))
            else:
                fill(obj, state)

        self._attempt(number, fill_or_postpone)
        if number in self.failures and number >= self._known:  # It must not stay half-built.
            self._created[number - self._known] = Missing(kind_of(obj), self.failures[number])

    def _attempt(self, number: int, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:  # One object's failure must not cost the rest.
            self.failures[number] = faults.handle(error, is_expected=True)

    def _load(self, data: bytes | None) -> Any:
        assert data is not None
        return _Unpickler(data, self._resolve).load()

    def _resolve(self, reference: Any) -> Any:
        match reference:
            case int():
                return self._object(reference)
            case ("notebook",):
                return self._table.namespace
            case ("address", address):
                number = self._numbers_by_address.get(address)
                # No live object has a negative id, so a stale address stays stale.
                return -abs(address) if number is None else id(self._object(number))
            case ("memory", number):
                return self._table.memories[number].root
            case ("buffer", position):
                return self._parcel.buffers[position].root.data
            case ("piece", position):
                piece = self._parcel.pieces[position].take()
                if not self._known:  # This is the child, whose reply may refer to the piece.
                    self._table.arrived_pieces[pieces.digest(piece)] = position
                return piece
            case ("own piece", position):
                return pieces.copy_of(self._table.sent_pieces[position])
            case ("value", data):
                return self._load(data)
            case ("kernel function", position):
                return self._kernel_function(position)
        raise pickle.UnpicklingError(f"unknown reference {reference!r}")

    @functools.cached_property
    def _numbers_by_address(self) -> dict[int, int]:
        """Map the sender's id()s to numbers. Leaves are left out, as no framework keeps theirs."""
        parcel = self._parcel
        is_node = np.ones(len(parcel.addresses), bool)
        is_node[np.array(parcel.leaves.numbers, int)] = False
        return {parcel.addresses[number]: number for number in np.flatnonzero(is_node).tolist()}


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, resolve: Callable[[Any], Any]) -> None:
        self.persistent_load = resolve  # type: ignore[method-assign]
        super().__init__(io.BytesIO(data))
