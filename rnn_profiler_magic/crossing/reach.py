"""Finds which of the notebook's names a piece of code can read or assign."""

from __future__ import annotations

import ast
import dis
import functools
import re
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_READS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_DELETES = {"DELETE_GLOBAL", "DELETE_NAME"}
_STORES = {"STORE_GLOBAL", "STORE_NAME"}
_SEES_EVERYTHING = {"globals", "eval", "exec"}
_SEES_EVERYTHING_AT_TOP_LEVEL = {"locals", "vars", "dir"}
SHELL_CALLS = {"run_line_magic", "run_cell_magic", "system", "getoutput"}
_LISTS_VARIABLES = {"who", "whos", "who_ls", "run", "reset", "reset_selective", "store"}
_IDENTIFIER = re.compile(r"[^\W\d]\w*")


@dataclass
class Reach:
    """The names that some code uses."""

    names: set[str] = field(default_factory=set)  # Each is read for certain if its line runs.
    maybe: set[str] = field(default_factory=set)  # Each is only mentioned in a string, or deleted.
    attributes: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    binds: set[str] = field(default_factory=set)  # The code may assign or delete these.
    unsure: set[str] = field(default_factory=set)  # An error may have skipped their assignment.
    everything: bool = False  # The code may read any variable, as through `globals()`.

    def add(self, other: Reach, unless: frozenset[str] = frozenset()) -> None:
        self.names |= other.names - unless
        self.maybe |= other.maybe - unless | (other.names | other.maybe) & self.unsure
        self.attributes |= other.attributes
        self.imports |= other.imports
        self.binds |= other.binds
        self.everything |= other.everything


@functools.lru_cache(maxsize=1024)
def of_code(code: types.CodeType) -> Reach:
    found = Reach(attributes=set(code.co_names))
    for instruction in dis.get_instructions(code):
        if instruction.opname in _READS:
            found.names.add(instruction.argval)
        elif instruction.opname in _DELETES:
            found.maybe.add(instruction.argval)
            found.binds.add(instruction.argval)
        elif instruction.opname in _STORES:
            found.binds.add(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            found.imports.add(instruction.argval)
    texts = [constant for constant in code.co_consts if isinstance(constant, str)]
    if found.attributes & SHELL_CALLS:  # Examples are `%time fit(x)` and `!ls {folder}`.
        found.maybe.update(word for text in texts for word in _IDENTIFIER.findall(text))
        found.imports |= found.maybe
        found.attributes |= found.maybe
        found.everything = bool(_LISTS_VARIABLES.intersection(texts))
    if found.attributes & {"query", "eval"}:  # pandas reads `@name` from the caller.
        found.maybe.update(word for text in texts for word in re.findall(r"@(\w+)", text))
    found.everything |= bool(found.names & _SEES_EVERYTHING) or "user_ns" in found.attributes
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            found.add(of_code(constant))
    return found


def of_cell(tree: ast.Module) -> Reach:
    """Return what the cell reaches.

    Names that it assigns before it reads them are left out, since their old values do not matter.
    """
    found = Reach()
    _scan(tree.body, frozenset(), found)
    found.everything |= any(
        isinstance(node, ast.Call)
        and getattr(node.func, "id", None) in _SEES_EVERYTHING_AT_TOP_LEVEL
        and not node.args
        for node in ast.walk(tree)
    )
    return found


class Stage(NamedTuple):
    """One statement in the body of a loop, or the code after the loop."""

    names: frozenset[str]  # The stage needs these variables.
    # The iteration has assigned these before the stage, so their older values do not matter.
    bound: frozenset[str]


@functools.lru_cache(maxsize=64)
def of_loop(loop: ast.For) -> tuple[Reach, list[Stage]]:
    """Return what the loop's body reaches as a whole, and statement by statement.

    The last stage is the code after the loop, which may need whatever the loop has assigned.
    """
    whole, stages = Reach(binds=set(_targets(loop.target))), []
    bound = surely_bound = frozenset(whole.binds)
    may_have_left = False
    for statement in loop.body:
        own = Reach()
        before, bound = bound, _scan([statement], bound, own)
        stages.append(Stage(frozenset(own.names | own.maybe), before))
        whole.add(own)
        may_have_left |= any(isinstance(x, ast.Break | ast.Continue) for x in ast.walk(statement))
        surely_bound = surely_bound if may_have_left else bound
    return whole, [*stages, Stage(frozenset(whole.binds), surely_bound)]


def _scan(body: list[ast.stmt], bound: frozenset[str], found: Reach) -> frozenset[str]:
    """Add what the statements reach to `found`, and return the names that are assigned by then."""

    def read(*nodes: ast.AST | None) -> None:
        for node in filter(None, nodes):
            found.add(_of_node(node), unless=bound)

    for statement in body:
        if isinstance(statement, ast.With):
            for item in statement.items:
                read(item.context_expr, item.optional_vars)
                bound = bound.union(_targets(item.optional_vars))
            # The context manager may swallow an error, and leave some of these names unassigned.
            before, bound = bound, _scan(statement.body, bound, found)
            found.unsure |= bound - before
        elif isinstance(statement, ast.For):
            read(statement.iter, statement.target)
            _scan(statement.body, bound.union(_targets(statement.target)), found)
            _scan(statement.orelse, bound, found)
        elif isinstance(statement, ast.If | ast.While):
            read(statement.test)
            both = _scan(statement.body, bound, found) & _scan(statement.orelse, bound, found)
            bound = both if isinstance(statement, ast.If) else bound
        elif isinstance(statement, ast.Try):
            _scan([*statement.body, *statement.orelse], bound, found)
            for handler in statement.handlers:
                read(handler.type)
                _scan(handler.body, bound | {handler.name or ""}, found)
            bound = _scan(statement.finalbody, bound, found)
        elif isinstance(statement, ast.Delete):
            found.add(_of_node(statement))
        elif not isinstance(statement, ast.Break | ast.Continue):
            read(statement)
            bound = bound.union(_bound_by(statement))
    return bound


def _of_node(node: ast.AST) -> Reach:
    if isinstance(node, ast.expr):
        is_target = isinstance(getattr(node, "ctx", None), ast.Store)
        node = ast.Assign([node], ast.Constant(None)) if is_target else ast.Expr(node)
    assert isinstance(node, ast.stmt)
    # The node is put inside a loop, so that a nested `break` compiles.
    loop = ast.For(ast.Name("_", ast.Store()), ast.Constant(""), [node], [])
    is_future = isinstance(node, ast.ImportFrom) and node.module == "__future__"
    module = ast.fix_missing_locations(ast.Module([] if is_future else [loop], []))
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    return of_code(compile(module, "<reach>", "exec", flags, dont_inherit=True))


def _bound_by(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, ast.Assign):
        for target in statement.targets:
            yield from _targets(target)
    elif isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield statement.name
    elif isinstance(statement, ast.Import | ast.ImportFrom):
        yield from ((alias.asname or alias.name).partition(".")[0] for alias in statement.names)


def _targets(target: ast.expr | None) -> Iterator[str]:
    if isinstance(target, ast.Name):
        yield target.id
    elif isinstance(target, ast.Tuple | ast.List):
        for element in target.elts:
            yield from _targets(element)
