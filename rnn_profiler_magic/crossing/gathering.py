"""Packs all that a cell can reach: its variables, what their code names, and local modules."""

from __future__ import annotations

import importlib.util
import os
import sys
import types
from collections.abc import Iterable, Sequence
from typing import Any

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.ownership import is_users, is_users_file, users_modules
from rnn_profiler_magic.crossing import reach
from rnn_profiler_magic.crossing.libraries.sites import Site
from rnn_profiler_magic.crossing.packing import Packer
from rnn_profiler_magic.crossing.shipment import SHELLS_OWN

_UNPICKLERS = {"load", "loads", "read_pickle"}
_IMPORTERS = {"import_module", "__import__", "reload", "run_line_magic", "run_path"}


class Gathering:
    def __init__(self, namespace: dict[str, Any], cell: reach.Reach, hidden: Iterable[str]) -> None:
        self._namespace, self._hidden = namespace, set(hidden)
        self.found = cell
        self.variables: dict[str, Any] = {}
        # These are the object numbers of each variable and module.
        self.roots: dict[str, Sequence[int]] = {}
        self.modules: dict[str, types.ModuleType] = {}

    def pack_into(self, packer: Packer, foreign: dict[Site, str]) -> None:
        """Add variables and modules until the code among them reaches nothing new.

        `foreign` has the methods that one library has added to another's classes. Most libraries
        add them on being imported, so the child also imports each library whose method the code
        names.
        """
        namespace, scanned = self._namespace, 0
        while True:
            for obj in packer.new[scanned:]:
                if callable(obj) or issubclass(type(obj), types.ModuleType):
                    self._scan(obj)
            scanned = len(packer.new)
            wanted = self._wanted() & namespace.keys() - self.variables.keys() - SHELLS_OWN
            for name in sorted(wanted):
                self.variables[name] = namespace[name]
                self.roots[name] = packer.add_variable(name, namespace[name])
            named = (x for x in foreign if len(x.path) > 1 and x.path[-1] in self.found.attributes)
            reached = (
                _reached_modules(self.found) | {foreign[x] for x in named} & sys.modules.keys()
            )
            for name in sorted(reached - self.modules.keys()):
                self.modules[name] = sys.modules[name]
                self.roots[name] = (*self.roots.get(name, ()), *packer.add(sys.modules[name]).refs)
            if scanned == len(packer.new):
                return

    def _scan(self, obj: Any) -> None:
        # The cell may pickle it, and pickle looks up its name.
        if _is_named_in(self._namespace, obj):
            self.found.maybe.add(obj.__name__)
        if type(obj) is types.FunctionType:
            _add_function(self.found, obj, self._namespace)
        elif issubclass(type(obj), types.ModuleType):
            self.found.imports.add(vars(obj).get("__name__", ""))

    def _wanted(self) -> set[str]:
        namespace, found = self._namespace, self.found
        wanted = found.names | found.maybe
        if found.attributes & _UNPICKLERS:
            classes = (x for x in namespace.values() if issubclass(type(x), type))
            wanted |= {cls.__name__ for cls in classes if _is_named_in(namespace, cls)}
        if found.everything:
            wanted |= namespace.keys() - self._hidden
        return wanted


def _is_named_in(namespace: dict[str, Any], obj: Any) -> bool:
    is_code = issubclass(type(obj), type | types.FunctionType)
    return is_code and obj.__module__ == "__main__" and namespace.get(obj.__name__) is obj


def _add_function(found: reach.Reach, function: Any, namespace: dict[str, Any]) -> None:
    scope = function.__globals__
    if scope is namespace:
        found.add(reach.of_code(function.__code__))
    elif is_users(scope.get("__name__")):
        own = reach.of_code(function.__code__)
        found.imports |= own.imports
        found.attributes |= own.attributes


def _reached_modules(found: reach.Reach) -> set[str]:
    """Return the user's modules that the code imports, and loaded submodules that it names."""
    reached = {name for name in found.imports if name != "__main__" and is_users(name)}
    if found.attributes & _IMPORTERS or any(map(_is_new_local_module, found.imports)):
        reached.update(users_modules())  # There is no telling which of them it will import.
    packages = found.imports & sys.modules.keys()
    while packages:
        inner = {f"{package}.{name}" for package in packages for name in found.attributes}
        packages = {name for name in inner if sys.modules.get(name) is not None} - reached
        reached |= packages
    return reached


def _is_new_local_module(name: str) -> bool:
    package = name.partition(".")[0]
    if package in sys.modules:
        return name not in sys.modules and is_users(package)
    with faults.expected():  # The name may not be a module's.
        spec = importlib.util.find_spec(package) if package.isidentifier() else None
        places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
        return any(os.sep in place and is_users_file(place) for place in filter(None, places))
    return False
