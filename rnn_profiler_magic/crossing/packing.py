"""Turns a graph of objects into a Parcel, one recipe per object and with no recursion."""

from __future__ import annotations

import io
import pickle
import types
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.entries import ATOMS, Entries, EntryChanges
from rnn_profiler_magic.common.ownership import is_users
from rnn_profiler_magic.common.recipe import (
    Address,
    ByValue,
    CannotCross,
    InKernel,
    Recipe,
    instance_dict,
)
from rnn_profiler_magic.common.redaction import redact
from rnn_profiler_magic.crossing import leaves, pieces, reach
from rnn_profiler_magic.crossing.memory import ArraySpan, Memory, find_borrowed
from rnn_profiler_magic.crossing.missing import Missing
from rnn_profiler_magic.crossing.parcel import Node, ObjectTable, Parcel
from rnn_profiler_magic.crossing.paths import kind_of
from rnn_profiler_magic.crossing.rules import code, names
from rnn_profiler_magic.crossing.rules.finder import RecipeFinder, Untested
from rnn_profiler_magic.seam import frameworks

_INLINE = ATOMS - {float} | {Entries, EntryChanges, range, slice, type(...), type(NotImplemented)}
_DEEPEST_TUPLE = 50
_MANY_REFS = 1000


class _TooManyObjects(BaseException):
    """Ends a fingerprint early. An Exception would be taken for a failure to cross."""


