"""Sends what the cell reaches from the kernel, and applies the child's reply there."""

from __future__ import annotations

import ast
import sys
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.raw_memory import uncollected
from rnn_profiler_magic.crossing import reach, settings
from rnn_profiler_magic.crossing.gathering import Gathering
from rnn_profiler_magic.crossing.libraries import assignments, carrying, patches, tested
from rnn_profiler_magic.crossing.libraries.sites import package_of
from rnn_profiler_magic.crossing.needs import Needs
from rnn_profiler_magic.crossing.packing import Packer
from rnn_profiler_magic.crossing.parcel import ObjectTable, Parcel
from rnn_profiler_magic.crossing.paths import Paths
from rnn_profiler_magic.crossing.rules.finder import RecipeFinder
from rnn_profiler_magic.crossing.settings import Surroundings
from rnn_profiler_magic.crossing.shipment import Reply, Shipment, sources_of
from rnn_profiler_magic.crossing.tools import all_tools
from rnn_profiler_magic.crossing.unpacking import Unpacker
from rnn_profiler_magic.seam import frameworks

# These words are in the messages of errors that a single process would not have raised.
# The text is matched and not the type, because frameworks raise errors again as their own types.
_SIGNS_OF_THE_BOUNDARY = ("could not cross", "can't pickle", "cannot pickle", "in the kernel")


@dataclass(frozen=True, kw_only=True)
class Sent:
    """What was found while a shipment was packed. The mappings are keyed by object number."""

    certain: Needs  # The cell reads these if each of its lines runs.
    possible: Needs  # This adds what it may look up as it runs, as through `globals()`.
    untested: Mapping[int, str]
    failures: Mapping[int, str]
    differing: Mapping[int, str]
    doubts: Mapping[int, str]
    left_out: Mapping[int, tuple[str, ...]]


