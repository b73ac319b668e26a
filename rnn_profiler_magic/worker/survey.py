"""Surveys a copy of the model, because tracing changes the model that is traced."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..frameworks import feeds, probe
from ..frameworks.feeds import Feed
from ..frameworks.flavour import Flavour
from ..record.layers import Survey
from ..transfer import sandbox


class Data(NamedTuple):
    name: str
    x: Any
    y: Any = None
    batch_size: int | None = None
    peeked: Sequence[Any] = ()  # batches that were taken from a generator and put back


def survey(flavour: Flavour, model: Any, data: Sequence[Data]) -> Survey:
    with sandbox.leaving_no_trace():
        looked_at = [look_at(flavour, each) for each in data]
        return probe.survey(flavour, sandbox.copy(model, flavour.is_shared_by_copies), looked_at)


def look_at(flavour: Flavour, data: Data) -> tuple[Feed, Any]:
    """Call this within `sandbox.leaving_no_trace`."""
    x = data.x
    feed = Feed(data.name, feeds.kind_of(x))
    with contextlib.suppress(Exception):  # data that only Keras understands goes unseen
        if feed.kind == "sequence":  # __getitem__ may count, cache or draw random numbers
            x = sandbox.copy(x, flavour.is_shared_by_copies)
        candidate = Feed.of(data.name, x, data.y, data.batch_size)
        if data.peeked:
            candidate.set_batches(data.peeked)
        candidate.specs(), candidate.target_specs()
        feed = candidate
    return feed, x