class Packer:
    """Packs objects that the table does not know yet. It leaves the table alone until `finish`."""

    def __init__(self, table: ObjectTable, recipes: RecipeFinder) -> None:
        self._table = table
        self._recipes = recipes
        self._stream = io.BytesIO()
        self._pickler = _Pickler(self._stream, self._reference)
        self._refs = array("Q")
        self._inline = b""  # This pickle is being put inside another, so it gets no number.
        self._is_fingerprint = False
        self._deep_tuples: set[int] = set()
        self._in_frames: set[int] = set()
        self._reset()

    def _reset(self, limit: float = float("inf")) -> None:
        self.parcel = Parcel()
        self.new: list[Any] = []
        self.failures: dict[int, str] = {}
        self.untested: dict[int, str] = {}  # The library of each object that was refused.
        self.differing: dict[int, str] = {}
        self.doubts: dict[int, str] = {}
        self.left_out: dict[int, tuple[str, ...]] = {}
        self._numbers: dict[int, int] = {}
        self._memory_numbers: dict[int, int] = {}
        self._waiting: deque[int] = deque()
        self._limit = limit
        self._variables: dict[str, int] = {}

    def number(self, obj: Any) -> int | None:
        number = self._numbers.get(id(obj))
        return self._table.numbers.get(id(obj)) if number is None else number

    def object(self, number: int) -> Any:
        known = self._table.objects
        return known[number] if number < len(known) else self.new[number - len(known)]

    def add(self, value: Any) -> Node:
        """Pack a value and all that it refers to."""
        self._refs = array("Q")
        node = Node(None, self._dump(value), self._taken_refs())
        self._drain()
        return node

    def add_variable(self, name: str, value: Any) -> Sequence[int]:
        """Pack a value that the receiver binds to `name`.

        Return the value's number, or the numbers of its items if it is a tuple.
        """
        (self._variables[name],) = self.add(code.Binding(name, value)).refs
        return self.add(value).refs

    def add_changed(self, number: int, as_change: Callable[[Recipe], Recipe]) -> None:
        """Pack an object that the other process already has."""
        self._pack(number, as_change)
        self._drain()

    def leave_behind(self, number: int, reason: str) -> None:
        """Send a stand-in for a new object."""
        stand_in = Recipe(Missing, (kind_of(self.object(number)), reason))
        self.parcel.nodes[number] = self._node(stand_in, is_new=True)

    def fingerprint(self, value: Any, like: tuple[int, bytes] | None = None) -> tuple[int, bytes]:
        """Digest a value: known objects count by identity, all others by their contents.

        Return the count of unknown objects and the digest. With `like`, which is an earlier
        fingerprint, give up once the value holds more unknown objects than that one did.
        """
        self._reset(limit=like[0] if like else float("inf"))
        self._is_fingerprint = True
        try:
            digest = xxhash.xxh3_128(self.add(value).state or b"")
        except _TooManyObjects:
            return -1, b""
        for node in self.parcel.nodes.values():
            digest.update((node.shell or b"") + (node.state or b""))
        if plain := self.parcel.leaves.numbers + self.parcel.texts.numbers:
            digest.update(leaves.digest([*map(self.object, plain)]).to_bytes(8))
        for memory in (*self.parcel.memories.values(), *self.parcel.buffers):
            digest.update(memory.digest())
        return len(self.new), digest.digest()

    def finish(self, contents: Any) -> Parcel:
        """Pack the parcel's contents, add all new objects to the table, and return the parcel."""
        self.parcel.contents = self.add(contents)
        self._numbers.clear()
        self.parcel.leaves.dump(self.object)
        self.parcel.texts.dump(self.object)
        for number, obj in enumerate(self.new, len(self._table.objects)):
            if type(obj) is types.FunctionType and obj.__globals__ is self._table.namespace:
                used = sorted(reach.of_code(obj.__code__).names & self._variables.keys())
                self.parcel.bindings[number] = tuple(self._variables[x] for x in used)
        self._table.extend(self.new, self.parcel)
        self._find_own_dicts()
        new = {n: x for n, x in self.parcel.memories.items() if n >= len(self._table.memories)}
        find_borrowed(self._table.memories, new)
        for number, memory in self.parcel.memories.items():
            if number >= len(self._table.memories):
                self._table.add_memory(memory)
        self.parcel.addresses = array("Q", map(id, self._table.objects))
        return self.parcel

    def release(self) -> None:
        """Break the cycle with the pickler, which would keep the packed objects alive."""
        del self._pickler

    def _find_own_dicts(self) -> None:
        """Note each dict that is also an object's `__dict__`, as after `config = vars(args)`."""
        table = self._table
        for number in table.numbers.of_nodes.values():
            obj = table.objects[number]
            if type(own := instance_dict(obj)) is dict and id(own) in table.numbers:
                is_replaceable = not issubclass(type(obj), types.SimpleNamespace)
                self.parcel.own_dicts[table.numbers[id(own)]] = number, is_replaceable

    def _taken_refs(self) -> Sequence[int]:
        return self._refs if len(self._refs) > _MANY_REFS else tuple(self._refs)

    def _drain(self) -> None:
        while self._waiting:
            self._pack(self._waiting.popleft())

    def _pack(self, number: int, as_change: Callable[[Recipe], Recipe] | None = None) -> None:
        obj, is_new = self.object(number), as_change is None
        try:
            recipe = self._recipes.recipe(obj)
            if as_change is not None:
                recipe = as_change(recipe)
            self.parcel.nodes[number] = self._node(recipe, is_new)
            if recipe.left_out:
                self.left_out[number] = recipe.left_out
            if recipe.differs:
                self.differing[number] = recipe.differs
            if recipe.doubt:
                self.doubts[number] = recipe.doubt
        except Untested as refusal:
            self.untested[number] = refusal.library
            self.leave_behind(number, f"{refusal.library} is not tested under the guard")
        except Exception as error:  # Any class's own pickling code may raise it.
            faults.handle(error, is_expected=True)
            reason = str(error) if isinstance(error, CannotCross) else _plainly(error)
            self.failures[number] = reason
            if is_new:
                self.leave_behind(number, reason)

    def _node(self, recipe: Recipe, is_new: bool) -> Node:
        self._refs = array("Q")
        shell = self._dump((recipe.create, recipe.args)) if is_new else None
        state = self._dump((recipe.fill, recipe.state)) if recipe.fill else None
        return Node(shell, state, self._taken_refs())

    def _dump(self, value: Any) -> bytes:
        try:
            return self._pickled(value)
        except RecursionError:  # Only tuples are pickled inside each other.
            self._deep_tuples.update(_deep_tuples(value))
            return self._pickled(value)

    def _pickled(self, value: Any) -> bytes:
        self._stream.seek(0)
        self._stream.truncate()
        self._pickler.dump(value)
        return self._stream.getvalue()

    def _reference(self, obj: Any) -> Any:
        """Return the persistent id that stands for `obj`, or None to pickle it on the spot."""
        cls = type(obj)
        if cls in _INLINE:
            if not leaves.is_text(obj) or obj is self._inline:
                return None
        elif obj is names.resolve or (cls is float and obj == obj):
            return None
        elif cls is tuple and id(obj) not in self._deep_tuples:
            # A long tuple of plain values is pickled at once, without a call for each item.
            is_run = len(obj) > 8 and leaves.are_plain(obj) and not leaves.has_text(obj)
            return self._value(pickle.dumps(obj, 5)) if is_run else None
        number = self.number(obj)
        if number is None:
            queue: Any = self._waiting
            if cls in _INLINE:
                queue = self.parcel.texts.numbers
            elif leaves.is_leaf(obj) and obj is not self._table.namespace:
                queue = self.parcel.leaves.numbers
            elif is_inline(obj):
                return None
            elif marker := self._marker(obj):
                return marker
            if len(self.new) >= self._limit:
                raise _TooManyObjects
            number = self._numbers[id(obj)] = len(self._table.objects) + len(self.new)
            self.new.append(obj)
            queue.append(number)
        self._refs.append(number)
        return number

    def _value(self, pickled: bytes) -> tuple[str, bytes]:
        self._inline = pickled
        return ("value", pickled)

    def _marker(self, obj: Any) -> tuple[Any, ...] | None:
        """Return the persistent id of an object that the unpacker treats specially, or None."""
        cls = type(obj)
        if obj is code.NotebookNamespace or obj is self._table.namespace:
            return ("notebook",)
        if cls is Address:
            return ("address", obj.value)
        if cls is ArraySpan:
            return ("memory", self._memory(obj))
        if cls is pickle.PickleBuffer:
            self.parcel.buffers.append(Memory.of(obj.raw()))
            return ("buffer", len(self.parcel.buffers) - 1)
        if cls is ByValue:
            stream, self._in_frames = io.BytesIO(), set()
            reference = self._reference_in_pieces if obj.in_pieces else self._reference_in_bulk
            _Pickler(stream, reference, memoise=True).dump(obj.value)
            return self._value(stream.getvalue())
        if cls is InKernel:
            if not self._recipes.in_kernel:
                raise CannotCross("it is an iterator that is in use, and cannot be copied")
            self._table.kernel_functions.append(obj.function)
            return ("kernel function", len(self._table.kernel_functions) - 1)
        if callable(obj):
            for position, function in enumerate(self._table.kernel_functions):
                if obj is function:
                    return ("kernel function", position)
        return None

    def _reference_in_pieces(self, obj: Any) -> Any:
        """Do as `_reference_in_bulk`, but send a frame's large arrays as pieces."""
        if type(obj) in _INLINE or not pieces.is_piece(obj):
            return self._reference_in_bulk(obj)
        if self._is_fingerprint:
            return ("digest", pieces.digest(obj))
        arrived = self._table.arrived_pieces
        if arrived and (position := arrived.get(pieces.digest(obj))) is not None:
            return ("own piece", position)
        self._table.sent_pieces.append(obj)
        self.parcel.pieces.append(pieces.Piece.of(obj))
        return ("piece", len(self.parcel.pieces) - 1)

    def _reference_in_bulk(self, obj: Any) -> Any:
        """Return the persistent id for an object inside a value that crosses as a copy.

        Only code, the user's objects and changeable objects in a frame's cells keep their identity.
        """
        cls = type(obj)
        if cls in _INLINE or cls is tuple or (cls is float and obj is not np.nan):
            return None
        if cls is np.ndarray and obj.dtype == object:  # It may be a frame's column.
            kinds = set(filter(_has_identity, set(map(type, obj.flat))))
            self._in_frames.update(id(x) for x in (obj.flat if kinds else ()) if type(x) in kinds)
        is_code = issubclass(cls, type | types.FunctionType)
        is_own = is_code or is_users(cls.__module__) or id(obj) in self._in_frames
        return self._reference(obj) if is_own or cls in (float, pickle.PickleBuffer) else None

    def _memory(self, view: ArraySpan) -> int:
        key = id(view.root)
        if key in self._table.memory_numbers:
            return self._table.memory_numbers[key]
        if key not in self._memory_numbers:
            self._memory_numbers[key] = len(self._table.memories) + len(self._memory_numbers)
            self.parcel.memories[self._memory_numbers[key]] = Memory(view.root)
        self.parcel.memories[self._memory_numbers[key]].include(view.span)
        return self._memory_numbers[key]


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, reference: Any, memoise: bool = False) -> None:
        self.persistent_id = reference  # type: ignore[method-assign]
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        # Without a memo, equal contents give equal bytes. Cycles all run through references.
        self.fast = not memoise


