"""Gives a second model the first one's weights, and compares what both compute."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.crossing import sandbox
from rnn_profiler_magic.verify import pairing, timing
from rnn_profiler_magic.verify.differences import Difference
from rnn_profiler_magic.verify.pairing import Pairing
from rnn_profiler_magic.verify.reference import Reference
from rnn_profiler_magic.verify.subject import Subject
from rnn_profiler_magic.verify.timing import Timing


@dataclass(frozen=True, kw_only=True)
class Compared:
    pairing: Pairing
    outputs: Difference
    gradients: Difference
    shapes: tuple[list[tuple[int, ...]], ...]  # the shapes of each model's outputs
    dropout_rates: tuple[list[float], ...]
    timing: Timing | None  # None if a model cannot repeat its step
    cure: str | None  # an edit to the second model that was seen to make its outputs agree


def compared(reference: Reference, second: Subject) -> Compared:
    """Compare the second model with the reference. Errors from the second model pass through."""
    first = reference.subject
    partners = pairing.paired(first.weights, second.weights)
    partners.hand_over()
    result = second.run(second.inputs)
    outputs, timed = reference.of_outputs(result), None
    with faults.expected(), sandbox.leaving_no_trace(), second.keeping_states():
        timed = timing.interleaved(first.step(first.inputs), second.step(second.inputs))
    return Compared(
        pairing=partners,
        outputs=outputs,
        gradients=reference.of_gradients(result, partners),
        shapes=tuple(
            [array.shape for array in each.named_outputs().values()]
            for each in (reference.result, result)
        ),
        dropout_rates=(first.dropout_rates, second.dropout_rates),
        timing=timed,
        cure=None if outputs.is_noise else _cure(reference, second),
    )


def _cure(reference: Reference, second: Subject) -> str | None:
    for name, edit in second.suspects().items():
        edit()
        with faults.expected():
            if reference.of_outputs(second.run(second.inputs)).is_noise:
                return name
    return None


class Pair(NamedTuple):
    """How a framework runs the two models that are compared."""

    subject_of: Callable[[Any], Subject]
    # This measures what would differ only on cuDNN, where that can be emulated.
    on_cudnn: Callable[[], Difference | None] = lambda: None


NEEDS_ONE_BATCH = "this data cannot be read without using it up. Pass one batch of it"
