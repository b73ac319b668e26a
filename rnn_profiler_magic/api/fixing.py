"""From a model that falls back to one that gets cuDNN."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rnn_profiler_magic.api.run import Displayable
from rnn_profiler_magic.common import document as d
from rnn_profiler_magic.common import own_work, words
from rnn_profiler_magic.cudnn import verdicts
from rnn_profiler_magic.frameworks.keras import models
from rnn_profiler_magic.frameworks.keras.cudnn import reasons
from rnn_profiler_magic.frameworks.keras.fix import fixing, padding, planning, source_lines
from rnn_profiler_magic.frameworks.keras.fix.edits import Edit
from rnn_profiler_magic.frameworks.keras.fix.training import STEPS
from rnn_profiler_magic.frameworks.keras.flavours import choosing
from rnn_profiler_magic.record.layers import Survey
from rnn_profiler_magic.report import layer_tables

_PAD_AT_THE_SOURCE = 'pad_sequences(…, padding="post")'


@dataclass(frozen=True)
class Applied:
    path: str  # of the layer or the model, or "data"
    edit: str
    source: str  # the line that makes the same edit in your own code
    changes_maths: bool


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


class Fix(Displayable):
    """A new `model`, the edits `applied`, the layers `skipped`, and the `max_difference`."""

    def __init__(self, fixed: fixing.Fixed, before: Survey) -> None:
        self.model = fixed.model
        self.applied = [_applied(fixed.model, edit, before) for edit in fixed.edits]
        if fixed.needs_right_padding and fixed.padding:
            source = "; ".join(reasons.pad_right_lines(before) or [_PAD_AT_THE_SOURCE])
            changes_maths = not fixed.padding.is_noise
            self.applied.append(Applied("data", "pad on the right", source, changes_maths))
        self.skipped = [Skipped(path, reason) for path, reason in fixed.skipped.items()]
        self.max_difference = fixed.difference.largest if fixed.difference else None
        self._moves_targets = before.has_targets_per_step
        self._fixed, self._verdicts = fixed, verdicts.of_survey(fixed.survey)

    def _blocks(self) -> Sequence[d.Block]:
        blocks: list[d.Block] = [self._headline(), *map(d.Paragraph, self._remarks())]
        if self.applied:
            rows = [
                [x.path[-80:], x.edit, "changes" if x.changes_maths else "same", f"`{x.source}`"]
                for x in self.applied
            ]
            blocks.append(d.Table(["Where", "Edit", "Maths", "Or write"], rows, has_prose=True))
        if self.skipped:
            rows = [[each.path[-80:], each.reason] for each in self.skipped]
            blocks += [d.Heading("Skipped"), d.Table(["Layer", "Why"], rows, has_prose=True)]
        return [*blocks, d.Heading("The new model"), *layer_tables.blocks(self._verdicts)]

    def _headline(self) -> d.Headline:
        count = sum(verdict.kernel == "cudnn" for verdict in self._verdicts)
        text = (
            f"{words.count(len(self.applied), 'edit')}: {count} of "
            f"{words.count(len(self._verdicts), 'recurrent layer')} would get cuDNN on a GPU."
        )
        return d.Headline(text, "warning" if self.skipped else "good")

    def _remarks(self) -> Iterator[str]:
        fixed = self._fixed
        yield self._measurement()
        if any(each.changes_maths for each in self.applied):
            yield "The maths has changed, so train again. The old weights are only a start."
        elif fixed.was_trained:
            yield f"The gradients agree, and so do the weights after {STEPS} training steps."
        elif any(edit.argument != "jit_compile" for edit in fixed.edits):
            yield "Training was not compared."
        if fixed.needs_right_padding:
            yield f"The new model needs its data padded on the right: `{self.applied[-1].source}`."
            if fixed.survey.layers[-1].return_sequences and not self._moves_targets:
                yield "Targets for each timestep must move with it. `pad_right` takes them too."
        elif fixed.is_on_made_up_rows and any(layer.masked for layer in fixed.survey.layers):
            yield "Pass the data too: on a GPU, cuDNN fails on sequences padded on the left."
        paths = (edit.layer for edit in fixed.edits)
        if path := next(
            (x for x in paths if source_lines.is_made_by_users_code(self.model, x)), ""
        ):
            yield (
                f"Your own class holds `{path}`. If its code makes the layer, write the edit there "
                "too: loading a saved model runs that code again."
            )

    def _measurement(self) -> str:
        moved = self._fixed.difference
        on = "made-up inputs" if self._fixed.is_on_made_up_rows else "rows of your data"
        if moved is None:
            return "Predictions could not be compared. Pass the data that you train on."
        if not moved.largest:
            return f"The predictions are unchanged, on {on}."
        if moved.is_noise:
            return f"The predictions differ only by rounding ({moved.largest:.2g}), on {on}."
        return f"The predictions move by up to {moved.largest:.2g}, on {on}."

    def __repr__(self) -> str:
        return f"<Fix: {self._headline().text}>"


def _applied(model: Any, edit: Edit, before: Survey) -> Applied:
    moving = [layer for layer in before.layers if layer.moves_on_cudnn is not None]
    if edit.argument == "jit_compile":
        is_moved = any(layer.path in planning.held_by_xla(before) for layer in moving)
        return Applied(edit.layer, "XLA off", "compile(…, jit_compile=False)", is_moved)
    text = f"`{edit.argument}={edit.was}` to `{edit.source}`"
    if edit.argument == "class":
        text = f"`{edit.was}` to `{edit.value}`"
    elif edit.argument == "recurrent_dropout":
        text = f"`recurrent_dropout={edit.was}` to `dropout`"
    elif edit.argument == "use_bias":
        text = "`use_bias=False` to a bias that stays zero"
    is_moved = any(layer.path == edit.layer for layer in moving)
    source = source_lines.of_layer(model, edit.layer)
    return Applied(edit.layer, text, source, edit.changes_maths or is_moved)


@own_work.unwatched()
def fix(model: Any, data: Any = None, *, change_maths: bool = False) -> Fix:
    """Make a new model that gets cuDNN, with the same weights and optimizer state.

    By default only edits that keep the maths are made. That is measured by predicting and training
    on `data`, which is what you would pass to fit. `change_maths=True` makes the other edits too:
    then train again.
    """
    flavour = choosing.flavour_of(model)
    if not models.can_fix(model):
        if not isinstance(model, flavour.keras.Model):
            raise TypeError("expected a Keras model, not a single layer that has no weights yet")
        raise ValueError("the model is not built, so it has no weights to keep. Call it once first")
    survey, looked_at = models.surveyed(model, data)
    if survey.failure:
        raise ValueError(f"the data does not fit the model: {survey.failure}")
    return Fix(fixing.Fixer(flavour, model, looked_at, survey).run(change_maths), survey)


def pad_right(x: Any, value: Any = 0) -> Any:
    """A copy of a padded array with each row's padding moved to its end. The order is kept.

    `x` is (rows, timesteps) or (rows, timesteps, features...), and a timestep is padding if all of
    it equals `value`. Given a tuple, as in `x, y = pad_right((x, y))`, the others move with `x`.
    """
    if (
        isinstance(x, list)
        and len(x) > 1
        and all(
            isinstance(each, np.ndarray) and each.ndim == 2 and each.dtype.kind in "iu"
            for each in x
        )
    ):
        raise ValueError("this looks like several inputs: call pad_right on each, or stack them")
    given = x if isinstance(x, tuple) else (x,)
    arrays = [_as_sequences(each) for each in given]
    if not arrays or np.ndim(value):
        raise ValueError("pad_right needs an array, and a single value that marks its padding")
    for other in arrays[1:]:
        if other.shape[:2] != arrays[0].shape[:2]:
            raise ValueError(
                f"an array of shape {other.shape} cannot move with one of {arrays[0].shape}: it "
                "needs the same rows and timesteps"
            )
    with np.errstate(invalid="ignore"):
        is_held = np.array(value).astype(arrays[0].dtype) == value or arrays[0].dtype.kind == "f"
    if not is_held:
        raise ValueError(f"an array of {arrays[0].dtype} cannot be padded with {value!r}")
    moved = padding.moved_right(arrays, value)
    problems = (
        (moved.empty_rows, "empty, all padding. cuDNN rejects such rows, so drop them"),
        (moved.holed_rows, f"with holes, now closed. Is {value!r} also a real value there?"),
    )
    for rows, problem in problems:
        if len(rows):
            first = ", ".join(map(str, rows[:5]))
            warnings.warn(
                f"{words.count(len(rows), 'row')} (first: {first}) {problem}", stacklevel=2
            )
    return tuple(moved.arrays) if isinstance(x, tuple) else moved.arrays[0]


def _as_sequences(x: Any) -> Any:
    try:
        array = np.asarray(x.detach().cpu() if hasattr(x, "detach") else x)
    except ValueError:
        array = None
    if array is None or (array.dtype == object and array.ndim == 1):
        raise ValueError('the rows differ in length: use `pad_sequences(…, padding="post")`')
    if array.ndim < 2:
        raise ValueError(f"expected an array of (rows, timesteps, ...), not of shape {array.shape}")
    return array
