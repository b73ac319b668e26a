"""Makes the edits that give a model cuDNN, and keeps only those that are seen to work.

An edit stays if the new verdict is `cudnn`, and if it keeps the maths where it should.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.cudnn import verdicts
from rnn_profiler_magic.cudnn.verdicts import Verdict
from rnn_profiler_magic.frameworks.keras import models
from rnn_profiler_magic.frameworks.keras.cudnn import predictions, reasons, surveying
from rnn_profiler_magic.frameworks.keras.cudnn.predictions import Predictions
from rnn_profiler_magic.frameworks.keras.feeds import Feed
from rnn_profiler_magic.frameworks.keras.fix import edits, planning
from rnn_profiler_magic.frameworks.keras.fix.edits import Edit
from rnn_profiler_magic.frameworks.keras.fix.planning import Plan
from rnn_profiler_magic.frameworks.keras.fix.trial import Trial
from rnn_profiler_magic.frameworks.keras.flavours import choosing
from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.record.layers import Survey
from rnn_profiler_magic.verify.differences import Difference


@dataclass
class Fixed:
    model: Any
    survey: Survey  # the new model's survey, on data that is padded as it needs
    edits: list[Edit]
    needs_right_padding: bool = False
    padding: Difference | None = None  # what moving the padding does to the new model
    difference: Difference | None = None  # None if nothing could be predicted
    is_on_made_up_rows: bool = True
    was_trained: bool = False  # whether the edits that keep the maths were tried in training
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by the layer's path


def fix(model: Any, data: Any, change_maths: bool) -> tuple[Fixed, Survey]:
    """Return the fixed model, and the survey of the original one."""
    flavour = choosing.flavour_of(model)
    if not models.can_fix(model):
        if not isinstance(model, flavour.keras.Model):
            raise TypeError("expected a Keras model, not a single layer that has no weights yet")
        raise ValueError("the model is not built, so it has no weights to keep. Call it once first")
    survey, looked_at = models.surveyed(model, data)
    if survey.failure:
        raise ValueError(f"the data does not fit the model: {survey.failure}")
    return Fixer(flavour, model, looked_at, survey).run(change_maths), survey


class Fixer:
    def __init__(
        self, flavour: Flavour, model: Any, looked_at: list[tuple[Feed, Any]], survey: Survey
    ) -> None:
        self._flavour, self._model, self._survey = flavour, model, survey
        self._looked_at = looked_at
        self._sample = sample = predictions.sample_of(flavour, model, looked_at, survey)
        self._trial = Trial(flavour, model, sample.inputs, sample.targets) if sample else None

    def run(self, change_maths: bool) -> Fixed:
        plan, skipped = planning.planned(self._survey, change_maths)
        while True:
            plan = {path: own for path, own in plan.items() if path not in skipped}
            if failed := _culprits(plan, self._failure):
                skipped |= failed
                continue
            fixed = self._attempt(plan, change_maths)
            found = verdicts.of_survey(fixed.survey)
            left = {x.path: _why(x, fixed, self._survey) for x in found if x.kernel != "cudnn"}
            in_vain = {
                path: why
                for path in plan
                for inner, why in left.items()
                if f"{inner}/".startswith(f"{path}/")
            }
            if not (refused := in_vain or _culprits(plan, self._objection)):
                self._measure(fixed)
                refused = {} if change_maths else _if_moved(plan, fixed.difference)
            if not refused:
                fixed.skipped = left | skipped
                return fixed
            skipped |= refused

    def _failure(self, made: list[Edit]) -> str | None:
        edits.applied(self._flavour, self._model, made)
        return None

    def _objection(self, made: list[Edit]) -> str | None:
        """Try the edits that should keep the maths on a copy. Return why they fail, or None."""
        keeping = [edit for edit in made if not edit.changes_maths]
        exact = _exact(made)
        trials = [(exact, False)] if exact == keeping else [(exact, False), (keeping, True)]
        for own, only_predictions in trials:
            if own and self._trial:
                edited = edits.applied(self._flavour, self._model, own)
                if found := self._trial.objection(edited, only_predictions):
                    return f"The edit should have kept the maths, but it {found}."
        return None

    def _attempt(self, plan: Plan, change_maths: bool) -> Fixed:
        flavour, before = self._flavour, self._survey
        made = [edit for own in plan.values() for edit in own]
        held = [x for x in before.layers if x.path in planning.held_by_xla(before)]
        may_leave_xla = change_maths or all(x.moves_on_cudnn is None for x in held)
        if (made or held) and may_leave_xla and edits.needs_xla_off(before):
            made.append(edits.without_xla(before.layers[0]))
        new = edits.applied(flavour, self._model, made)
        fixed = Fixed(
            new, surveying.probed(flavour, new, self._looked_at) if made else before, made
        )
        scans = [
            x for layer in fixed.survey.layers if layer.reaches_cudnn for x in layer.mask_scans
        ]
        if any(scan.bad_rows for scan in scans) and not any(scan.empty for scan in scans):
            with faults.expected():  # If this fails, the layers are skipped because of their masks.
                self._consider_padding(fixed, change_maths)
        return fixed

    def _consider_padding(self, fixed: Fixed, change_maths: bool) -> None:
        assert self._sample is not None
        padded = predictions.right_padded(self._sample, self._survey)
        if not padded.moved_inputs:
            return
        looked_at = [(Feed.of("data", padded.inputs), None)]
        survey = surveying.probed(self._flavour, fixed.model, looked_at)
        unmoved = Predictions(self._flavour, fixed.model, self._sample, fixed.survey)
        fixed.padding = unmoved.moved_by(
            fixed.model, padded, predictions.differing_on_cudnn(survey)
        )
        if fixed.padding.is_noise or change_maths:
            fixed.survey, fixed.needs_right_padding = survey, True

    def _measure(self, fixed: Fixed) -> None:
        if (sample := self._sample) is None or self._trial is None:
            return
        fixed.is_on_made_up_rows = sample.is_made_up
        fixed.was_trained = bool(_exact(fixed.edits)) and self._trial.can_train
        before = Predictions(self._flavour, self._model, sample, self._survey)
        on_cudnn = predictions.differing_on_cudnn(fixed.survey)
        is_all_tried = fixed.was_trained and _exact(fixed.edits) == fixed.edits
        if is_all_tried and not (fixed.needs_right_padding or on_cudnn or before.on_cudnn):
            fixed.difference = self._trial.latest_move
            return
        if fixed.needs_right_padding:
            sample = predictions.right_padded(sample, self._survey)
        with faults.expected():  # It fails for a model that needs more than its inputs.
            fixed.difference = before.moved_by(fixed.model, sample, on_cudnn)


def _exact(made: list[Edit]) -> list[Edit]:
    """Return the edits to layers after which a model must train just as before."""
    keeping = (edit for edit in made if not (edit.changes_maths or edit.converts_legacy_layer))
    return [edit for edit in keeping if edit.argument != "jit_compile"]


def _culprits(plan: Plan, check: Callable[[list[Edit]], str | None]) -> dict[str, str]:
    """Return why each layer's edits fail. Layers are tried alone only if they fail together."""

    def complaint(*paths: str) -> str | None:
        try:
            return check([edit for path in paths for edit in plan[path]])
        except Exception as error:  # The model's own code may rely on the layer as it was.
            return f"The edit failed: {faults.telling_line(error).rstrip('.')}."

    if not plan or (together := complaint(*plan)) is None:
        return {}
    alone = {path: why for path in plan if len(plan) > 1 and (why := complaint(path))}
    return alone or dict.fromkeys(plan, together)


def _if_moved(plan: Plan, moved: Difference | None) -> dict[str, str]:
    """Refuse every edit if the whole new model, as a GPU would run it, predicts differently."""
    if moved is None or moved.is_noise:
        return {}
    why = f"On a GPU the edits would move the predictions by {moved.largest:.2g}."
    return dict.fromkeys(plan, why)


def _why(verdict: Verdict, fixed: Fixed, before: Survey) -> str:
    ids = {reason.id for reason in verdict.reasons}
    if "mask-rejected" in ids and fixed.padding and not fixed.needs_right_padding:
        return (
            "cuDNN needs the padding on the right, and that moves this model's predictions by "
            f"{fixed.padding.largest:.2g}. To do it all the same, pass `change_maths=True`."
        )
    moving = [x for x in before.layers if x.moves_on_cudnn is not None and x.reaches_cudnn]
    if "jit_compile" in ids and moving:
        return f"{reasons.zeros_text(moving[0])} To turn XLA off, pass `change_maths=True`."
    return " ".join([*map(str, verdict.reasons), *verdict.notes]) or "Its kernel is not known."
