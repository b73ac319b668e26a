"""Finds where the user's code assigns to a library, as in `Image.MAX_IMAGE_PIXELS = None`."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rnn_profiler_magic.common.users_code import texts_so_far
from rnn_profiler_magic.crossing.libraries.sites import Site
from rnn_profiler_magic.crossing.rules import names

_CHANGE_IN_PLACE = {"append", "extend", "insert", "remove", "update", "add", "setdefault", "clear"}


class _Changes(NamedTuple):
    targets: set[tuple[str, ...]]  # The dotted names that the code assigns to or changes.
    imports: dict[str, tuple[str, ...]]


def sites(namespace: Mapping[str, Any]) -> set[Site]:
    """Return the places that any cell so far or any local module assigns to.

    It reads their text, so it also finds lines that have not run.
    """
    library = names.LibraryNames()
    found = set()
    for text, scope in texts_so_far(namespace):
        source = _read(text)
        for first, *rest in source.targets:
            recipe = library.recipe(scope[first]) if first in scope else None
            if recipe is not None:
                found.add(Site.of(recipe.args[0], *".".join(recipe.args[1:]).split("."), *rest))
            elif first in source.imports:
                found.add(Site.of(*source.imports[first], *rest))
    return {site for site in found if site is not None}


@functools.cache
def _read(text: str) -> _Changes:
    source = _Changes(set(), {})
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError):
        return source
    for node in nodes:
        source.targets.update(filter(None, map(_dotted, _changed_by(node))))
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = alias.name if alias.asname else alias.name.partition(".")[0]
                full = ".".join(filter(None, (getattr(node, "module", None), path)))
                source.imports[alias.asname or path] = tuple(full.split("."))
    return source


def _changed_by(node: ast.AST) -> Iterator[ast.expr]:
    match node:
        case ast.Attribute(ctx=ast.Store()):
            yield node
        case ast.Subscript(value=holder, ctx=ast.Store() | ast.Del()):
            while isinstance(holder, ast.Subscript):
                holder = holder.value
            yield holder
        case ast.Call(func=ast.Attribute(value=holder, attr=method)) if method in _CHANGE_IN_PLACE:
            yield holder
        case ast.Call(func=ast.Name(id="setattr"), args=[holder, ast.Constant(value=str(name)), _]):
            yield ast.Attribute(holder, name, ast.Store())


def _dotted(node: ast.expr) -> tuple[str, ...]:
    parts: list[str] = []
    while isinstance(node, ast.Attribute):
        parts, node = [node.attr, *parts], node.value
    return (node.id, *parts) if isinstance(node, ast.Name) else ()
