"""Keeps a survey and a series for each way in which a Keras model is run outside fit."""

from __future__ import annotations

import dataclasses
import weakref
from time import perf_counter
from typing import Any

from rnn_profiler_magic.capture.recorder import Recorder
from rnn_profiler_magic.capture.series import Series
from rnn_profiler_magic.common import faults, nests
from rnn_profiler_magic.frameworks.keras import model_tree
from rnn_profiler_magic.frameworks.keras.cudnn import layer_facts, surveying
from rnn_profiler_magic.frameworks.keras.cudnn.surveying import Data
from rnn_profiler_magic.frameworks.keras.feeds import Feed
from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.frameworks.keras.watching import fit_facts
from rnn_profiler_magic.frameworks.keras.watching.survey_cache import SurveyCache
from rnn_profiler_magic.record.events import FitStarted, Way
from rnn_profiler_magic.record.layers import Survey


class WatchedKerasModel:
    """Holds the model weakly, so that a loop which builds many models can free each one."""

    def __init__(
        self, model: Any, flavour: Flavour, recorder: Recorder, surveys: SurveyCache
    ) -> None:
        self._model, self.flavour = weakref.ref(model), flavour
        self._recorder, self._surveys = recorder, surveys
        self._facts = fit_facts.bare(0, model)
        self._gauges = flavour.gauges(weakref.proxy(model))
        self._looks: dict[str, tuple[FitStarted, Survey | None]] = {}
        self._profiling_s = 0.0
        self.all_series: dict[Way, Series] = {}
        self.has_recurrent_layers = bool(
            model_tree.recurrent(model) or layer_facts.loose_cells(model)
        )
        self.is_watched = self.has_recurrent_layers or isinstance(model, flavour.keras.Model)

    def has_looked(self, way: Way) -> bool:
        return way in self._looks

    def look(self, way: Way, data: Data, is_training: bool, function: Any = None) -> None:
        """Survey the model at its first call in this way. `function` may have made the call."""
        model, began, flavour = self._model(), perf_counter(), self.flavour
        facts, survey = self._facts, None
        with faults.contained("The layers could not be checked", self._recorder.note):
            looked_at = surveying.look_at(flavour, data)
            facts = fit_facts.describe(flavour, model, facts, looked_at[0], {})
            survey = self._surveys.find(flavour, model, [data], looked_at, is_training)
            facts = fit_facts.with_stray_layers(flavour, facts, survey)
            if function is not None:
                name = getattr(flavour.calls.source_of(function), "__name__", None)
                facts = dataclasses.replace(facts, function=name)
            survey = _in_context(survey, flavour, way, function)
        self._looks[way] = (dataclasses.replace(facts, steps_per_execution=1), survey)
        self._profiling_s += perf_counter() - began
        self._recorder.lines.claim(began)

    def series(self, way: Way) -> Series:
        if way not in self.all_series:
            facts, survey = self._looks.get(way) or next(reversed(self._looks.values()))
            if way == "eager step" and "direct call" in self._looks:
                facts, survey = self._looks["direct call"]
            if survey is not None:
                self._surveys.announce(-self._recorder.series - 1, facts, survey)
            facts = dataclasses.replace(facts, way=way)
            self.all_series[way] = Series(self._recorder, self._gauges, facts)
            self.all_series[way].add_profiling(self._profiling_s)
            self._profiling_s = 0.0
        return self.all_series[way]


def _in_context(survey: Survey, flavour: Flavour, way: Way, function: Any) -> Survey:
    """Correct the survey for a direct call, since `compile` affects only the model's methods."""
    if way not in ("direct call", "compiled call", "compiled step"):
        return survey
    uses_xla = function is not None and flavour.calls.uses_xla(function)
    return dataclasses.replace(
        survey,
        run_eagerly=way == "direct call",
        jit_compile=uses_xla,
        xla_forbids_cudnn=uses_xla and flavour.name == "keras3-tensorflow",
        in_own_function=function is not None,
    )


def one_batch(inputs: Any, targets: Any = None) -> Data:
    return Data("first batch", inputs, targets, nests.rows_in(inputs) or None, is_one_batch=True)


def traced_batch(inputs: Any) -> Data:
    """Describe a batch that is being traced, and of which only the shapes are known."""

    def spec(tensor: Any) -> nests.Spec:
        dtype = getattr(tensor.dtype, "name", str(tensor.dtype))
        return nests.Spec((None, *tensor.shape[1:]), dtype)

    declared = None
    with faults.expected():  # Some of the inputs may not be tensors.
        declared = (nests.map_nest(spec, inputs),)
    feed = Feed("data", "batch", declared=declared, batch_size=nests.rows_in(inputs) or None)
    return Data("data", feed)
