"""Reads every object that a loop uses into a table of plain data, with a numbered entry each.

An object that was there when the loop began keeps its number. Comparing two tables thus shows
what the loop has changed, and only that is copied.
"""

from __future__ import annotations

import heapq
import math
import operator
import re
import types
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rnn_profiler_magic.common import digests
from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.common.saved_kind import Dump, Kind
from rnn_profiler_magic.crossing import reach
from rnn_profiler_magic.snapshots.loops import kinds, values

ROOT = 0  # the entry whose parts are the notebook's variables
BULK = "Bulk"  # the kind of a long list or dict of data, whose members are not read
_MANY_MEMBERS, _SAMPLED_MEMBERS, _MOST_ENTRIES = 1000, 32, 50_000


@dataclass(slots=True)
class Entry:
    kind: str
    path: str  # the expression by which the user knows the object
    cls: str = ""
    parts: list[list[Any]] = field(default_factory=list)  # pairs of a name and a value
    form: str = ""
    digest: str | None = None
    is_weight: bool = False
    dump: Dump | None = None
    view_of: int | None = None
    why_not_made: str | None = None

    def parts_by_name(self) -> dict[str, Any]:
        """Return the parts as a dict. All of their names must be strings."""
        return {pair[0]: pair[1] for pair in self.parts}


StateTable = dict[int, Entry]


def all_of(names: Iterable[str]) -> list[reach.Stage]:
    return [reach.Stage(frozenset(names), frozenset())]


