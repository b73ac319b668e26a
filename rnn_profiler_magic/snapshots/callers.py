"""Finds the user's `for` loops around the present call, including those inside functions."""

from __future__ import annotations

import ast
import functools
import linecache
import sys
import traceback
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from rnn_profiler_magic.common import digests
from rnn_profiler_magic.common.ownership import is_users

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Caller(NamedTuple):
    """A frame of the user's code, and the line that it is running."""

    frame: types.FrameType
    line: int

    def enclosing(self) -> tuple[Any, ...]:
        """Return the syntax nodes around this line within its function, outermost first."""
        return _enclosing("".join(linecache.getlines(self.frame.f_code.co_filename)), self.line)


def users(frames: Iterable[tuple[types.FrameType, int]] | None = None) -> list[Caller]:
    """Return the frames that run the user's code, outermost first. The default is the stack."""
    frames = frames or reversed(list(traceback.walk_stack(sys._getframe())))
    return [Caller(*x) for x in frames if is_users(x[0].f_globals.get("__name__"))]


def loop_variables(callers: list[Caller]) -> Iterator[tuple[Caller, str]]:
    """Yield the name of each loop variable that has a value, outermost first."""
    for caller in callers:
        for node in caller.enclosing():
            loops = node.generators if isinstance(node, _COMPREHENSIONS) else [node]
            targets = (x.target for x in loops if isinstance(x, ast.For | ast.comprehension))
            names = (x.id for each in targets for x in ast.walk(each) if isinstance(x, ast.Name))
            is_own_scope = caller.frame.f_code.co_name.endswith(("comp>", "expr>"))
            # Before Python 3.12 a comprehension has a frame of its own.
            if isinstance(node, ast.For) != is_own_scope or sys.version_info >= (3, 12):
                yield from ((caller, name) for name in names if name in caller.frame.f_locals)


def innermost_targets(callers: list[Caller]) -> list[tuple[types.FrameType, str]]:
    loops = [
        (x.frame, node) for x in callers for node in x.enclosing() if isinstance(node, ast.For)
    ]
    names = ((frame, x) for frame, node in loops[-1:] for x in ast.walk(node.target))
    return [(frame, x.id) for frame, x in names if isinstance(x, ast.Name)]


def turn() -> str:
    """Describe the loops around this call, as in "rate = 0.5, epoch = 3", or return ""."""
    variables = loop_variables(users())
    return ", ".join(f"{name} = {digests.of_item(x.frame.f_locals[name])}" for x, name in variables)


@functools.lru_cache(maxsize=256)
def _enclosing(text: str, line: int) -> tuple[Any, ...]:
    try:
        node: Any = ast.parse(text)
    except (SyntaxError, ValueError):
        return ()
    found: list[Any] = []
    while node is not None:
        found = [node] if isinstance(node, _SCOPES) else [*found, node]
        inner = (x for x in ast.iter_child_nodes(node) if _spans(x, line))
        node = next(inner, None)
    return tuple(found)


def _spans(node: Any, line: int) -> bool:
    if not hasattr(node, "lineno"):
        return any(_spans(each, line) for each in ast.iter_child_nodes(node))
    is_target = isinstance(getattr(node, "ctx", None), ast.Store)
    return not is_target and bool(node.lineno <= line <= node.end_lineno)
