"""Finds calls that set one of a framework's global switches.

The frameworks name these functions alike, and add more in each release. So any such call sends the
cell to the kernel, unless a test shows that its switch crosses.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rnn_profiler_magic.common.users_code import texts_so_far
from rnn_profiler_magic.exactness import sources
from rnn_profiler_magic.exactness.obstacle import Obstacle, known_names
from rnn_profiler_magic.exactness.sources import Source
from rnn_profiler_magic.seam import framework_objects, frameworks

SETTER = re.compile(r"\b(?:experimental_)?(?:set|enable|disable|use|allow|preferred)_\w+")


def of_code(source: Source) -> Iterator[Obstacle]:
    for call, _ in _uncarried(source):
        yield Obstacle(f"this cell uses `{ast.unparse(call.func)}`, which must run in the kernel")


def of_earlier_cells(namespace: Mapping[str, Any], packages: set[str]) -> Iterator[Obstacle]:
    """Find switches that earlier cells have set in `packages`, which this cell uses."""
    harmless = _harmless()
    for text, scope in texts_so_far(namespace):
        names = set(SETTER.findall(text)) - harmless
        if names and (tree := sources.parsed(text)):
            for call, path in _uncarried(Source(tree, scope)):
                if path[0] in packages and path[-1] in names:
                    yield Obstacle(
                        f"an earlier cell has called `{ast.unparse(call.func)}`, "
                        "whose setting cannot be copied to another process"
                    )


def _harmless() -> set[str]:
    """Return the names that look like setters, but need not keep a cell in the kernel."""
    named = {*known_names("carried_switches"), *known_names("not_switches")}
    return named - framework_objects.unreadable_switches()


def _uncarried(source: Source) -> Iterator[tuple[ast.Call, list[str]]]:
    """Yield each call that sets a switch that cannot cross, with the setter's dotted path.

    A call that is used as a `with` block or as a decorator undoes itself, and is left out.
    """
    for node, path in source.references():
        call, name = source.parent(node), path[-1]
        is_switch = path[0] in frameworks.PACKAGES and SETTER.fullmatch(name)
        if is_switch and name not in _harmless() and getattr(call, "func", None) is node:
            is_undone = isinstance(source.parent(call), ast.withitem | ast.FunctionDef)
            if not is_undone:
                yield call, path
