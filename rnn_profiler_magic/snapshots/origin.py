"""A snapshot belongs to the run that began from the same state. This tells whether one did."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from rnn_profiler_magic.common import digests
from rnn_profiler_magic.seam import framework_objects
from rnn_profiler_magic.snapshots import randomness


@dataclass(frozen=True)
class Origin:
    weights: str  # a digest. Before there are any, of the generators that will draw them
    steps: int  # that the optimizers have taken
    seeds: str  # those that the user has given the frameworks


def now(weights: str | None, steps: int) -> Origin:
    drawn = weights or digests.of_text(json.dumps(randomness.read_generators()))
    return Origin(drawn, steps, ", ".join(map(str, sorted(set(framework_objects.seeds())))))


def objection(saved: Sequence[Origin], own: Origin, is_surely_own: bool) -> str | None:
    """Completes "The snapshot ...". `saved` begins with the state that the first run began in.

    A model that is built again without a seed has other weights. That is no objection where the
    snapshot is surely of this notebook.
    """
    if any(own.weights == each.weights for each in saved):
        return None
    if own.seeds != saved[0].seeds:
        was, is_now = saved[0].seeds or "none", own.seeds or "none"
        return f"began with another seed: it was {was}, and is {is_now}"
    if own.steps > max(each.steps for each in saved):
        return "is older than the model, which has trained further"
    if not is_surely_own:
        return (
            "began from other weights, in a kernel that may have been another notebook's. Seed the "
            "model, so that it begins the same each time"
        )
    return None
