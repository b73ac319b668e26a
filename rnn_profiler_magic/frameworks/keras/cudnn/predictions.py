"""Chooses the rows on which edits are tried, and measures what padding does to the predictions.

cuDNN needs the padding on the right, and writes zeros at padded timesteps, where the generic kernel
repeats the last output. The second is emulated, so that it can be measured on any machine.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rnn_profiler_magic.common import faults, nests
from rnn_profiler_magic.frameworks.keras import model_tree
from rnn_profiler_magic.frameworks.keras.cudnn import probe
from rnn_profiler_magic.frameworks.keras.feeds import Feed
from rnn_profiler_magic.frameworks.keras.fix import padding
from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.frameworks.keras.subject import KerasSubject
from rnn_profiler_magic.record.layers import Survey
from rnn_profiler_magic.verify import differences
from rnn_profiler_magic.verify.differences import Difference
from rnn_profiler_magic.verify.reference import Reference

_ROWS, _MADE_UP_ROWS = 64, 8


@dataclass(frozen=True)
class TrialRows:
    """A few rows of data on which a model is run before and after an edit."""

    inputs: Any
    targets: Any = None
    is_made_up: bool = False
    # These are set once the padding has been moved. They say which of the inputs were moved, and
    # where each timestep of each row came from.
    moved_inputs: tuple[int, ...] = ()
    origins: Any = None


def sample_of(
    flavour: Flavour, model: Any, looked_at: Sequence[tuple[Feed, Any]], survey: Survey
) -> TrialRows | None:
    """Return rows of the data, or made-up rows. If the model has masks, some rows are padded."""
    feed, source = looked_at[0] if looked_at else (None, None)
    specs = probe.input_specs(flavour, model, feed)
    if specs is None:
        return None
    count, sample = nests.leaves(specs)[0].shape[0], None
    if feed is not None:
        if feed.arrays is None and not feed.batches:
            with faults.expected():
                feed.sample_more(source)
        scans = (x for layer in survey.layers for x in layer.mask_scans if x.data == feed.name)
        bad_rows = next((scan.first_bad_rows for scan in scans if scan.bad_rows), ())
        sample = _rows_of(feed, count or _ROWS, bad_rows)
    if sample is None:
        inputs = nests.map_nest(lambda x: _made_up(model, x, count or _MADE_UP_ROWS), specs)
        sample = TrialRows(inputs, is_made_up=True)
    return _with_padding(sample, survey)


def _rows_of(feed: Feed, count: int, including: Sequence[int]) -> TrialRows | None:
    if (inputs := feed.some_rows(count, including)) is None:
        return None
    targets = None
    with faults.expected():  # The targets may not be arrays, or may have fewer rows.
        batches = tuple(x[1:2] for x in feed.batches if isinstance(x, tuple) and len(x) > 1)
        of_targets = dataclasses.replace(feed, arrays=feed.targets, batches=batches)
        targets = of_targets.some_rows(count, including)
    return TrialRows(inputs, targets)


def _made_up(model: Any, spec: nests.Spec, rows: int) -> Any:
    ones, random = (
        nests.Spec((rows, *spec.shape[1:]), spec.dtype).example(),
        np.random.RandomState(0),
    )
    if ones.dtype.kind == "f":  # Read as tokens these are all 1, which any vocabulary has.
        return (ones + random.uniform(0, 0.9, ones.shape)).astype(ones.dtype)
    sizes = [x.input_dim for _, x in model_tree.walk(model) if model_tree.is_a(x, "Embedding")]
    if ones.dtype.kind in "iu" and ones.ndim > 1 and min(sizes, default=0) > 1:
        return random.randint(1, min(*sizes, 100), ones.shape).astype(ones.dtype)
    return ones


def _padding_values(sample: TrialRows, survey: Survey) -> dict[int, Any]:
    """Return the padding value of each input that is as long as the masked sequences.

    The keys are the positions among the inputs.
    """
    lengths = {layer.timesteps for layer in survey.layers if layer.masked}
    return {
        position: False if leaf.dtype.kind == "b" else survey.mask_value
        for position, leaf in enumerate(nests.leaves(sample.inputs))
        if leaf.ndim > 1 and leaf.dtype.kind in "fiub" and {leaf.shape[1], None} & lengths
    }


def _with_padding(sample: TrialRows, survey: Survey) -> TrialRows:
    """Pad every other row if none is padded, as can happen with data that is sorted by length."""
    values, leaves = _padding_values(sample, survey), nests.leaves(sample.inputs)
    if not all(padding.real_timesteps(leaves[n], value).all() for n, value in values.items()):
        return sample
    for position, value in values.items():
        leaf = leaves[position] = leaves[position].copy()
        for row in range(0, len(leaf), 2):
            leaf[row, 1 + (leaf.shape[1] // 2 + row // 2) % max(1, leaf.shape[1] - 1) :] = value
    return dataclasses.replace(sample, inputs=_nested_like(sample.inputs, leaves))


def right_padded(sample: TrialRows, survey: Survey) -> TrialRows:
    leaves, origins = nests.leaves(sample.inputs), None
    moved: list[int] = []
    for position, value in _padding_values(sample, survey).items():
        is_real = padding.real_timesteps(leaves[position], value)
        if (is_real[:, 1:] > is_real[:, :-1]).any():
            (leaves[position],) = padding.moved_right([leaves[position]], value).arrays
            origins = origins if moved else np.argsort(~is_real, axis=1, kind="stable")
            moved.append(position)
    inputs = _nested_like(sample.inputs, leaves)
    return TrialRows(inputs, None, sample.is_made_up, tuple(moved), origins)


def _nested_like(nest: Any, leaves: list[Any]) -> Any:
    remaining = iter(leaves)
    return nests.map_nest(lambda _: next(remaining), nest)


def differing_on_cudnn(survey: Survey) -> set[str]:
    """Return the paths of the layers that get cuDNN, and so differ at padded timesteps."""
    return {
        layer.path
        for layer in survey.layers
        if layer.differs_on_cudnn
        and layer.masked is not False
        and layer.reaches_cudnn
        and not (survey.jit_compile and survey.flavour == "tf_keras")
        and not any(scan.bad_rows for scan in layer.mask_scans)
    }


class Predictions:
    """Compares other predictions with those of one model on some rows.

    An error that a model raises is passed on to the caller.
    """

    def __init__(
        self,
        flavour: Flavour,
        model: Any,
        sample: TrialRows,
        survey: Survey,
        is_profiled: bool = False,
    ) -> None:
        self._flavour, self._model, self._sample = flavour, model, sample
        self._is_profiled = is_profiled
        self.on_cudnn = frozenset(differing_on_cudnn(survey))
        self._references: dict[frozenset[str], Reference] = {}

    def moved_by(self, model: Any, sample: TrialRows, on_cudnn: Collection[str]) -> Difference:
        """Return how far `model`'s predictions differ, on a CPU or a GPU, whichever is worse.

        `on_cudnn` has the paths of its layers that are to be emulated as cuDNN for the GPU.
        """
        on_cpu = self._moved(frozenset(), model, sample, frozenset())
        if not (on_cudnn or self.on_cudnn):
            return on_cpu
        return differences.worst(on_cpu, self.moved_on_gpu(model, sample, on_cudnn))

    def moved_on_gpu(self, model: Any, sample: TrialRows, on_cudnn: Collection[str]) -> Difference:
        return self._moved(self.on_cudnn, model, sample, frozenset(on_cudnn))

    def _moved(
        self, before: frozenset[str], model: Any, sample: TrialRows, after: frozenset[str]
    ) -> Difference:
        if before not in self._references:
            self._references[before] = Reference(self._subject(self._model, before))
        reference = self._references[before]
        is_same = model is self._model and before == after
        result = (reference.subject if is_same else self._subject(model, after)).run(sample.inputs)
        found = reference.of_outputs(result)
        if sample.origins is None:
            return found
        # Outputs for each timestep move with the padding, but other outputs may have the same
        # shape by chance. So both orders are tried.
        restored = nests.map_nest(lambda x: _moved_back(x, sample.origins), result.outputs)
        in_old_order = reference.of_outputs(result._replace(outputs=restored))
        return min(found, in_old_order, key=lambda each: (not each.is_noise, each.largest))

    def _subject(self, model: Any, on_cudnn: Collection[str]) -> KerasSubject:
        return KerasSubject(
            self._flavour,
            model,
            self._sample.inputs,
            as_on_cudnn=on_cudnn,
            restarts_random_ops=not self._is_profiled,
        )


def _moved_back(output: Any, origins: Any) -> Any:
    if output.shape[:2] != origins.shape:
        return output
    restored = np.empty_like(output)
    restored[np.arange(len(output))[:, None], origins] = output
    return restored
