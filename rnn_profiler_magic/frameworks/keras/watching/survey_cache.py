"""Decides which of a cell's fits need a survey. A loop of short fits cannot afford one each."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rnn_profiler_magic.capture.recorder import Recorder
from rnn_profiler_magic.common import faults, nests
from rnn_profiler_magic.common.ownership import is_users
from rnn_profiler_magic.frameworks.keras import model_tree
from rnn_profiler_magic.frameworks.keras.cudnn import model_digest, surveying
from rnn_profiler_magic.frameworks.keras.cudnn.surveying import Data
from rnn_profiler_magic.frameworks.keras.feeds import Feed
from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.frameworks.keras.watching import fit_facts
from rnn_profiler_magic.record.events import FitStarted, ModelNamed, Surveyed
from rnn_profiler_magic.record.layers import Survey

_FREE_REPEATS = 3
_MOST_RENAMED = 200  # A search may fit thousands of models.
_REPEAT_SHARE = 0.05  # Any further repeats may take this share of the cell's time.


@dataclass
class _Earlier:
    found: Survey
    compiled_with: tuple[Any, ...]
    specs: Any
    inputs: list[Callable[[], Any]]  # They are weak references, as a later slice may reuse an id().

    @property
    def is_masked(self) -> bool:
        return any(layer.masked for layer in self.found.layers)

    @property
    def has_bad_masks(self) -> bool:
        return any(scan.bad_rows for layer in self.found.layers for scan in layer.mask_scans)

    def holds_for(self, specs: Any, inputs: list[Any]) -> bool:
        is_same_data = [id(each()) for each in self.inputs] == list(map(id, inputs))
        return specs == self.specs and (is_same_data or not self.is_masked)


class SurveyCache:
    def __init__(self, recorder: Recorder) -> None:
        self._plan = recorder.plan
        self._emit, self._now, self._note = recorder.emit, recorder.now, recorder.note
        self._earlier: weakref.WeakKeyDictionary[Any, _Earlier] = weakref.WeakKeyDictionary()
        self._repeats_s: list[float] = []
        self._announced: dict[int, Survey] = {}

    def announce(self, fit: int, facts: FitStarted, survey: Survey) -> None:
        """Record the survey if it has changed. The latest one holds for the model's next loop."""
        if self._announced.get(facts.model_number) != survey:
            self._announced[facts.model_number] = survey
            self._emit(Surveyed(self._now(), fit, facts.model, survey, facts.model_number))

    def rename_models(self) -> None:
        """Record each model's name at the end of the cell, when other variables may hold it."""
        alive = {fit_facts.number_of(model): model for model in list(self._earlier)}
        for number, survey in list(self._announced.items())[-_MOST_RENAMED:]:
            expression = surveying.names_of(alive.get(number)).model
            if expression != survey.names.model:
                self._emit(ModelNamed(self._now(), number, expression))

    def find(
        self,
        flavour: Flavour,
        model: Any,
        data: Sequence[Data],
        training: tuple[Feed, Any],
        is_training: bool = True,
    ) -> Survey:
        """Return a survey that holds. `training` is what `look_at` made of the first of `data`."""
        dispatch = flavour.dispatch
        compiled_with = (
            *(getattr(model, name, None) for name in ("jit_compile", "run_eagerly")),
            dispatch.xla_forbids_cudnn(model),
            dispatch.settings_against_cudnn(),
            # Keras's own layers get the same kernels for inference.
            is_training or not any(is_users(type(x).__module__) for _, x in model_tree.walk(model)),
        )
        specs, inputs = training[0].specs(), nests.leaves([each.x for each in data])
        earlier = self._earlier.get(model)
        if earlier and earlier.compiled_with == compiled_with:
            # The report shows the latest survey, and a clean one must not hide a rejected mask.
            if earlier.has_bad_masks or earlier.holds_for(specs, inputs):
                return earlier.found
            if not self._can_repeat():
                if earlier.is_masked:
                    self._note("To save time, the masks of some later fits were not checked.")
                return earlier.found
        began = self._now()
        digest, known = None, self._plan.known_models
        if known is not None and specs is not None and not self._plan.is_retry:
            with faults.expected():  # Without a digest, it is surveyed in each cell.
                context = (compiled_with, specs, training[0].target_specs())
                digest = model_digest.of(flavour, model, context)
        if known and digest in known and _holds_for_any_data(known[digest].survey):
            found = known[digest].survey
        else:
            others = [surveying.look_at(flavour, each) for each in data[1:]]
            found = surveying.survey(flavour, model, [training, *others], is_training)
            found = dataclasses.replace(found, digest=digest)
        found = dataclasses.replace(found, names=surveying.names_of(model, data[0].x, data[0].y))
        if earlier:
            self._repeats_s.append(self._now() - began)
        self._earlier[model] = _Earlier(found, compiled_with, specs, list(map(_weak, inputs)))
        return found

    def _can_repeat(self) -> bool:
        spent_s = self._repeats_s
        return len(spent_s) < _FREE_REPEATS or sum(spent_s) < _REPEAT_SHARE * self._now()


def _holds_for_any_data(survey: Survey) -> bool:
    is_unmasked = all(layer.masked is False for layer in survey.layers)
    return is_unmasked and not (survey.problem or survey.failure)


def _weak(value: Any) -> Callable[[], Any]:
    try:
        return weakref.ref(value)
    except TypeError:  # It is a list, which then counts as new data each time.
        return lambda: None