class State:
    """The state at one moment. It keeps the objects alive, so that their ids stay theirs."""

    def __init__(
        self,
        namespace: Mapping[str, Any],
        stages: Iterable[reach.Stage],
        start: State | None = None,
    ) -> None:
        """`start` is the state at the loop's start. It is None when that state itself is read."""
        self.kinds, self._namespace, self._start = kinds.available(), namespace, start
        self.table: StateTable = {ROOT: Entry("Instance", "")}
        self.objects: dict[int, Any] = {}
        # each object's number, by its id
        self.numbers: dict[int, int] = dict(start.numbers) if start else {}
        self.members: dict[int, list[Any]] = {}  # the members of each BULK entry
        self.names: set[str] = set()
        self._earlier: StateTable = {}
        self._next = max(start.table) + 1 if start else ROOT + 1
        self._waiting: list[tuple[bool, int, str]] = []  # a heap
        self._is_in_model = False
        self._kinds_by_class: dict[type, Kind | None] = {}
        self._stages, self._bound = stages, frozenset[str]()

    def numbered_as(self, earlier: StateTable, objects: Mapping[int, Any]) -> State:
        """Give these objects the numbers that they had in an earlier run. Call it before `read`."""
        self.numbers.update((id(obj), number) for number, obj in objects.items())
        self._next = max(self._next, max(earlier) + 1)
        self._earlier = earlier
        return self

    def read(self) -> State:
        done: set[str] = set()
        for stage in self._stages:
            self._bound = stage.bound
            self._add_variables(stage.names)
            while self._waiting or self.names - done:
                for name in sorted((self.names - done) & self._namespace.keys()):
                    self.table[ROOT].parts.append(
                        [name, self._encoded(self._namespace[name], name)]
                    )
                done |= self.names
                while self._waiting:
                    is_outside, number, path = heapq.heappop(self._waiting)
                    self._is_in_model = not is_outside
                    self._read_entry(number, path)
                self._is_in_model = False
        return self

    def reordered(self) -> StateTable:
        """Return the entries of the long lists that have been shuffled, with their new digests."""
        lists = {n: x for n, x in self.table.items() if x.kind == BULK and x.dump}
        return {n: replace(x, digest=_sample_of([], self.objects[n])) for n, x in lists.items()}

    def take_as_shuffled(self, reordered: StateTable, start: StateTable) -> None:
        """Note the first order of each list that is still as an interrupted run shuffled it."""
        for number, left in reordered.items():
            if left.dump and number in self.members and self.table[number].digest == left.digest:
                members = self.members[number]
                self.members[number] = [members[n] for n in np.argsort(left.dump.arrays[0])]
                self.table[number].digest = start[number].digest

    def forget_all_but(self, numbers: Collection[int], variables: Collection[str]) -> None:
        """Forget the other objects, so that they count as made by the loop.

        An interrupted run may have left such objects in the notebook.
        """
        for number, entry in list(self.table.items()):
            if (
                number != ROOT
                and number not in numbers
                and re.split(r"\W", entry.path)[0] not in variables
            ):
                del self.table[number], self.numbers[id(self.objects.pop(number))]
                self.members.pop(number, None)

    def steps(self) -> int:
        found = (self.kinds[x.kind].steps(self.objects[n]) for n, x in self._with_a_kind())
        return max(found, default=0)

    def is_under_way(self) -> bool:
        return any(self.kinds[x.kind].is_under_way(self.objects[n]) for n, x in self._with_a_kind())

    def parameter_count(self) -> int:
        weights = (self.objects[n] for n, x in self._with_a_kind() if x.is_weight and x.form)
        return sum(math.prod(getattr(each, "shape", ())) for each in weights)

    def weights_digest(self) -> str | None:
        weights = [(n, x) for n, x in self._with_a_kind() if x.is_weight and x.form]
        found = {x.digest or self.kinds[x.kind].digest(self.objects[n]) or "" for n, x in weights}
        return digests.of_text(" ".join(sorted(found))) if found else None

    def _with_a_kind(self) -> list[tuple[int, Entry]]:
        return [(n, x) for n, x in self.table.items() if n != ROOT and x.kind != BULK]

    def _add_variables(self, names: Iterable[str]) -> None:
        self.names.update(x for x in names if not x.startswith("__") and x not in self._bound)

    def _encoded(self, value: Any, path: str) -> Any:
        return values.encoded(value, lambda obj: self._reference(obj, path))

    def _reference(self, obj: Any, path: str) -> Any:
        if self._kind_of(obj) is None:
            if kinds.hides_its_state(obj):
                name = type(obj).__name__
                raise Unsupported(f"it uses `{path}` ({name}), whose state cannot be read")
            return {"other": type(obj).__name__}
        if id(obj) not in self.numbers:
            self.numbers[id(obj)], self._next = self._next, self._next + 1
        if (number := self.numbers[id(obj)]) not in self.objects:
            if len(self.objects) > _MOST_ENTRIES:
                raise Unsupported(f"it keeps over {_MOST_ENTRIES:,} objects, as in `{path}`")
            self.objects[number] = obj
            # A model is read first, so that a weight is known by its name there.
            is_in_model = self._is_in_model or hasattr(type(obj), "add_module")
            heapq.heappush(self._waiting, (not is_in_model, number, path))
        return {"at": number}

    def _kind_of(self, obj: Any) -> Kind | None:
        cls = type(obj)
        if cls not in self._kinds_by_class or callable(obj) or cls is types.ModuleType:
            self._kinds_by_class[cls] = next((x for x in self.kinds.values() if x.holds(obj)), None)
        return self._kinds_by_class[cls]

    def _read_entry(self, number: int, path: str) -> None:
        obj = self.objects[number]
        kind = self._kind_of(obj)
        assert kind is not None
        if isinstance(kind, kinds.Items | kinds.Mapping) and (bulk := self._bulk(number, path)):
            self.table[number] = bulk
            return
        if type(obj) is types.FunctionType and obj.__globals__ is self._namespace:
            code = reach.of_code(obj.__code__)
            self._add_variables(code.names | code.maybe | code.binds)
        entry = self.table[number] = Entry(type(kind).__name__, path, values.name_of(type(obj)))
        for name, part in kind.parts(obj):
            inner = _path_to(path, name)
            entry.parts.append([self._encoded(name, path), self._encoded(part, inner)])
        entry.form = kind.form(obj)
        entry.is_weight = kind.is_weight(obj) or "._buffers[" in path
        is_new = self._start is not None and number not in self._start.table
        if self._start is None or not (entry.is_weight or is_new):
            entry.digest = kind.digest(obj)

    def _bulk(self, number: int, path: str) -> Entry | None:
        """Return the entry of a long container of data, or None if its members must be read.

        It must have been long at the loop's start, and at most been shuffled since.
        """
        obj, start = self.objects[number], self._start
        if start is not None:
            is_bulk = number in start.members
        elif number in self._earlier:
            is_bulk = self._earlier[number].kind == BULK
        else:
            is_bulk = len(obj) > _MANY_MEMBERS
        if not is_bulk:
            return None
        members = [*obj, *obj.values()] if isinstance(obj, dict) else list(obj)
        if start is None:
            self.members[number] = members
            return Entry(BULK, path, digest=_sample_of(obj, members))
        before, entry = start.members[number], Entry(BULK, path, digest=start.table[number].digest)
        if len(members) != len(before) or _sample_of(obj, before) != entry.digest:
            return None
        if not all(map(operator.is_, members, before)):
            positions = {id(each): position for position, each in enumerate(before)}
            order = np.array([positions.get(id(each), -1) for each in members])
            if not isinstance(obj, list) or order.min() < 0:
                return None
            entry.dump = Dump(None, (order,))
        return entry

    def copy_contents(self) -> None:
        """Copy the weights, and whatever the loop has changed or made. Call it after `read`."""
        start, entries = self._start, self._with_a_kind()
        assert start is not None
        weights = {self.kinds[x.kind].memory(self.objects[n]): n for n, x in entries if x.is_weight}
        weights.pop(None, None)
        for number, entry in entries:
            kind, obj = self.kinds[entry.kind], self.objects[number]
            is_new = number not in start.table
            if is_new and not entry.is_weight and kind.memory(obj) in weights:
                entry.view_of = weights[kind.memory(obj)]  # as in a `state_dict()` that is kept
            elif is_new or entry.digest is None or entry.digest != start.table[number].digest:
                try:
                    entry.dump = kind.dump(obj, is_new)
                except Unsupported as error:
                    raise Unsupported(f"`{entry.path}` cannot be saved: {error}") from None
            if is_new:
                entry.why_not_made = kind.why_not_made(obj)


def _path_to(path: str, name: Any) -> str:
    if type(name) is tuple:  # a key of a dict
        if path.endswith(("._modules", "._parameters")):
            return f"{path.rpartition('.')[0]}.{name[0]}"
        return f"{path}[{name[0]!r:.40}]" if type(name[0]) in kinds.ATOMS else f"{path}[…]"
    if type(name) is int or name.startswith("("):
        return path
    return f"{path}[…]" if name == "items" else f"{path}.{name}"


def _sample_of(obj: Any, members: list[Any]) -> str:
    """Return a digest of some members. A set's order varies by process, so only its size counts."""
    sample = [] if isinstance(obj, set) else members[:: 1 + len(members) // _SAMPLED_MEMBERS]
    described = (digests.of_item(each, with_arrays=True) for each in sample)
    return f"{len(members)} {digests.of_text(' '.join(described))}"
