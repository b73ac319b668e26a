"""Fills the child's namespace from a shipment, and replies with what the cell has changed."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.entries import ABSENT
from rnn_profiler_magic.common.ownership import is_users
from rnn_profiler_magic.common.raw_memory import uncollected
from rnn_profiler_magic.crossing import reach, settings
from rnn_profiler_magic.crossing.changes import Baseline, Changes
from rnn_profiler_magic.crossing.libraries import assignments, carrying, patches
from rnn_profiler_magic.crossing.libraries.sites import Site, package_of
from rnn_profiler_magic.crossing.packing import Packer
from rnn_profiler_magic.crossing.parcel import ObjectTable
from rnn_profiler_magic.crossing.paths import Paths, kind_of
from rnn_profiler_magic.crossing.rules.finder import RecipeFinder
from rnn_profiler_magic.crossing.settings import Surroundings
from rnn_profiler_magic.crossing.shipment import SHELLS_OWN, Arrival, Reply, Shipment, sources_of
from rnn_profiler_magic.crossing.tools import all_tools
from rnn_profiler_magic.crossing.unpacking import Unpacker
from rnn_profiler_magic.seam import framework_objects, frameworks

_NEVER_RETURNED = SHELLS_OWN | {"__warningregistry__", "__doc__"}


class ChildEnd:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.table = ObjectTable(namespace)

    @uncollected()
    def receive(
        self, shipment: Shipment, kernel_function: Callable[[int], Any]
    ) -> tuple[Arrival, Any]:
        """Fill the namespace. Return what failed to arrive, and the shipment's extra value."""
        parcel = shipment.parcel
        unpacker = Unpacker(self.table, parcel, kernel_function)
        states, carried, _, extra = unpacker.load()
        self._edges = parcel.edges()
        problems = [*settings.write(dict(states)), *carrying.write(carried)]
        self._surroundings = Surroundings.read()
        self._before = dict(self.table.namespace)
        self._baseline = Baseline(self.table, parcel)
        self._sites = {Site(module, path) for module, path, _ in carried}
        self._prints = {
            name: self._baseline.fingerprint(state)
            for name, state in (*_states(), *((each[:2], each) for each in carried))
        }
        return Arrival(unpacker.failures, patches.missing_here(shipment.foreign), problems), extra

    @uncollected()
    def reply(self, outcome: Any, cell: ast.Module) -> Reply:
        namespace, found = self.table.namespace, reach.of_cell(cell)
        all_tools.flush()
        sites = self._sites | assignments.sites(namespace)
        if carrying.may_patch(found):
            sites |= patches.find().carried
        packer, contents, notes = self._pack(found, sites)
        parcel = packer.finish((*contents, outcome))
        parcel.sources = sources_of(packer.new)
        notes += framework_objects.parting_notes()
        return Reply(Surroundings.read(), parcel, before=self._surroundings, notes=notes)

    @property
    def has_patches(self) -> bool:
        """Whether the notebook has changed a framework's own code or variables."""
        return any(package_of(site.module) in frameworks.PACKAGES for site in self._sites)

    def _pack(self, cell: reach.Reach, sites: set[Site]) -> tuple[Packer, Any, list[str]]:
        namespace, changes = self.table.namespace, self._baseline.changes()
        replaced = {id(self.table.objects[number]) for number in changes.replaced}
        bound = {
            name: value
            for name, value in namespace.items()
            if name not in _NEVER_RETURNED
            and (self._before.get(name, ABSENT) is not value or id(value) in replaced)
        }
        # `import a.b` binds only `a`, so the kernel has to be told of `a.b`.
        modules = tuple(sys.modules[name] for name in sorted(cell.imports & sys.modules.keys()))
        contents = (
            tuple(bound),
            tuple(self._before.keys() - namespace.keys()),
            tuple(each for each in _states() if self._is_new(each[0], each[1])),
            tuple(each for each in carrying.read(sites) if self._is_new(each[:2], each)),
            modules,
        )
        packer, paths = self._packed(changes, bound)
        notes = [
            *(
                _lost(paths.to(n, namespace).naming(paths.objects[n]), reason)
                for n, reason in {**changes.unreadable, **packer.failures}.items()
                if n in paths
            ),
            *(
                f"{paths.to(n, namespace)} {how}."
                for n, how in packer.differing.items()
                if n in paths
            ),
            *_replaced_notes(bound, self._before),
        ]
        self._close_what_stays(packer, paths)
        return packer, contents, notes

    def _is_new(self, name: Any, state: Any) -> bool:
        """Return whether this setting or library value has changed since it arrived."""
        return self._baseline.fingerprint(state) != self._prints.get(name)

    def _packed(self, changes: Changes, bound: dict[str, Any]) -> tuple[Packer, Paths]:
        namespace, numbers = self.table.namespace, self.table.numbers
        packer = Packer(self.table, RecipeFinder(namespace, in_kernel=False))
        for number in changes.objects:
            packer.add_changed(number, functools.partial(self._baseline.as_change, number))
        packer.parcel.memories.update((n, self.table.memories[n]) for n in changes.memories)
        roots: dict[str, Sequence[int]]
        roots = {name: (numbers[id(v)],) for name, v in namespace.items() if id(v) in numbers}
        roots |= {name: packer.add_variable(name, value) for name, value in bound.items()}
        is_needed = packer.failures or packer.differing or changes.unreadable
        edges = packer.parcel.edges() if is_needed else {}
        return packer, Paths(
            roots if is_needed else {},
            lambda number: (*edges.get(number, ()), *self._edges.get(number, ())),
            [*self.table.objects, *packer.new],
        )

    def _close_what_stays(self, packer: Packer, paths: Paths) -> None:
        """Close the cell's new objects that cannot go back, and send stand-ins for them.

        The child ends abruptly, so an archive or a writer would otherwise be left corrupt.
        """
        for failed in [number for number in packer.failures if number in paths]:
            new = (n for n in paths.holders(failed) if n >= len(self.table.objects))
            if (
                number := next((n for n in new if _is_closable(paths.objects[n])), None)
            ) is not None:
                packer.leave_behind(number, packer.failures[failed])
                for method in ("flush", "close"):
                    with faults.expected():
                        getattr(paths.objects[number], method)()


def _lost(name: str, reason: str) -> str:
    return f"{name[0].upper()}{name[1:]} could not come back: {reason}."


def _is_closable(obj: Any) -> bool:
    """Return whether the object has a library's `close`. The user's own could do anything."""
    return hasattr(type(obj), "close") and not is_users(type(obj).__module__)


def _states() -> list[tuple[str, Any]]:
    return [(setting.name, setting.read()) for setting in settings.current()]


def _replaced_notes(bound: dict[str, Any], before: dict[str, Any]) -> list[str]:
    return [
        f"`{name}` ({kind_of(value)}) cannot be changed in place, so it came back as a new "
        "object. References to it that the cell did not use still hold the old one."
        for name, value in bound.items()
        if before.get(name, ABSENT) is value
    ]
