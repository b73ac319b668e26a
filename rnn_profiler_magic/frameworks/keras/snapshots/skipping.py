"""Tells whether a finished fit may be skipped. No later code may see the untrained weights."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from typing import Any

from rnn_profiler_magic.snapshots import callers

_IGNORE_WEIGHTS = {
    *("fit", "compile", "summary", "reset_state", "reset_states", "print", "format", "time"),
    *("range", "len", "enumerate", "zip", "min", "max", "sum", "int", "float", "round", "str"),
    *("list", "dict", "append", "extend", "items", "get", "assign", "numpy"),
}
_MAKE_DATA = {"np", "numpy", "random", "math"}
_HOLD_WEIGHTS = ("weights", "variables", "kernel", "bias", "embeddings")


def code_that_may_see_weights(is_in_same_loop: bool) -> str | None:
    """Quote code that may read the weights before the next call of fit, or return None.

    `is_in_same_loop` says that the snapshot's fit is in a loop too.
    """
    stack = callers.users()
    path = stack[-1].enclosing() if stack else ()
    for statement in _following(path):
        if seeing := next(filter(_may_see_weights, ast.walk(statement)), None):
            return f"`{ast.unparse(seeing):.60}`"
        has_fit = any(getattr(node, "attr", None) == "fit" for node in ast.walk(statement))
        if has_fit and statement not in path:
            return None
        if isinstance(statement, ast.For | ast.While) and statement in path and is_in_same_loop:
            return None
    return "the code after it"


def _following(path: tuple[Any, ...]) -> Iterator[ast.stmt]:
    """Yield the statements that may run from here on, until the function or the cell ends."""
    for outer, inner in reversed(list(itertools.pairwise(path))):
        for block in (getattr(outer, name, None) for name in ("body", "orelse", "finalbody")):
            if isinstance(block, list) and inner in block:
                if isinstance(outer, ast.For | ast.While):
                    yield outer  # The whole loop may run again, before whatever follows it.
                    continue
                is_innermost = not any(
                    isinstance(x, ast.stmt) for x in path[path.index(inner) + 1 :]
                )
                yield from block[block.index(inner) + (not is_innermost) :]


def _may_see_weights(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr.endswith(_HOLD_WEIGHTS)
    if not isinstance(node, ast.Call):
        return False
    text = ast.unparse(node.func)
    name = text.rpartition(".")[2]
    return not (name in _IGNORE_WEIGHTS or name[:1].isupper() or text.split(".")[0] in _MAKE_DATA)
