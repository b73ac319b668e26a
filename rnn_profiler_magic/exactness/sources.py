"""Reads the user's code as syntax trees: the cell, and the functions and modules it uses."""

from __future__ import annotations

import ast
import functools
import linecache
import types
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from IPython.core.inputtransformer2 import TransformerManager

N = TypeVar("N", bound=ast.AST)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
# These magics take Python code, and do the same in any process.
PYTHON_MAGICS = frozenset({"time", "timeit", "capture"})


class Source:
    def __init__(self, tree: ast.AST, scope: Mapping[str, Any]) -> None:
        """`scope` holds the global variables that the code sees, as far as they exist yet."""
        self.tree, self.scope = tree, scope
        self.nodes = list(ast.walk(tree))
        self.functions = list(self.all(ast.FunctionDef))
        self._parents = {child: x for x in self.nodes for child in ast.iter_child_nodes(x)}
        self._imported = dict(pair for node in self.nodes for pair in _bound_by_import(node))

    def all(self, kind: type[N]) -> Iterator[N]:
        return (node for node in self.nodes if isinstance(node, kind))

    def parent(self, node: ast.AST) -> Any:
        return self._parents.get(node)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while (node := self.parent(node)) is not None:
            yield node

    def function_around(self, node: ast.AST) -> Any:
        """Return the innermost function around the node, or None at the top level.

        A decorator counts as outside the function that it decorates.
        """
        for inner in (node, *self.ancestors(node)):
            outer = self.parent(inner)
            if isinstance(outer, FUNCTIONS) and inner not in getattr(outer, "decorator_list", ()):
                return outer
        return None

    def references(self) -> Iterator[tuple[ast.expr, list[str]]]:
        """Yield each use of an imported name, with its full path.

        For example, `tf.random.normal` has the path `["tensorflow", "random", "normal"]`.
        """
        for node in self.nodes:
            is_whole = not isinstance(self.parent(node), ast.Attribute)
            if is_whole and isinstance(node, ast.expr) and (path := self._path_of(node)):
                yield node, path

    def _path_of(self, node: ast.expr) -> list[str]:
        if isinstance(node, ast.Attribute):
            path = self._path_of(node.value)
            return path and [*path, node.attr]
        if not isinstance(node, ast.Name) or not isinstance(node.ctx, ast.Load):
            return []
        if node.id in self._imported:
            return self._imported[node.id].split(".")
        value = self.scope.get(node.id)
        if issubclass(type(value), types.ModuleType):
            return str(vars(value).get("__name__")).split(".")
        if issubclass(type(value), _NAMED):
            module = str(getattr(value, "__module__", "")).lstrip("_")
            return [*module.split("."), getattr(value, "__name__", "")]
        return []


_NAMED = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodType)


def is_within(path: list[str], name: str) -> bool:
    """Return whether `path` leads to or into the public `name`, even through private modules."""
    package, *parts = name.split(".")
    rest = iter(path[1:])
    return path[0] == package and all(part in rest for part in parts)


def last_name(node: ast.AST | None) -> str | None:
    """Return "b" for both `b` and `a.b`, and None for any other node."""
    return getattr(node, "id", None) or getattr(node, "attr", None)


def of_cell(tree: ast.Module, namespace: Mapping[str, Any]) -> list[Source]:
    """Return the cell's source, followed by that of the code under magics such as `%time`."""
    found = [Source(tree, namespace)]
    for name, texts in magics(found[0]):
        if name in PYTHON_MAGICS and (inner := parsed(_as_python(texts[-1]))):
            found += of_cell(inner, namespace)
    return found


def magics(source: Source) -> Iterator[tuple[str, list[str]]]:
    """Yield each magic's name, with the texts of its line and its cell."""
    for call in source.all(ast.Call):
        if last_name(call.func) in ("run_line_magic", "run_cell_magic") and call.args:
            name, *texts = (str(getattr(each, "value", "")) for each in call.args)
            yield name, texts or [""]


def of_function(function: types.FunctionType) -> Source | None:
    """Return the function's source, or None if it has none, like a dataclass's `__init__`."""
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename))
    node = _functions_in(text).get((code.co_firstlineno, code.co_name))
    return Source(node, function.__globals__) if node else None


def of_file(path: str) -> Source | None:
    linecache.checkcache(path)
    tree = parsed("".join(linecache.getlines(path)))
    return Source(tree, {}) if tree else None


def _as_python(text: str) -> str:
    transformed: str = TransformerManager().transform_cell(text)
    return transformed


@functools.lru_cache(maxsize=256)
def parsed(text: str) -> ast.Module | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):  # It fails in the same way wherever it runs.
        return None


@functools.lru_cache(maxsize=128)
def _functions_in(text: str) -> dict[tuple[int, str], ast.AST]:
    """Return the text's functions by their first line, decorators included, and their name."""
    tree = parsed(text)
    functions = (x for x in (ast.walk(tree) if tree else ()) if isinstance(x, FUNCTIONS))
    return {
        ([*getattr(x, "decorator_list", ()), x][0].lineno, getattr(x, "name", "<lambda>")): x
        for x in functions
    }


def _bound_by_import(node: ast.AST) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            package = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (package, package)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        yield from ((x.asname or x.name, f"{node.module}.{x.name}") for x in node.names)
