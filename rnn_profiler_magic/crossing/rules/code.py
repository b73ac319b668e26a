"""Makes the recipes for the user's functions, classes and modules, which cannot be imported."""

from __future__ import annotations

import abc
import contextlib
import enum
import functools
import marshal
import sys
import types
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rnn_profiler_magic.common.entries import ABSENT, Contents, Entries
from rnn_profiler_magic.common.ownership import is_users_code
from rnn_profiler_magic.common.recipe import Recipe, Rule, attributes, set_attributes
from rnn_profiler_magic.crossing import reach
from rnn_profiler_magic.crossing.rules import names, objects


class NotebookNamespace:
    """Stands in a recipe for the notebook's namespace. Each process has its own."""


@dataclass(frozen=True, eq=False)
class Binding:
    """Assigns the value to the name in the notebook's namespace when it is unpacked."""

    name: str
    value: Any


_FUNCTION_FIELDS = (
    *("__name__", "__qualname__", "__module__", "__doc__"),
    *("__defaults__", "__kwdefaults__", "__annotations__"),
)
_NEEDED_TO_CREATE_CLASS = ("__module__", "__slots__", "__orig_bases__")
_MADE_WITH_CLASS = {"__dict__", "__weakref__", "_abc_impl", "__slotnames__", "__annotate_func__"}
_MADE_WITH_MODULE = {"__builtins__", "__warningregistry__", "__loader__"}


def rules(namespace: dict[str, Any]) -> list[tuple[type, Rule]]:
    return [
        (types.FunctionType, functools.partial(_function, namespace)),
        (Binding, lambda each: Recipe(_bind, (NotebookNamespace, each.name, each.value))),
        (types.CodeType, _code),
        (types.CellType, _cell),
        (types.MethodType, _method),
        (types.ModuleType, _module),
        (enum.EnumMeta, objects.by_cloudpickle),
        (type, _class),
    ]


def _bind(namespace: dict[str, Any], name: str, value: Any) -> None:
    namespace[name] = value


def _code(code: types.CodeType) -> Recipe:
    # marshal keeps co_filename, which tracebacks and AutoGraph need.
    return Recipe(marshal.loads, (marshal.dumps(code),))


def _function(namespace: dict[str, Any], function: types.FunctionType) -> Recipe:
    scope = function.__globals__
    module = sys.modules.get(scope.get("__name__", ""))
    home: Any
    if scope is namespace:
        home = NotebookNamespace
    elif getattr(module, "__dict__", None) is scope:
        home = module
    else:  # The function was made by `exec`, as a namedtuple's methods are.
        used = {"__name__", *reach.of_code(function.__code__).names}
        home = {name: scope[name] for name in sorted(used) if name in scope}
    fields = tuple(getattr(function, name) for name in _FUNCTION_FIELDS)
    state = (function.__code__, fields, attributes(function))
    args = (function.__code__, home, function.__closure__)
    return Recipe(_make_function, args, _fill_function, state)


def _make_function(code: types.CodeType, home: Any, closure: Any) -> types.FunctionType:
    scope = home if isinstance(home, dict) else vars(home)
    return types.FunctionType(code, scope, closure=closure)


def _fill_function(function: types.FunctionType, state: tuple[Any, ...]) -> None:
    function.__code__, fields, own = state
    for name, value in zip(_FUNCTION_FIELDS, fields, strict=True):
        setattr(function, name, value)
    set_attributes(function, own)


def _cell(cell: types.CellType) -> Recipe:
    return Recipe(_make_cell, (), _fill_cell, Entries.of(_contents_of(cell)))


def _contents_of(cell: types.CellType) -> dict[str, Any]:
    try:
        return {"cell_contents": cell.cell_contents}
    except ValueError:
        return {}


def _make_cell() -> types.CellType:
    return types.CellType()


def _fill_cell(cell: types.CellType, contents: Contents) -> None:
    _assign(cell, contents.changes_to(_contents_of(cell)))


