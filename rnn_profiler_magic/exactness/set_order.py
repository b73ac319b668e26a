"""Finds code whose result depends on the hashes of strings, which differ in each process.

The order of a set depends on them too. A set that is only sorted, counted, compared or searched
gives the same result everywhere.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from rnn_profiler_magic.crossing.needs import Needs
from rnn_profiler_magic.exactness.obstacle import Obstacle
from rnn_profiler_magic.exactness.sources import Source, last_name

_HASH_TEXTS = ("hash", "hashing_trick")
_IGNORE_ORDER = {"sorted", "len", "min", "max", "any", "all", "bool", "isinstance", "isin"}
_COMPARE_OR_CHANGE = {"issubset", "issuperset", "isdisjoint", "add", "discard", "remove", "update"}
_GIVE_A_SET = {"union", "intersection", "difference", "symmetric_difference", "copy"}
_PASS_ITEMS_ON = {"set", "frozenset", "list", "tuple"}
_SET_OPERATORS = (ast.BitOr, ast.BitAnd, ast.BitXor, ast.Sub)
_TESTS = (ast.Compare, ast.UnaryOp, ast.Assert, ast.If, ast.While, ast.Expr, ast.AugAssign)


def obstacles(code: list[Source], needs: Needs) -> Iterator[Obstacle]:
    held = _held_sets(needs)
    for source in code:
        for call in source.all(ast.Call):
            function = source.function_around(call)
            is_in_hash = getattr(function, "name", None) == "__hash__"
            if last_name(call.func) in _HASH_TEXTS and not is_in_hash:
                reason = f"`{ast.unparse(call):.60}` would give another number in another process"
                yield Obstacle(reason, is_certain=_has_text(source, call))
    names = held | {name for source in code for name in _assigned_sets(source)}
    for source in code:
        for node in source.nodes:
            is_named = last_name(node) in names and isinstance(node.ctx, ast.Load)  # type: ignore[attr-defined]
            if (is_named or _makes_a_set(node)) and _shows_order(source, node):
                text = ast.unparse(node)
                yield Obstacle(
                    f"the set `{text:.60}` would have another order in another process "
                    "(`sorted` gives it a fixed one)",
                    is_certain=last_name(node) in held or _has_text(source, node),
                )


def _held_sets(needs: Needs) -> set[str]:
    """Name the variables and attributes that hold a set whose copy may have another order."""
    unsteady = {id(x): x for x in needs.objects(set | frozenset) if not _keeps_order(x)}
    names = {name for name, value in needs.variables().items() if id(value) in unsteady}
    for place in map(needs.place, unsteady.values()):
        if place.is_exact:  # A library does not rely on the order of its own sets.
            names.add(re.sub(r"\[.*?\]", "", place.path).rpartition(".")[2])
    return names


def _keeps_order(members: Any) -> bool:
    """Return whether a copy of the set has the same order, which only numbers can ensure."""
    items = tuple(members)
    is_numbers = all(issubclass(x, int | float | np.number) for x in set(map(type, items)))
    return bool(items) and is_numbers and tuple(set(items)) == items


def _assigned_sets(source: Source) -> Iterator[str]:
    """Return the names to which the code assigns a set."""
    names: set[str] = set()
    for node in sorted(source.all(ast.Assign), key=lambda each: each.lineno):
        value = node.value
        while isinstance(value, ast.BinOp | ast.Call) and not _makes_a_set(value):
            if isinstance(value, ast.BinOp):
                value = value.left
            elif isinstance(value.func, ast.Attribute) and value.func.attr in _GIVE_A_SET:
                value = value.func.value
            else:
                break
        if _makes_a_set(value) or last_name(value) in names:
            names.update(filter(None, map(last_name, node.targets)))
    return iter(names)


def _makes_a_set(node: ast.AST) -> bool:
    match node:
        case ast.Set(elts=items):
            return not all(type(getattr(x, "value", None)) in (int, float) for x in items)
        case ast.SetComp() | ast.Call(func=ast.Name(id="set" | "frozenset")):
            return True
        case ast.BinOp(left=ast.Call(func=ast.Attribute(attr="keys")), op=operator):
            return isinstance(operator, _SET_OPERATORS)
    return False


def _shows_order(source: Source, node: Any, is_still_a_set: bool = True) -> bool:
    """Return whether the way in which this expression is used depends on the set's order."""
    parent = source.parent(node)
    match parent:
        case ast.Call(func=function) if function is not node:
            name = last_name(function)
            if name in _PASS_ITEMS_ON | _GIVE_A_SET:
                return _shows_order(source, parent, name not in ("list", "tuple"))
            has_ties = any(each.arg == "key" for each in parent.keywords)
            return has_ties or name not in _IGNORE_ORDER | _COMPARE_OR_CHANGE
        case ast.Attribute(attr=method) if method in _GIVE_A_SET:
            return _shows_order(source, source.parent(parent), is_still_a_set)
        case ast.Attribute(attr=method):
            return method not in _COMPARE_OR_CHANGE
        case ast.Subscript(value=holder) if holder is node and is_still_a_set:
            return isinstance(parent.ctx, ast.Load) and _shows_order(source, parent)
        case ast.BinOp():
            return _shows_order(source, parent, is_still_a_set)
        case ast.comprehension():
            whole = source.parent(parent)
            return _shows_order(source, whole, isinstance(whole, ast.SetComp))
        case ast.Assign(targets=[ast.Name() | ast.Attribute() as target]) if is_still_a_set:
            # A set that comes back is rebuilt, which loses the order in which it was filled.
            is_local = isinstance(target, ast.Name) and source.function_around(parent) is not None
            is_empty = isinstance(node, ast.Call) and _makes_a_set(node) and not node.args
            return not (is_local or is_empty or isinstance(node, ast.Set))
    return not (is_still_a_set and isinstance(parent, _TESTS))


def _has_text(source: Source, node: ast.AST) -> bool:
    """Return whether the call's arguments or the set's items are visibly strings."""
    for given in getattr(node, "args", None) or getattr(node, "elts", ()):
        value = given.value if isinstance(given, ast.Constant) else None
        value = source.scope.get(given.id) if isinstance(given, ast.Name) else value
        first = next(iter(value), None) if type(value) in (list, tuple, dict) else value  # type: ignore[arg-type]
        if isinstance(first, str):
            return True
    return False
