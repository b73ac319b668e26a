"""Judges from its text whether code may change an array, a frame or a list in place."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from rnn_profiler_magic.exactness.sources import Source, last_name

_CHANGE_THEIR_OBJECT = {
    *("fill", "sort", "partition", "put", "resize", "setfield", "update", "setdefault"),
    *("append", "extend", "insert", "remove", "pop", "popitem", "clear", "reverse"),
}
_CHANGE_THEIR_ARGUMENT = {"shuffle", "copyto", "put", "place", "putmask", "fill_diagonal", "at"}
_GIVE_A_VIEW = {
    *("asarray", "as_tensor", "from_numpy", "ravel", "reshape", "squeeze", "transpose", "split"),
    *("zip", "enumerate", "reversed", "DataFrame", "Series"),
}
_GIVE_A_COPY = {"copy", "clone", "astype", "item", "tolist", "sum", "mean", "std", "min", "max"}


def may_change(code: list[Source], names: Iterable[str]) -> bool:
    """Return whether the code may change the object that these variables or attributes hold."""
    aliases = set(names)
    while True:
        before = len(aliases)
        for source in code:
            for target, value in _bindings(source, code):
                if aliases & _leading_to(value):
                    aliases |= target
        if len(aliases) == before:
            return any(aliases & _leading_to(x) for source in code for x in _written(source))


def _leading_to(node: ast.AST | None) -> set[str]:
    """Return the names of the objects that this expression may be a view of."""
    match node:
        case ast.Name(id=name):
            return {name}
        case ast.Attribute(value=holder, attr=name) if name not in ("shape", "size", "ndim"):
            return {name} | _leading_to(holder)
        case ast.Subscript(value=holder) | ast.Starred(value=holder):
            return _leading_to(holder)
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return set().union(*map(_leading_to, items))
        case ast.Call(func=function, args=args) if last_name(function) not in _GIVE_A_COPY:
            viewed = args if last_name(function) in _GIVE_A_VIEW else []
            return set().union(*map(_leading_to, [*viewed, getattr(function, "value", None)]))
    return set()


def _bindings(source: Source, code: list[Source]) -> Iterator[tuple[set[str], ast.AST]]:
    """Yield each value that is assigned or passed to a function, with the names that it gets."""
    for node in source.nodes:
        match node:
            case ast.Assign(targets=targets, value=value):
                yield {name for target in targets for name in _bound(target)}, value
            case ast.For() | ast.comprehension():
                yield set(_bound(node.target)), node.iter
            case ast.Call(func=function, args=args, keywords=keywords):
                if parameters := _parameters(last_name(function), code):
                    yield parameters, ast.Tuple([*args, *(each.value for each in keywords)])


def _bound(target: ast.AST) -> Iterator[str]:
    if name := last_name(target):
        yield name
    for element in getattr(target, "elts", ()):
        yield from _bound(element)


def _parameters(name: str | None, code: list[Source]) -> set[str]:
    """Return the parameters of the user's functions of this name, or of `__init__` for a class."""
    called = "__init__" if name and name[0].isupper() else name
    functions = (x for source in code for x in source.functions if x.name == called)
    return {x.arg for each in functions for x in ast.walk(each.args) if isinstance(x, ast.arg)} - {
        "self"
    }


def _written(source: Source) -> Iterator[ast.AST | None]:
    """Yield each expression whose value the code may change in place."""
    for node in source.nodes:
        match node:
            case ast.AugAssign(target=target):
                yield target
            case ast.Subscript(ctx=ast.Store() | ast.Del()):
                yield node.value
            case ast.Call(func=function, args=args, keywords=keywords):
                name, holder = last_name(function) or "", getattr(function, "value", None)
                given = {each.arg: each.value for each in keywords}
                if name in _CHANGE_THEIR_OBJECT or name.endswith("_") or "inplace" in given:
                    yield holder
                if name in _CHANGE_THEIR_ARGUMENT or name.endswith("_") or "copy" in given:
                    yield from args[:1]
                yield given.get("out")
