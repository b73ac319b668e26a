"""Finds the loops of a cell that can be resumed, and puts hooks from `turns.py` around them.

for epoch in range(9):   becomes   with hooks.running(0):
    ...                                for epoch in hooks.turns(range(9)): ...
"""

from __future__ import annotations

import ast
import copy
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from rnn_profiler_magic.common import digests
from rnn_profiler_magic.snapshots import writer

_HOOKS = f"__import__({__package__ + '.turns'!r}, fromlist=['_'])"
_OWN_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.While, ast.AsyncFor)


@dataclass(frozen=True, eq=False)
class LoopSite:
    """A `for` statement outside any function."""

    node: ast.For
    file_name: str  # its snapshot's name, which changes only if the loop's variable is renamed
    outermost: LoopSite | None
    is_last: bool  # whether it is the cell's last statement


def sites_in(tree: ast.Module) -> list[LoopSite]:
    seen: Counter[str] = Counter()

    def find(node: ast.AST, outermost: LoopSite | None) -> Iterator[LoopSite]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.For) and (outermost is None or _counts(child.iter)):
                seen[target := ast.unparse(child.target)] += 1
                name = writer.loop_file_name(digests.of_text(f"{target} {seen[target]}")[:8])
                yield (site := LoopSite(child, name, outermost, child is tree.body[-1]))
                yield from find(child, outermost or site)
            elif not isinstance(child, (ast.For, ast.expr, *_OWN_SCOPES)):
                yield from find(child, outermost)

    return list(find(tree, None))


def _counts(iterable: ast.expr) -> bool:
    """True for a loop over a `range`, the only inner loop that can skip turns without batches."""
    match iterable:
        case ast.Call(func=ast.Name(id="range" | "trange") | ast.Attribute(attr="trange")):
            return True
        case ast.Call(func=ast.Name(id="tqdm") | ast.Attribute(attr="tqdm"), args=[inner, *_]):
            return _counts(inner)
    return False


def with_hooks(tree: ast.Module) -> ast.Module:
    """Return a copy of the tree with hooks. Each is given its loop's position in `sites_in`."""
    tree = copy.deepcopy(tree)
    positions = {site.node: position for position, site in enumerate(sites_in(tree))}

    def call(name: str, argument: ast.expr, place: ast.AST) -> ast.expr:
        function = ast.parse(f"{_HOOKS}.{name}", mode="eval").body
        for each in ast.walk(function):
            ast.copy_location(each, place)
        return ast.copy_location(ast.Call(function, [argument], []), place)

    class Hooking(ast.NodeTransformer):
        def visit_For(self, node: ast.For) -> ast.stmt:
            self.generic_visit(node)
            if node not in positions:
                return node
            running = call("running", ast.Constant(positions[node]), node.iter)
            node.iter = call("turns", node.iter, node.iter)
            return ast.copy_location(ast.With([ast.withitem(running)], [node]), node)

    hooked: ast.Module = Hooking().visit(tree)
    return hooked
