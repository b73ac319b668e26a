"""Makes the recipes for objects that no special rule covers."""

from __future__ import annotations

import contextlib
import io
import pickle
import types
from collections.abc import Callable
from typing import Any

import cloudpickle

from rnn_profiler_magic.common.entries import Contents, Entries, EntryChanges
from rnn_profiler_magic.common.ownership import is_users
from rnn_profiler_magic.common.recipe import (
    CannotCross,
    Recipe,
    attributes,
    members,
    set_attributes,
    structure,
)
from rnn_profiler_magic.crossing.libraries import tested

_PICKLING_HOOKS = (
    *("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__"),
    *("__getnewargs__", "__getnewargs_ex__"),
)


def recipe(obj: Any) -> Recipe:
    cls: Any = type(obj)
    if reducer := cloudpickle.Pickler.dispatch_table.get(cls):
        return _from_reduction(obj, reducer(obj))
    if all(getattr(cls, hook, None) is getattr(object, hook, None) for hook in _PICKLING_HOOKS):
        # The class's own `__getattribute__` may raise it.
        with contextlib.suppress(AttributeError):
            # It raises if the object has native state.
            cls.__reduce_ex__(obj, pickle.HIGHEST_PROTOCOL)
        return structure(obj)
    return _from_reduction(obj, cls.__reduce_ex__(obj, pickle.HIGHEST_PROTOCOL))


def has_untested_pickling(obj: Any) -> bool:
    """Return whether the object has pickling code from the user or from an untested library.

    Such code may leave things out. The answer is False if a library's class says how the object is
    to be created, as for an enum.
    """
    cls = type(obj)
    if not (is_users(cls.__module__) or tested.untested(tested.home_of(cls), allows_parts=True)):
        return False
    owners = {
        hook: base
        for base in reversed(cls.__mro__[:-1])
        for hook in vars(base).keys() & set(_PICKLING_HOOKS)
    }
    creators = [base for hook, base in owners.items() if "state" not in hook]
    if not owners or not all(is_users(base.__module__) for base in creators):
        return False
    return (
        next(base for base in cls.__mro__ if "__new__" in vars(base) and _is_native(base)) is object
    )


def _is_native(base: type) -> bool:
    return isinstance(vars(base)["__new__"], types.BuiltinFunctionType)


def whole(obj: Any, can_cross: Callable[[Any], bool]) -> Recipe:
    """Return a recipe that sends every attribute, even those that the object's pickling omits.

    The object's own pickling is used only to make up for attributes that cannot cross.
    """
    own = members(obj)
    stuck = tuple(name for name, value in own.items() if not can_cross(value))
    if not stuck:
        return structure(obj)
    try:
        reduced = _from_reduction(obj, obj.__reduce_ex__(pickle.HIGHEST_PROTOCOL))
    finally:  # A `__getstate__` may edit the object's own `__dict__`.
        set_attributes(obj, Entries.of(own))
    crossing = Entries.of({name: value for name, value in own.items() if name not in stuck})
    # The reduced state is nested so that it crosses whole, because the object's own pickling cannot
    # apply a difference.
    state = (crossing, stuck, reduced.fill, ((reduced.state,),))
    return Recipe(reduced.create, reduced.args, _fill_whole, state)


def _fill_whole(obj: Any, state: tuple[Any, ...]) -> None:
    crossing, stuck, fill, ((reduced,),) = state
    own = members(obj)
    if fill is not None and (type(crossing) is Entries or any(own.get(x) is None for x in stuck)):
        fill(obj, reduced)
        if type(crossing) is EntryChanges:
            set_attributes(obj, Entries.of({k: v for k, v in own.items() if v is not None}))
    kept = {name: value for name, value in members(obj).items() if name in stuck}
    set_attributes(obj, crossing)
    # An attribute that cannot come back would otherwise look deleted.
    set_attributes(obj, Entries.of(kept))


