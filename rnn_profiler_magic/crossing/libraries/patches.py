"""Finds patches, which are functions in a library that were written outside it.

The user's own patches are carried to the other process. A function from another library may be a
mere import, or a patch that only works with state of its own. So it is not carried, and is only
compared with what the other process has in that place.
"""

from __future__ import annotations

import functools
import sys
import types
from typing import Any, NamedTuple

from rnn_profiler_magic.common.ownership import is_users
from rnn_profiler_magic.crossing.libraries.sites import PROCESS_OWN, Site, package_of

_USERS = "__main__"
_SELF_CONTAINED = {_USERS, "tqdm"}  # `tqdm.pandas()` adds closures that need nothing else.
_NEVER_A_PATCH = (
    PROCESS_OWN | sys.stdlib_module_names - {_USERS} | {"", "wandb", "six", "typing_extensions"}
)
_WRAPPERS = {staticmethod: "__func__", classmethod: "__func__", property: "fget"}
_WRAPPERS |= {functools.partial: "func", functools.partialmethod: "func"}
_ACCESSORS = ("Accessor", "CachedAccessor")  # Libraries add `frame.name` to pandas with these.


class Foreign(NamedTuple):
    carried: set[Site]
    others: dict[Site, str]  # The module that each one comes from.


class _Scanned(NamedTuple):
    mark: int
    foreign: dict[str, str]  # By name, the module that each foreign function comes from.
    classes: list[str]


# A framework has 30,000 modules and classes, so only those that have changed are read again.
_scanned: dict[tuple[str, str], _Scanned] = {}


def find() -> Foreign:
    """Scan the imported libraries and their classes for patches."""
    found = Foreign(set(), {})

    def visit(module: str, path: str, scope: Any) -> list[str]:
        mark, earlier = hash(tuple(map(id, list(scope.values())))), _scanned.get((module, path))
        if earlier is None or earlier.mark != mark:
            earlier = _scanned[module, path] = _scan(module, scope.copy(), mark)
        for name, home in earlier.foreign.items():
            site = Site(module, (path, name) if path else (name,))
            if _origin(home) in _SELF_CONTAINED:
                found.carried.add(site)
            else:
                found.others[site] = home
        return earlier.classes

    for name, module in list(sys.modules.items()):
        if type(module) is types.ModuleType and package_of(name) not in PROCESS_OWN:
            scope = vars(module)
            if scope.get("__name__") == name and not is_users(name):
                for key in visit(name, "", scope):
                    visit(name, key, vars(scope[key]))
    return found


def missing_here(others: dict[Site, str]) -> dict[Site, str]:
    """Return the other process's patches that are missing from the libraries imported here."""
    return {
        site: source
        for site, source in others.items()
        if site.module in sys.modules and _origin(_home(site.read())) != package_of(source)
    }


def _scan(module: str, scope: dict[str, Any], mark: int) -> _Scanned:
    found, package = _Scanned(mark, {}, []), package_of(module)
    for name, value in scope.items():
        cls = type(value)
        if cls is types.FunctionType or cls in _WRAPPERS or cls.__name__ in _ACCESSORS:
            home = _home(value)
            is_foreign = package_of(home) != package and _origin(home) not in _NEVER_A_PATCH
            if is_foreign and name != "_":  # `builtins._` is whatever was shown last.
                found.foreign[name] = home
        elif issubclass(cls, type) and value.__module__ == module:
            found.classes.append(name)
    return found


def _home(value: Any) -> str:
    """Name the module in which a function, or the function inside a wrapper, was written."""
    if type(value).__name__ in _ACCESSORS:
        return str(getattr(getattr(value, "_accessor", None), "__module__", ""))
    while type(value) in _WRAPPERS:
        value = getattr(value, _WRAPPERS[type(value)])
    return str(value.__globals__.get("__name__", "")) if type(value) is types.FunctionType else ""


def _origin(module: str) -> str:
    return _USERS if is_users(module) else package_of(module)
