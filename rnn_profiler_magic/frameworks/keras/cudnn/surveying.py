"""Surveys a copy of the model, because tracing changes the model that is traced."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rnn_profiler_magic.common import expressions, faults, nests
from rnn_profiler_magic.crossing import missing, sandbox
from rnn_profiler_magic.frameworks.keras import feeds, model_tree, subject
from rnn_profiler_magic.frameworks.keras.cudnn import padding_effects, probe
from rnn_profiler_magic.frameworks.keras.feeds import Feed
from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.record.layers import Names, Survey


class Data(NamedTuple):
    name: str
    x: Any
    y: Any = None
    batch_size: int | None = None
    peeked: Sequence[Any] = ()  # batches that were taken from a generator and put back
    sample_weight: Any = None
    is_one_batch: bool = False


def survey(
    flavour: Flavour, model: Any, looked_at: Sequence[tuple[Feed, Any]], is_training: bool = True
) -> Survey:
    """Find each layer's kernel, and measure how cuDNN would change masked layers' predictions."""
    found = probed(flavour, model, looked_at, is_training)
    return padding_effects.added_to(found, flavour, model, looked_at)


def probed(
    flavour: Flavour, model: Any, looked_at: Sequence[tuple[Feed, Any]], is_training: bool = True
) -> Survey:
    """Find each layer's kernel, without measuring any predictions."""
    with sandbox.leaving_no_trace():
        copy = sandbox.sealed_copy(model, flavour.dispatch.is_shared_by_copies)
        found = probe.survey(flavour, copy, looked_at, is_training)
    if not looked_at:
        return found
    feed, source = looked_at[0]
    if found.layers and (found.problem or feed.specs() is None) and feed.kind != "batch":
        found = replace(
            found, failure=_failure(flavour, model, feed, source), is_ragged=feeds.is_ragged(source)
        )
    return found


def _failure(flavour: Flavour, model: Any, feed: Feed, source: Any) -> str | None:
    """Really call a copy of the model, and return its error or None.

    This confirms a failed dry run, which can fail where the model itself would not.
    """
    inputs = None
    with faults.expected():
        if feeds.is_ragged(source):
            inputs = feeds.ragged_example(source)
        elif not any(layer.stateful for _, layer in model_tree.recurrent(model)):
            inputs = nests.map_nest(feeds.for_keras, feed.some_rows(2))
    if inputs is None:
        return None
    try:
        with subject.without_a_trace(flavour):
            subject.copy_of(flavour, model)(inputs)
    except Exception as error:
        # A model with a train_step of its own needs no `call`, and a copy may lack something.
        is_telling = not isinstance(error, NotImplementedError) and not missing.is_cause_of(
            str(error)
        )
        return faults.telling_line(error) if is_telling else None
    return None


def names_of(model: Any, x: Any = None, y: Any = None) -> Names:
    found = {"model": model, "x": x, "y": y}
    known = {part: name for part, obj in found.items() if (name := expressions.leading_to(obj))}
    return Names(**known, has_x="x" in known)


def look_at(flavour: Flavour, data: Data) -> tuple[Feed, Any]:
    """Return a Feed that describes the data, and a source from which more can safely be read."""
    x = data.x
    if isinstance(x, Feed):
        return x, None
    feed = Feed(data.name, feeds.kind_of(x))
    # Data of a kind that only Keras can read is not looked at.
    with faults.expected(), contextlib.ExitStack() as stack:
        if feed.kind == "sequence":  # Its `__getitem__` may change state, so read a copy.
            stack.enter_context(sandbox.leaving_no_trace())
            x = sandbox.sealed_copy(
                x, flavour.dispatch.is_shared_by_copies, may_use_local_modules=False
            )
        candidate = (
            Feed.of_batch(data.name, x, data.y)
            if data.is_one_batch
            else Feed.of(data.name, x, data.y, data.batch_size)
        )
        if data.peeked:
            candidate.set_batches(data.peeked)
        candidate.sample_weight = data.sample_weight
        candidate.specs(), candidate.target_specs()
        feed = candidate
        return feed, x
    return feed, x if feeds.is_ragged(x) else None
