"""Checks and compares Keras models without training them."""

from __future__ import annotations

import dataclasses
from typing import Any

from rnn_profiler_magic.common import nests, own_work
from rnn_profiler_magic.frameworks.keras import feeds
from rnn_profiler_magic.frameworks.keras.cudnn import predictions, surveying
from rnn_profiler_magic.frameworks.keras.cudnn.surveying import Data, look_at, names_of
from rnn_profiler_magic.frameworks.keras.feeds import Feed
from rnn_profiler_magic.frameworks.keras.flavours import choosing
from rnn_profiler_magic.frameworks.keras.subject import KerasSubject
from rnn_profiler_magic.record.layers import Survey
from rnn_profiler_magic.verify import pairing
from rnn_profiler_magic.verify.comparison import NEEDS_ONE_BATCH, Pair
from rnn_profiler_magic.verify.differences import Difference
from rnn_profiler_magic.verify.reference import Reference
from rnn_profiler_magic.verify.subject import Subject


def owns(model: Any) -> bool:
    return choosing.package_of(model) is not None


def kind_of(model: Any) -> str:
    return choosing.flavour_of(model).name


def can_fix(model: Any) -> bool:
    """Say whether the model is built, so that it has weights to keep."""
    return bool(getattr(model, "built", False) and model.weights)


def survey(model: Any, data: Any, bad_data: type[ValueError]) -> Survey:
    return surveyed(model, data, bad_data)[0]


@own_work.unwatched()
def surveyed(
    model: Any, data: Any, bad_data: type[ValueError] = ValueError, measures_padding: bool = True
) -> tuple[Survey, list[tuple[Feed, Any]]]:
    """Return the model's survey, and what its data looked like."""
    flavour = choosing.flavour_of(model)
    survey = surveying.survey if measures_padding else surveying.probed
    if data is None:
        return dataclasses.replace(survey(flavour, model, []), names=names_of(model)), []
    x = _inputs(model, data)
    has_targets = x is not data and len(data) > 1
    given = Data("data", x, data[1] if has_targets else None)
    feed, source = look_at(flavour, given)
    if feed.row_count == 0:
        raise bad_data("the data is empty")
    found = survey(flavour, model, [(feed, source)])
    if found.problem and not found.is_ragged and not surveying.probed(flavour, model, []).problem:
        raise bad_data(f"the data does not fit the model: {found.problem}")
    return dataclasses.replace(found, names=names_of(model, x, given.y)), [(feed, source)]


def unread_masks(survey: Survey) -> list[str]:
    return [
        layer.path
        for layer in survey.layers
        if not layer.mask_scans and (layer.masked or (layer.masked is None and survey.problem))
    ]


def pair(before: Any, after: Any, data: Any) -> Pair:
    flavour = choosing.flavour_of(before)
    survey, looked_at = surveyed(before, data, measures_padding=False)
    sample = predictions.sample_of(flavour, before, looked_at, survey)
    if sample is None or sample.is_made_up:
        raise ValueError(NEEDS_ONE_BATCH)

    def subject_of(model: Any) -> Subject:
        return KerasSubject(flavour, model, sample.inputs, with_gradients=True, as_it_is=True)

    def on_cudnn() -> Difference | None:
        if not any(x.masked for x in survey.layers) or flavour.devices.gpu_ordinals(before):
            return None
        surveys = (survey, surveying.probed(flavour, after, looked_at))
        paths = [predictions.differing_on_cudnn(each) for each in surveys]
        if not any(paths):
            return None
        first, second = (
            KerasSubject(flavour, model, sample.inputs, as_on_cudnn=own)
            for model, own in zip((before, after), paths, strict=True)
        )
        pairing.paired(first.weights, second.weights).hand_over()
        return Reference(first).of_outputs(second.run(sample.inputs))

    return Pair(subject_of, on_cudnn)


def _inputs(model: Any, data: Any) -> Any:
    if feeds.kind_of(data) == "unknown" and not isinstance(data, tuple):
        raise TypeError(f"data must be arrays, a dataset or a PyDataset, not {type(data).__name__}")
    count = len(getattr(model, "_inputs", None) or vars(model).get("inputs") or ())
    is_tuple = isinstance(data, tuple) and count == len(data)
    if is_tuple and not isinstance(data[0], tuple | list | dict):
        return data
    return nests.inputs_of(data)
