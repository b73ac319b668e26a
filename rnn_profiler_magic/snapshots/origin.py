"""Tells whether a snapshot comes from a run that began in the same state as this one."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from rnn_profiler_magic.common import digests
from rnn_profiler_magic.seam import framework_objects
from rnn_profiler_magic.snapshots import randomness


@dataclass(frozen=True)
class Origin:
    """The state in which training began."""

    weights: str  # a digest of the weights, or of the random generators if there are none yet
    steps: int  # how many steps the optimizers have taken
    seeds: str  # the seeds that the user has given the frameworks


def now(weights: str | None, steps: int) -> Origin:
    drawn = weights or digests.of_text(json.dumps(randomness.read_generators()))
    return Origin(drawn, steps, ", ".join(map(str, sorted(set(framework_objects.seeds())))))


def objection(saved: Sequence[Origin], own: Origin, is_surely_own: bool) -> str | None:
    """Say why the snapshot cannot be used, in words that follow "the snapshot", or return None.

    `saved` begins with the state in which the first run began. A model that is built again without
    a seed has different weights, which is accepted if the snapshot surely comes from this notebook.
    """
    if any(own.weights == each.weights for each in saved):
        return None
    if own.seeds != saved[0].seeds:
        was, is_now = saved[0].seeds or "none", own.seeds or "none"
        return f"began with a different seed: it was {was}, and is {is_now}"
    if own.steps > max(each.steps for each in saved):
        return "is older than the model, which has trained further"
    if not is_surely_own:
        return (
            "began from different weights, in a kernel that may have been another notebook's. Set "
            "a seed before building the model, so that it starts the same each time"
        )
    return None
