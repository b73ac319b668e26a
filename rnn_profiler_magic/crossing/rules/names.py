"""Finds library objects, which each process already has and which cross by name."""

from __future__ import annotations

import dis
import functools
import importlib
import sys
import types
from typing import Any

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.ownership import is_users, is_users_code
from rnn_profiler_magic.common.recipe import Recipe

_STORE_GLOBAL = dis.opmap["STORE_GLOBAL"]
_STREAMS = ("stdout", "stderr", "stdin", "__stdout__", "__stderr__", "__stdin__")


def resolve(module: str, qualname: str = "") -> Any:
    found = sys.modules.get(module) or importlib.import_module(module)
    return functools.reduce(getattr, qualname.split(".") if qualname else (), found)


def is_kernels_stream(obj: Any) -> bool:
    return type(obj).__module__ == "ipykernel.iostream"


class LibraryNames:
    """Looks up library objects by identity.

    It caches each module's variables, so an instance must not be kept while other code runs.
    """

    def __init__(self) -> None:
        self._by_module: dict[str, dict[int, str]] = {}

    def recipe(self, obj: Any) -> Recipe | None:
        cls = type(obj)
        if issubclass(cls, types.ModuleType):
            name = vars(obj).get("__name__", "")
            return None if is_users(name) else Recipe(resolve, (name,))
        if is_users_code(obj):  # The user's code is sent even if it has taken a library's name.
            return None
        if found := self._own_name(obj) or self._as_global(obj, cls.__module__):
            return Recipe(resolve, found)
        for stream in _STREAMS:
            if obj is getattr(sys, stream):
                return Recipe(resolve, ("sys", stream))
        if cls is object:  # A sentinel only works if it is the library's own object.
            for module in list(sys.modules):
                if found := self._as_global(obj, module):
                    return Recipe(resolve, found)
        return None

    def _own_name(self, obj: Any) -> tuple[str, str] | None:
        if not callable(obj):
            return None
        try:
            # This avoids `__getattr__`, so that asking does not change lazy or mock objects.
            look = type.__getattribute__ if isinstance(obj, type) else object.__getattribute__
            module, qualname = look(obj, "__module__"), look(obj, "__qualname__")
        except (AttributeError, TypeError):
            return None
        if not isinstance(module, str) or module not in sys.modules or is_users(module):
            return None
        with faults.expected():  # A module's `__getattr__` may raise.
            found = None if "<" in qualname else resolve(module, qualname)
            # The user's patch arrives last, so until then the name leads to the original.
            if found is obj or is_users_code(found):
                return module, qualname
        return self._as_global(obj, module)

    def _as_global(self, obj: Any, module: str) -> tuple[str, str] | None:
        if module not in self._by_module:
            own = {} if is_users(module) else getattr(sys.modules.get(module), "__dict__", {})
            # `builtins._` is whatever was shown last.
            self._by_module[module] = {id(v): k for k, v in list(own.items()) if k != "_"}
        name = self._by_module[module].get(id(obj))
        return (module, name) if name and name not in _reassigned(module) else None


@functools.cache
def _reassigned(module: str) -> set[str]:
    """Return the globals that the module's own code assigns as it runs.

    Each process has its own value for those, so the name would lead to another object.
    """
    members = list(vars(sys.modules[module]).values())
    classes = [x for x in members if issubclass(type(x), type) and x.__module__ == module]
    members += [member for cls in classes for member in vars(cls).values()]
    return {
        instruction.argval
        for member in members
        if type(member) is types.FunctionType and _STORE_GLOBAL in member.__code__.co_code[::2]
        for instruction in dis.get_instructions(member)
        if instruction.opcode == _STORE_GLOBAL
    }
