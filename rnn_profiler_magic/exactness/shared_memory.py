"""Finds memory that the notebook's objects share, and that their copies would not share.

Arrays and tensors still share their memory after crossing if one lies within the other. A pandas
frame always crosses as a copy.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rnn_profiler_magic.common.raw_memory import bounds
from rnn_profiler_magic.crossing.needs import Needs
from rnn_profiler_magic.crossing.rules import arrays
from rnn_profiler_magic.exactness import writes
from rnn_profiler_magic.exactness.obstacle import Obstacle
from rnn_profiler_magic.exactness.sources import Source, last_name
from rnn_profiler_magic.seam import frameworks


class _Span(NamedTuple):
    start: int
    end: int
    holder: Any
    is_frame: bool


def obstacles(code: list[Source], needs: Needs) -> Iterator[Obstacle]:
    tensor_types = _tensor_types()
    kinds = (np.ndarray, *_frame_types(), *tensor_types)
    variables = {k: v for k, v in needs.table.namespace.items() if issubclass(type(v), kinds)}
    named = {id(value): name for name, value in variables.items() if not name.startswith("_")}
    holders = {id(x): x for x in (*needs.objects(kinds), *map(variables.get, named.values()))}
    spans = [span for x in holders.values() for span in _spans(x, tensor_types)]
    for group in _overlapping(spans):
        sent = [span for span in group if needs.has(span.holder)]
        if not _comes_apart(group, sent):
            continue
        paths = {id(x.holder): needs.place(x.holder).path for x in sent}
        names = {named[key] for key in paths if key in named}
        names |= {re.split(r"\W", path)[0] for path in paths.values()}
        if writes.may_change(code, names):
            shown = sorted({named.get(id(x.holder)) or paths[id(x.holder)] for x in group})
            sharers = " and ".join(f"`{name}`" for name in shown[:2])
            yield Obstacle(f"{sharers} share memory, which this cell may change", is_certain=True)


def of_the_cell_itself(cell: Source) -> Iterator[Obstacle]:
    """Find frames that the cell builds over an array's memory, with `copy=False`."""
    for call in cell.all(ast.Call):
        copies = next((x.value for x in call.keywords if x.arg == "copy"), None)
        is_view = getattr(copies, "value", None) is False
        if is_view and last_name(call.func) in ("DataFrame", "Series"):
            yield Obstacle(
                f"`{ast.unparse(call):.60}` would come back as a copy, and no longer share its data"
            )


def _comes_apart(group: list[_Span], sent: list[_Span]) -> bool:
    """Return whether a change to a sent object would fail to show in the rest of the group."""
    if len({id(span.holder) for span in group}) < 2:
        return False
    if any(span.is_frame for span in sent):
        return not (_copies_on_write() and all(span.is_frame for span in group))
    whole = (min((x.start for x in sent), default=0), max((x.end for x in sent), default=0))
    return len(sent) > 1 and not any(span[:2] == whole for span in sent)


def _overlapping(spans: list[_Span]) -> Iterator[list[_Span]]:
    """Yield the spans in groups whose addresses overlap."""
    group: list[_Span] = []
    end = 0
    for span in sorted(spans, key=lambda each: each.start):
        if span.start >= end:
            yield group
            group = []
        group.append(span)
        end = max(end, span.end)
    yield group


def _frame_types() -> tuple[type, ...]:
    pandas = sys.modules.get("pandas")
    return (pandas.DataFrame, pandas.Series) if pandas else ()


def _tensor_types() -> dict[type, Any]:
    """Return each type of tensor that may share an array's memory, with its framework's part."""
    parts = (x for x in frameworks.parts("obstacles") if hasattr(x, "tensor_types"))
    return {cls: part for part in parts for cls in part.tensor_types()}


def _spans(holder: Any, tensor_types: dict[type, Any]) -> Iterator[_Span]:
    if isinstance(holder, np.ndarray):
        root = holder
        while isinstance(root.base, np.ndarray):
            root = root.base
        if root.size:
            yield _Span(*bounds(root), holder, is_frame=False)
    elif part := next(
        (x for cls, x in tensor_types.items() if issubclass(type(holder), cls)), None
    ):
        if span := part.shared_span(holder):
            yield _Span(span[0], span[1], holder, is_frame=False)
    else:
        yield from (_Span(*bounds(x), holder, True) for x in arrays.arrays_in(holder) if x.size)


def _copies_on_write() -> bool:
    pandas = sys.modules["pandas"]
    is_always = int(pandas.__version__.partition(".")[0]) >= 3
    return is_always or getattr(pandas.options.mode, "copy_on_write", False) is True
