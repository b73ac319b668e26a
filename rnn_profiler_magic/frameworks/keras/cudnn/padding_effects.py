"""Measures whether getting cuDNN would change the predictions of a model with masks.

The advice can then say "same maths" or "changes the maths" from a measurement.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rnn_profiler_magic.common import expressions, faults, nests
from rnn_profiler_magic.frameworks.keras.cudnn import predictions
from rnn_profiler_magic.frameworks.keras.cudnn.predictions import Predictions, TrialRows
from rnn_profiler_magic.frameworks.keras.feeds import Feed
from rnn_profiler_magic.frameworks.keras.fix import edits
from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.record.layers import MaskScan, Names, Survey

_LARGEST = 1e18  # A record cannot hold infinity.


def added_to(
    survey: Survey, flavour: Flavour, model: Any, looked_at: Sequence[tuple[Feed, Any]]
) -> Survey:
    """Return the survey with the measurements added. Any that fail are left out."""
    for feed, source in looked_at:
        scans = (x for layer in survey.layers for x in layer.mask_scans if x.data == feed.name)
        if any(scan.left_padded or scan.holed for scan in scans):
            with faults.expected():
                sample = predictions.sample_of(flavour, model, [(feed, source)], survey)
                assert sample is not None
                padded = predictions.right_padded(sample, survey)
                survey = _with_variables(survey, feed, padded)
                if padded.moved_inputs and survey.padding_matters is None:
                    survey = _with_right_padding(survey, flavour, model, sample, padded)
    with faults.expected():
        return _with_moves_on_cudnn(survey, flavour, model, looked_at)
    return survey


def _with_right_padding(
    survey: Survey, flavour: Flavour, model: Any, sample: TrialRows, padded: TrialRows
) -> Survey:
    """Record whether moving the padding to the right changes the predictions.

    Layers that were kept off cuDNN only by their masks are measured as if they ran on cuDNN.
    """
    mended = replace(survey, layers=tuple(replace(x, mask_scans=()) for x in survey.layers))
    before = Predictions(flavour, model, sample, survey, is_profiled=True)
    moved = before.moved_by(model, padded, predictions.differing_on_cudnn(mended))
    return replace(survey, padding_matters=not moved.is_noise)


def _with_moves_on_cudnn(
    survey: Survey, flavour: Flavour, model: Any, looked_at: Sequence[tuple[Feed, Any]]
) -> Survey:
    """Record how far the predictions would move if each masked layer were edited onto cuDNN."""
    on_cudnn = predictions.differing_on_cudnn(survey)
    paths = [
        layer.path
        for layer in survey.layers
        if layer.masked
        and layer.differs_on_cudnn
        and layer.path not in on_cudnn
        and (edits.for_cudnn(layer) or edits.needs_xla_off(survey))
    ]
    sample = predictions.sample_of(flavour, model, looked_at, survey) if paths else None
    if sample is None:
        return survey
    sample = TrialRows(predictions.right_padded(sample, survey).inputs)
    before = Predictions(flavour, model, sample, survey, is_profiled=True)
    moves = {path: before.moved_on_gpu(model, sample, {*on_cudnn, path}) for path in paths}
    large = {path: min(x.largest, _LARGEST) for path, x in moves.items() if not x.is_noise}
    layers = tuple(replace(x, moves_on_cudnn=large.get(x.path)) for x in survey.layers)
    return replace(survey, layers=layers)


def _with_variables(survey: Survey, feed: Feed, padded: TrialRows) -> Survey:
    """Record the names of the arrays to pass to `pad_right`, which cannot fix a dataset."""
    if feed.arrays is None or not padded.moved_inputs:
        return survey
    inputs = [nests.leaves(feed.arrays)[position] for position in padded.moved_inputs]
    first, *others = (expressions.leading_to(each) or Names().x for each in inputs)
    per_step = tuple(
        expressions.leading_to(leaf) or placeholder
        for nest, placeholder in ((feed.targets, Names().y), (feed.sample_weight, "YOUR_WEIGHTS"))
        for leaf in nests.leaves(nest)
        if survey.has_targets_per_step
        and nests.rows(leaf, 0, 1).shape[1:2] == padded.origins.shape[1:]
        and not any(leaf is each for each in inputs)
    )

    def named(scan: MaskScan) -> MaskScan:
        if scan.data != feed.name:
            return scan
        return replace(
            scan, variable=first, other_variables=tuple(others), per_step_variables=per_step
        )

    layers = (replace(x, mask_scans=tuple(map(named, x.mask_scans))) for x in survey.layers)
    return replace(survey, layers=tuple(layers))