def _assign(obj: Any, changes: Iterable[tuple[str, Any]]) -> None:
    """Set or delete attributes, bypassing any `__setattr__` in a metaclass of the user's."""
    kind: Any = next(each for each in type(obj).__mro__ if not is_users_code(each))
    for name, value in changes:
        if value is not ABSENT:
            kind.__setattr__(obj, name, value)
        else:
            with contextlib.suppress(AttributeError, TypeError):
                kind.__delattr__(obj, name)


def _method(method: types.MethodType) -> Recipe:
    if names.is_kernels_stream(method.__self__):  # The stream's twin is of another class.
        return Recipe(getattr, (method.__self__, method.__name__))
    # `getattr` would not do: Keras shadows `build` with a wrapper around this very method.
    return Recipe(_make_method, (method.__func__, method.__self__))


def _make_method(function: Any, owner: Any) -> types.MethodType:
    return types.MethodType(function, owner)


def _class(cls: type) -> Recipe:
    if not cls.__flags__ & (1 << 9):  # It is not a heap type, but built in like FunctionType.
        return objects.by_cloudpickle(cls)
    early = tuple((name, vars(cls)[name]) for name in _NEEDED_TO_CREATE_CLASS if name in vars(cls))
    args = (type(cls), cls.__name__, cls.__qualname__, cls.__bases__, early)
    # The bases are state too: Keras swaps them for a Model subclass made from inputs and outputs.
    return Recipe(_make_class, args, _fill_class, (cls.__bases__, Entries.of(_members(cls))))


def _members(cls: type) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(cls).items()
        if name not in _MADE_WITH_CLASS and not isinstance(value, types.MemberDescriptorType)
    }


def _make_class(meta: type, name: str, qualname: str, bases: Any, early: Any) -> type:
    """Create the class without running the user's hooks, which ran when it was defined.

    A library's hooks do run, since what they register belongs to each process.
    """
    maker: Any = next(each for each in meta.__mro__ if not is_users_code(each))
    body = maker.__prepare__(name, bases)
    body.update(early, __qualname__=qualname)
    with contextlib.ExitStack() as hooks:
        for base in filter(is_users_code, {x for each in bases for x in each.__mro__}):
            if hook := vars(base).get("__init_subclass__"):
                type.__delattr__(base, "__init_subclass__")
                hooks.callback(type.__setattr__, base, "__init_subclass__", hook)
        cls: type = maker.__new__(meta, name, bases, body)
    maker.__init__(cls, name, bases, body)
    return cls


def _fill_class(cls: type, state: tuple[Any, ...]) -> None:
    bases, members = state
    if cls.__bases__ != bases:
        cls.__bases__ = bases
    if type(members) is Entries:  # Creating the class may have added members.
        _assign(cls, [(name, ABSENT) for name in _members(cls).keys() - set(members.keys or ())])
    _assign(cls, members.changes_to(_members(cls)))
    abc.update_abstractmethods(cls)


def _module(module: types.ModuleType) -> Recipe:
    """Send a local module as it is now. Its file may have changed, and so may its variables."""
    if module.__name__ == "__main__":
        return Recipe(_main_module)
    members = Entries.of({k: v for k, v in vars(module).items() if k not in _MADE_WITH_MODULE})
    parent = sys.modules.get(module.__name__.rpartition(".")[0])
    return Recipe(_make_module, (module.__name__, parent), _fill_module, members)


def _main_module() -> types.ModuleType:
    return sys.modules["__main__"]


def _make_module(name: str, parent: types.ModuleType | None) -> types.ModuleType:
    module = sys.modules.setdefault(name, types.ModuleType(name))
    if parent is not None:
        vars(parent).setdefault(name.rpartition(".")[2], module)
    return module


def _fill_module(module: types.ModuleType, members: Contents) -> None:
    own = vars(module)
    changes = members.changes_to(own)
    # This process has imported the module too, so it keeps its own values.
    if type(members) is Entries and own.get("__spec__"):
        changes = [(name, value) for name, value in changes if name not in own]
    _assign(module, changes)
    module.__loader__ = getattr(module.__spec__, "loader", None)