class KernelEnd:
    def __init__(
        self, namespace: dict[str, Any], hidden: Iterable[str] = (), can_serve: bool = True
    ) -> None:
        self.table = ObjectTable(namespace)
        self.notes: list[str] = []
        self._can_serve = can_serve  # If true, the child may call objects that stay here.
        self._hidden = hidden
        self._edges: dict[int, Sequence[int]] = {}
        self._values: dict[str, Any] = {}  # The variables and modules that were sent.
        self._unsent: set[str] = set()

    @uncollected()
    def uses_a_framework(self, cell: ast.Module) -> bool:
        """Return whether the cell reaches a framework.

        Unlike `send`, this copies no tensor from a GPU.
        """
        namespace = self.table.namespace
        recipes = RecipeFinder(namespace, in_kernel=True, stops_at=frameworks.PACKAGES)
        packer = Packer(ObjectTable(namespace), recipes)
        gathered = Gathering(namespace, reach.of_cell(cell), self._hidden)
        gathered.pack_into(packer, {})
        packer.release()
        reached = {*map(package_of, gathered.found.imports), *packer.untested.values()}
        return not reached.isdisjoint(frameworks.PACKAGES)

    @uncollected()
    def send(
        self, cell: ast.Module, filename: str, extra: Any = None, only_tested: bool = False
    ) -> tuple[Sent, Shipment]:
        """Pack what the cell reaches. With `only_tested`, other libraries' objects stay behind."""
        namespace, own = self.table.namespace, reach.of_cell(cell)
        recipes = RecipeFinder(namespace, in_kernel=self._can_serve, only_tested=only_tested)
        packer = Packer(self.table, recipes)
        # Only a replay cannot be served, and a replay must not write to the user's trackers.
        chosen = (x for x in settings.current() if self._can_serve or x not in all_tools.SETTINGS)
        states = tuple((setting.name, setting.read()) for setting in chosen)
        sites, foreign = patches.find()
        sites |= assignments.sites(namespace)
        if only_tested:  # A cell that reaches an untested library does not cross anyway.
            sites = {x for x in sites if not tested.untested(x.module, allows_parts=True)}
            foreign = {k: v for k, v in foreign.items() if not tested.untested(k.module)}
        carried = carrying.read(sites)
        surrounding = {f"{name} settings": state for name, state in states}
        surrounding |= {".".join((module, *path)): value for module, path, value in carried}
        roots: dict[str, Sequence[int]] = {k: packer.add(v).refs for k, v in surrounding.items()}
        packer.add(extra)
        gathered = Gathering(namespace, reach.of_cell(cell), self._hidden)
        gathered.pack_into(packer, foreign)
        parcel = packer.finish((states, carried, (*gathered.modules.values(),), extra))
        parcel.sources = sources_of(packer.new, filename)
        packer.release()
        self._edges, self._values = parcel.edges(), gathered.modules | gathered.variables
        self._unsent = namespace.keys() - gathered.variables.keys()

        def needs(names: Iterable[str]) -> Needs:
            values = ChainMap(self._values, surrounding)  # `close` could not empty a copy.
            return Needs(self.table, self._edges, roots | gathered.roots, values, own, names)

        certain = needs(own.names)
        guessed = gathered.variables.keys() if certain.code.everything else certain.code.maybe
        possible = needs({*own.names, *guessed, *surrounding})
        all_tools.before_sending(gathered.found)
        return Sent(
            certain=certain,
            possible=possible,
            untested=packer.untested,
            failures=packer.failures,
            differing=packer.differing,
            doubts=packer.doubts,
            left_out=packer.left_out,
        ), Shipment(Surroundings.read(), parcel, foreign)

    @uncollected()
    def apply(self, reply: Reply) -> Any:
        """Apply the cell's changes to the notebook, and return the cell's outcome."""
        self.notes += reply.surroundings.write(reply.before)  # The imports below may need it.
        unpacker = Unpacker(self.table, reply.parcel)
        bound, deleted, states, carried, _, outcome = unpacker.load()
        unpacker.patch()
        for name in deleted:
            self.table.namespace.pop(name, None)
        self.notes += [*reply.notes, *settings.write(dict(states)), *carrying.write(carried)]
        if unpacker.failures:
            with faults.contained("Some objects did not come back", self.notes.append):
                self._name_losses(unpacker.failures, reply.parcel, bound)
        return outcome

    def suspicion(self, error: BaseException | None) -> str | None:
        """Return a note if the cell's error may be caused by running it in another process."""
        name, cause = getattr(error, "name", None), ""
        if isinstance(error, NameError) and name in self._unsent:
            cause = f" The notebook has `{name}`, but it was not sent: the code does not name it."
        elif isinstance(error, ImportError) and name in sys.modules:
            cause = f" The kernel has `{name}` in memory, but it cannot be imported afresh."
        elif not any(sign in str(error).lower() for sign in _SIGNS_OF_THE_BOUNDARY):
            return None
        return (
            f"This error may be caused by running the cell in a separate process.{cause} "
            "Add --in-process to run it in the kernel."
        )

    def close(self) -> None:
        """Let go of the notebook's objects, so that deleting one frees its memory at once."""
        for held in (*vars(self.table).values(), self._values, self._edges):
            if held is not self.table.namespace:
                held.clear()

    def _name_losses(self, failures: dict[int, str], reply: Parcel, bound: Iterable[str]) -> None:
        """Add a note for each object that could not be rebuilt here, with its variable's name."""
        numbers, namespace, new = self.table.numbers, self.table.namespace, reply.edges()
        values = self._values | {name: namespace[name] for name in bound}
        roots = {name: [numbers[id(v)]] for name, v in values.items() if id(v) in numbers}
        paths = Paths(
            roots, lambda n: (*new.get(n, ()), *self._edges.get(n, ())), self.table.objects
        )
        for number, reason in failures.items():
            where = paths.to(number, values) if number in paths else "An object"
            self.notes.append(f"{where} did not come back: {reason}.")
