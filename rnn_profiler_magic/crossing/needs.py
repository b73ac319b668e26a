"""Finds which of the packed objects a cell's code can really reach, and by which names."""

from __future__ import annotations

import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rnn_profiler_magic.common.ownership import is_users, is_users_code
from rnn_profiler_magic.crossing import reach
from rnn_profiler_magic.crossing.parcel import ObjectTable
from rnn_profiler_magic.crossing.paths import Paths, Place


class Needs:
    """The objects that a cell needs.

    A local module is sent with all its variables, but only those that the code names count here.
    Lists and dicts of plain values are left out: there may be millions, and all cross exactly.
    """

    def __init__(
        self,
        table: ObjectTable,
        edges: Mapping[int, Sequence[int]],
        roots: Mapping[str, Sequence[int]],
        values: Mapping[str, Any],
        code: reach.Reach,
        names: Iterable[str],
    ) -> None:
        """Follow the references from the variables in `names`.

        `roots` has the object numbers of each variable, module and setting, and `values` its value.
        """
        self.table, self._edges, self._values = table, edges, values
        self.names = set(names)
        self.code = reach.Reach()  # It covers the cell and the user's functions that it reaches.
        self.code.add(code)
        self.functions: list[types.FunctionType] = []
        self._modules: list[int] = []
        self._paths = Paths({}, self._visit, table.objects)
        progress = None
        while progress != (progress := (len(self.functions), len(self._modules))):
            names = sorted((self.names | self.code.imports) & roots.keys())
            self._paths.follow((name, self._nodes(roots[name])) for name in names)
            self._paths.follow([(number, self._named_in(number)) for number in self._modules])

    def __contains__(self, number: int) -> bool:
        return number in self._paths

    def objects(self, kind: Any = object) -> Iterator[Any]:
        found = map(self.table.objects.__getitem__, self._paths)
        return (each for each in found if issubclass(type(each), kind))

    def has(self, obj: Any) -> bool:
        """Return whether the object is needed. A leaf counts if it was packed."""
        number = self.table.numbers.get(id(obj))
        return number is not None and (number in self._paths or number not in self._edges)

    def place(self, obj: Any) -> Place:
        """Return where the object is, in terms of the user's variables."""
        number = self.table.numbers[id(obj)]
        if number in self._paths:
            return self._paths.to(number, self._values)
        names = (name for name, value in self._values.items() if value is obj)
        holders = (self.table.objects[x] for x in self._paths if number in self._edges[x])
        if name := next(names, None):
            return Place(name, obj, is_exact=True)
        holder = next(holders, None)
        return Place("the notebook", obj, False) if holder is None else self.place(holder)

    def variables(self) -> dict[str, Any]:
        namespace = self.table.namespace
        return {name: namespace[name] for name in sorted(self.names & namespace.keys())}

    def _visit(self, number: int) -> Iterable[int]:
        obj = self.table.objects[number]
        if type(obj) is types.ModuleType:
            if is_users(obj.__name__):
                self._modules.append(number)
            return ()
        if type(obj) is types.FunctionType and is_users_code(obj):
            self.functions.append(obj)
            own = reach.of_code(obj.__code__)
            if obj.__globals__ is self.table.namespace:
                self.names |= own.names
                self.code.add(own)
            else:
                self.code.add(reach.Reach(attributes=own.attributes, imports=own.imports))
        return self._nodes(self._edges.get(number, ()))

    def _nodes(self, numbers: Iterable[int]) -> Iterable[int]:
        return filter(self._edges.__contains__, numbers)

    def _named_in(self, module: int) -> Iterable[int]:
        """Return the numbers of the module's variables that the code names."""
        own = vars(self.table.objects[module])
        values = [own[name] for name in sorted(self.code.attributes & own.keys())]
        values += [item for value in values if type(value) is tuple for item in value]
        return self._nodes(x for x in map(self.table.numbers.get, map(id, values)) if x is not None)