def is_inline(obj: Any) -> bool:
    """Return whether the object crosses as a mere value, with no number.

    NaN does get a number, because only its identity can match it.
    """
    cls = type(obj)
    if cls is float or issubclass(cls, np.floating):
        return bool(obj == obj)
    return cls in _INLINE or issubclass(cls, np.generic | np.dtype)


def _has_identity(cls: type) -> bool:
    """Return whether objects of this class must keep their identity inside a frame.

    Dates, decimals and the like need not, and a column may hold millions of them.
    """
    is_framework = cls.__module__.partition(".")[0] in frameworks.PACKAGES
    return is_framework or cls.__hash__ in (None, object.__hash__)


def _deep_tuples(value: Any) -> Iterator[int]:
    """Yield the ids of the tuples that must get numbers, to keep the nesting shallow."""
    waiting = [(value, 1)]
    while waiting:
        obj, depth = waiting.pop()
        if type(obj) is EntryChanges:
            waiting += [(obj.written, depth), (obj.removed, depth)]
        elif type(obj) in (tuple, Entries):
            waiting += [(each, depth + 1) for each in obj]
            if depth % _DEEPEST_TUPLE == 0:
                yield id(obj)


def _plainly(error: Exception) -> str:
    """Describe an error from pickling in one short line."""
    text = str(error).strip().splitlines()[:1]
    if isinstance(error, TypeError) and "pickle" in str(error):
        return "it holds state outside Python"
    return redact(": ".join([type(error).__name__, *text]))[:300]