def by_cloudpickle(obj: Any) -> Recipe:
    reduction = cloudpickle.Pickler(io.BytesIO()).reducer_override(obj)
    if reduction is NotImplemented:
        raise CannotCross("it can be neither imported nor rebuilt")
    return _from_reduction(obj, reduction)._replace(fixed=None)


def exception(error: BaseException) -> Recipe:
    # `cls(*args)` would fail, since most exceptions take other arguments than they keep.
    native = next(base for base in type(error).__mro__ if base.__module__ == "builtins")
    args = native.__reduce__(error)[1]  # type: ignore[call-arg]
    name = error.name if isinstance(error, NameError | AttributeError | ImportError) else None
    state = (error.args, attributes(error), error.__cause__, error.__context__, name)
    return Recipe(_make_exception, (type(error), native, args), _fill_exception, state)


def _make_exception(cls: type, native: Any, args: tuple[Any, ...]) -> Any:
    error = native.__new__(cls, *args)
    native.__init__(error, *args)
    return error


def _fill_exception(error: BaseException, state: tuple[Any, ...]) -> None:
    error.args, own, cause, error.__context__, name = state
    if name is not None:
        error.name = name  # type: ignore[attr-defined]
    set_attributes(error, own)
    if cause is not None:
        error.__cause__ = cause


def _from_reduction(obj: Any, reduction: Any) -> Recipe:
    if isinstance(reduction, str):  # It names a global, such as a ufunc.
        return Recipe(pickle.loads, (pickle.dumps(obj),))
    create, args, *optional = reduction
    state, list_items, dict_items, setter = (*optional, None, None, None, None)[:4]
    has_setter = setter or hasattr(type(obj), "__setstate__")
    filled = tuple(name for name, value in members(obj).items() if not _is_blank(value))
    left_out: tuple[str, ...] = ()
    if type(state) is dict:
        left_out = tuple(x for x in filled if type(x) is str and _is_blank(state.get(x)))
        state = dict(state) if has_setter else Entries.of(state)
    contents = (state, tuple(list_items or ()), tuple(dict_items or ()), setter, Entries(filled))
    return Recipe(create, args, _fill_reduced, contents, fixed=args, left_out=left_out)


def _is_blank(value: Any) -> bool:
    return value is None or (type(value) in (list, dict, set, tuple) and not value)


def _fill_reduced(obj: Any, contents: tuple[Any, ...]) -> None:
    state, list_items, dict_items, setter, filled = contents
    if list_items or dict_items:
        obj.clear()
    for item in list_items:
        obj.append(item)
    for key, value in dict_items:
        obj[key] = value
    if type(state) in (Entries, EntryChanges):
        set_attributes(obj, state)
    elif state is not None and (setter := setter or getattr(type(obj), "__setstate__", None)):
        _set_state(obj, state, setter, filled)
    elif state is not None:
        own, slots = state if isinstance(state, tuple) else (state, None)
        if own:
            vars(obj).update(own)
        for name, value in (slots or {}).items():
            setattr(obj, name, value)


def _set_state(obj: Any, state: Any, setter: Any, filled: Contents) -> None:
    """Call the object's `__setstate__`, and restore the attributes that it wrongly erases.

    `filled` names the attributes that are not blank. Only those that the cell blanked may be lost.
    """
    before = members(obj)
    # The setter gets a copy, since many classes keep or empty the dict that they are given.
    setter(obj, dict(state) if type(state) is dict else state)
    if type(filled) is EntryChanges:
        after, blanked = members(obj), filled.removed
        erased = {
            name: value
            for name, value in before.items()
            if _is_blank(after.get(name)) and not _is_blank(value) and name not in blanked
        }
        set_attributes(obj, Entries.of(erased))
        for name in blanked if type(state) is dict else ():  # Most setters never remove anything.
            if name not in state and name in after and after[name] is before.get(name):
                getattr(obj, "__dict__", {}).pop(name, None)
