"""Measures whether a rewritten model computes the same as the old one, and how much faster."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rnn_profiler_magic.api.run import Displayable
from rnn_profiler_magic.common import document as d
from rnn_profiler_magic.common import faults, own_work, words
from rnn_profiler_magic.crossing import missing
from rnn_profiler_magic.findings import speedups
from rnn_profiler_magic.seam import models
from rnn_profiler_magic.verify import comparison
from rnn_profiler_magic.verify.comparison import Compared
from rnn_profiler_magic.verify.differences import Difference
from rnn_profiler_magic.verify.reference import PENALTY, Reference
from rnn_profiler_magic.verify.subject import Subject, Weight

_MOST_NAMES = 6


class ModelComparison(Displayable):
    """What `compare` has measured. It is true if the models agree, and displays as a table.

    It has `is_same`, `max_difference`, `max_gradient_difference`, `speedup` and `speedup_range`.
    """

    def __init__(self, found: Compared | str, on_cudnn: Difference | None = None) -> None:
        """`found` is the comparison, or the second model's error if that model could not run."""
        self._found, self._on_cudnn = found, on_cudnn
        self.is_same = False
        self.max_difference = self.max_gradient_difference = math.inf
        self.speedup: float | None = None
        self.speedup_range: tuple[float, float] | None = None
        if isinstance(found, Compared):
            outputs = [found.outputs, on_cudnn] if on_cudnn else [found.outputs]
            self.is_same = all(each.is_noise for each in (*outputs, found.gradients))
            self.max_difference = max(each.largest for each in outputs)
            self.max_gradient_difference = found.gradients.largest
            if found.timing:
                self.speedup, self.speedup_range = found.timing.speedup, found.timing.speedup_range

    def __bool__(self) -> bool:
        """Return `is_same`, so that `assert compare(...)` fails for models that differ."""
        return self.is_same

    def __repr__(self) -> str:
        return f"<{self._verdict()}>"

    def _verdict(self) -> str:
        found = self._found
        if isinstance(found, str):
            return f"Not the same: the second model cannot run on this data. {found}"
        if not self.is_same:
            cure = f" With `{found.cure}` in the second model, they agree." if found.cure else ""
            return f"Not the same: {self._first_difference(found)}.{cure}"
        if self.speedup is None or self.speedup_range is None:
            return "The same outputs and gradients."
        is_clear = speedups.direction(self.speedup, self.speedup_range)
        speed = speedups.in_words(self.speedup, self.speedup_range)
        return f"The same outputs and gradients, and {speed if is_clear else 'as fast'}."

    def _first_difference(self, found: Compared) -> str:
        if found.shapes[0] != found.shapes[1]:
            old, new = (", ".join(map(str, each)) or "nothing" for each in found.shapes)
            return f"the outputs' shapes are {old} before, and {new} after"
        if not found.outputs.is_noise:
            what = "penalties of the regularizers" if found.outputs.where == PENALTY else "outputs"
            return f"the {what} differ by {found.outputs.largest:.2g}"
        if not found.gradients.is_noise:
            return f"the outputs agree, but the gradient of {found.gradients.where} does not"
        return (
            f"on a GPU the outputs would differ by {self.max_difference:.2g}, because cuDNN "
            "writes zeros at padded timesteps"
        )

    def _blocks(self) -> Sequence[d.Block]:
        blocks: list[d.Block] = [d.Headline(self._verdict(), "good" if self.is_same else "bad")]
        if isinstance(found := self._found, Compared):
            rows = [_row("Outputs", found.outputs), _row("Gradients", found.gradients)]
            if self._on_cudnn:
                rows.append(_row("Outputs on cuDNN (emulated)", self._on_cudnn))
            blocks.append(d.Table(["Compared", "Largest difference", "Own noise", "Result"], rows))
            blocks += map(d.Paragraph, _remarks(found))
        return blocks


def _row(name: str, found: Difference) -> list[d.Cell]:
    mark = d.Mark("✓ same", "good") if found.is_noise else d.Mark("✕ different", "bad")
    return [name, f"{found.largest:.2g}", f"{found.noise:.2g}", mark]


def _remarks(found: Compared) -> Iterator[str]:
    if timing := found.timing:
        low, high = timing.speedup_range
        yield (
            f"A pass forward and backward takes {words.seconds(timing.before_s)} before and "
            f"{words.seconds(timing.after_s)} after: {timing.speedup:.2f}× ({low:.2f}–{high:.2f}), "
            f"over {timing.rounds} alternating rounds."
        )
    else:
        yield "The models were not timed, because one of them could not repeat its pass."
    partners = found.pairing
    count = sum(weight.is_float for weight in partners.pairs)
    yield f"The second model was given {words.count(count, 'weight')} of the first."
    lists = {
        "Matched by their shapes alone": partners.by_shape,
        "No match in the second model": partners.only_first,
        "No match in the first model, so left as they were": partners.only_second,
    }
    for title, weights in lists.items():
        if names := _listed(weights):
            yield f"{title}: {names}."
    if found.dropout_rates[0] != found.dropout_rates[1]:
        old, new = (", ".join(map(str, each)) or "none" for each in found.dropout_rates)
        yield f"Dropout was off, and its rates differ: {old} before, and {new} after."


def _listed(weights: Sequence[Weight]) -> str:
    names = [f"`{weight.name}` {weight.shape}" for weight in weights if weight.is_float]
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


@own_work.unwatched()
def compare(before: Any, after: Any, data: Any) -> ModelComparison:
    """Measure whether two models give the same outputs and gradients, and which is faster.

    Both are Keras models, or both are torch modules. A copy of `after` is given the weights of
    `before`, and neither model is changed. `data` is what you would pass to `check`.
    """
    expected = "two Keras models or two torch modules"
    kinds = [models.of(x, expected).kind_of(x) for x in (before, after)]
    if kinds[0] != kinds[1]:
        raise TypeError(f"expected {expected}, not one of {kinds[0]} and one of {kinds[1]}")
    if data is None:
        raise TypeError("compare needs data: a batch of inputs, or what you would train on")
    pair = models.of(before).pair(before, after, data)
    found = _measured(before, after, pair.subject_of)
    return ModelComparison(found, None if isinstance(found, str) else pair.on_cudnn())


def _measured(before: Any, after: Any, subject_of: Callable[[Any], Subject]) -> Compared | str:
    """Return the comparison, or the second model's error if it cannot run on the data."""
    try:
        reference = Reference(subject_of(before))
    except Exception as error:
        cause = faults.telling_line(error)
        raise ValueError(f"the first model cannot be run on this data: {cause}") from None
    try:
        return comparison.compared(reference, subject_of(after))
    except Exception as error:
        cause = faults.telling_line(error)
    if missing.is_cause_of(cause):  # That says nothing about what the model computes.
        raise ValueError(f"the second model cannot be copied: {cause}")
    return cause
