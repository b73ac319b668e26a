"""Puts the edits that `fix` has made into words, with the lines that make them in source code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rnn_profiler_magic.frameworks.keras.cudnn import reasons
from rnn_profiler_magic.frameworks.keras.fix import planning, source_lines
from rnn_profiler_magic.frameworks.keras.fix.edits import Edit
from rnn_profiler_magic.frameworks.keras.fix.fixing import Fixed
from rnn_profiler_magic.frameworks.keras.fix.training import STEPS
from rnn_profiler_magic.record.layers import Survey

_PAD_AT_THE_SOURCE = 'pad_sequences(…, padding="post")'


@dataclass(frozen=True)
class Applied:
    path: str  # of the layer or the model, or "data"
    edit: str
    source: str  # the line that makes the same edit in your own code
    changes_maths: bool


def applied_edits(fixed: Fixed, before: Survey) -> list[Applied]:
    found = [_applied(fixed.model, edit, before) for edit in fixed.edits]
    if fixed.needs_right_padding and fixed.padding:
        source = "; ".join(reasons.pad_right_lines(before) or [_PAD_AT_THE_SOURCE])
        found.append(Applied("data", "pad on the right", source, not fixed.padding.is_noise))
    return found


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


def remarks(fixed: Fixed, before: Survey, applied: Sequence[Applied]) -> Iterator[str]:
    """Yield the paragraphs that say what was measured, and what is left for the user to do."""
    yield _measurement(fixed)
    if any(each.changes_maths for each in applied):
        yield "The maths has changed, so train again. The old weights are a starting point."
    elif fixed.was_trained:
        yield f"The gradients agree, and so do the weights after {STEPS} training steps."
    elif any(edit.argument != "jit_compile" for edit in fixed.edits):
        yield "Training was not compared."
    if fixed.needs_right_padding:
        yield f"The new model needs its data padded on the right: `{applied[-1].source}`."
        if fixed.survey.layers[-1].return_sequences and not before.has_targets_per_step:
            yield "Targets for each timestep must move with it. `pad_right` takes them too."
    elif fixed.is_on_made_up_rows and any(layer.masked for layer in fixed.survey.layers):
        yield "Pass the data too: on a GPU, cuDNN fails on sequences padded on the left."
    paths = (edit.layer for edit in fixed.edits)
    if path := next((x for x in paths if source_lines.is_made_by_users_code(fixed.model, x)), ""):
        yield (
            f"Your own class holds `{path}`. If its code makes the layer, write the edit there "
            "too: loading a saved model runs that code again."
        )


def _measurement(fixed: Fixed) -> str:
    moved = fixed.difference
    on = "made-up inputs" if fixed.is_on_made_up_rows else "rows of your data"
    if moved is None:
        return "Predictions could not be compared. Pass the data that you train on."
    if not moved.largest:
        return f"The predictions are unchanged, on {on}."
    if moved.is_noise:
        return f"The predictions differ only by rounding ({moved.largest:.2g}), on {on}."
    return f"The predictions move by up to {moved.largest:.2g}, on {on}."
