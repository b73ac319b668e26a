"""Blocks as a notebook's outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rnn_profiler_magic.common import document as d
from rnn_profiler_magic.common.chart import Chart
from rnn_profiler_magic.report import html, text

OURS: dict[str, Any] = {"rnnprofile": {}}  # in the metadata, to tell them from the cell's own


class Output(NamedTuple):
    data: dict[str, Any]
    metadata: dict[str, Any]


def of_blocks(blocks: Sequence[d.Block]) -> list[Output]:
    """Plots are a separate output: a sanitised export prints an image in HTML as text."""
    prose = [block for block in blocks if not isinstance(block, Chart)]
    found = [
        Output({"text/plain": text.render(prose), "text/html": html.render(prose)}, dict(OURS))
    ]
    return found + [_picture(block) for block in blocks if isinstance(block, Chart)]


def _picture(chart: Chart) -> Output:
    from rnn_profiler_magic.report.picture import width_of

    about = f"Plots of {', '.join(plot.title for plot in chart.plots)}"
    data = {"image/png": html.base64_picture(chart), "text/plain": about}
    return Output(data, {**OURS, "image/png": {"width": width_of(chart), "alt": about}})
