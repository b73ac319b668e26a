"""Plans from a survey alone what `fix` would try, and writes the code that calls it."""

from __future__ import annotations

from collections.abc import Collection

from rnn_profiler_magic.cudnn import verdicts
from rnn_profiler_magic.findings.wording import Offer
from rnn_profiler_magic.frameworks.keras.cudnn import reasons
from rnn_profiler_magic.frameworks.keras.fix import edits
from rnn_profiler_magic.frameworks.keras.fix.edits import Edit
from rnn_profiler_magic.record.layers import LayerFacts, Survey

Plan = dict[str, list[Edit]]  # by the path of each layer


def planned(survey: Survey, change_maths: bool) -> tuple[Plan, dict[str, str]]:
    """Return the edits for each layer, and the reason for each layer that is skipped.

    A layer gets all of its edits or none, because only some of them would not get it cuDNN.
    """
    plan, skipped = {}, {}
    for layer in survey.layers:
        if own := edits.for_cudnn(layer):
            if why := _obstacle(survey, layer) or (None if change_maths else _change(layer, own)):
                skipped[layer.path] = why
            else:
                plan[layer.path] = own
    return plan, skipped


def _obstacle(survey: Survey, layer: LayerFacts) -> str | None:
    is_fused = layer.path.rpartition("/")[2].startswith("backward_")
    is_backwards = layer.go_backwards and layer.return_sequences and not is_fused
    if survey.flavour == "keras3-jax" and is_backwards:
        return "JAX's cuDNN path seems to reverse the output of such a layer."
    if len(layer.cell_names) > 1 and (layer.return_state or layer.go_backwards):
        return "A stack of layers cannot return all of its states, or go backwards."
    return None


def _change(layer: LayerFacts, own: list[Edit]) -> str | None:
    """Return a message if these edits would change the maths, or else None."""
    if changing := " and ".join(f"`{edit.source}`" for edit in own if edit.changes_maths):
        return f"It needs {changing}, which changes the maths: pass `change_maths=True`."
    if layer.moves_on_cudnn is not None:
        return f"{reasons.zeros_text(layer)} To edit it all the same, pass `change_maths=True`."
    return None


def held_by_xla(survey: Survey) -> list[str]:
    """Return the paths of the layers that need no edit, but only XLA turned off."""
    ids = {x.path: {reason.id for reason in x.reasons} for x in verdicts.of_survey(survey)}
    besides = {"mask-rejected", "padded-steps"}
    return [path for path, own in ids.items() if own - besides == {"jit_compile"}]


def offer(survey: Survey, paths: Collection[str] | None = None) -> Offer | None:
    """Return the code that fixes the layers at `paths`, or all layers.

    It changes the maths only if one of those layers needs that.
    """
    wanted = [x for x in _fixable(survey) if paths is None or x.path in paths]
    padding = reasons.pad_right_lines(survey)
    if not wanted or padding is None:  # cuDNN would raise an error for such masks.
        return None
    changes_maths = any(needs_other_maths(survey, layer) for layer in wanted)
    if survey.padding_matters is not False and not changes_maths:
        padding = []
    names = survey.names
    arguments = [names.model]
    if names.has_x or padding:
        has_targets = padding and survey.has_targets_per_step
        arguments.append(f"({names.x}, {names.y})" if has_targets else names.x)
    if changes_maths:
        arguments.append("change_maths=True")
    lines = [
        f"from rnn_profiler_magic import {'fix, pad_right' if padding else 'fix'}",
        f"fixed = fix({', '.join(arguments)})",
        *padding,
        f"{names.model} = fixed.model",
        "print(fixed)",
    ]
    return Offer(lines, [layer.path for layer in wanted], changes_maths)


def needs_other_maths(survey: Survey, layer: LayerFacts) -> bool:
    has_bad_masks = any(scan.bad_rows for scan in layer.mask_scans)
    is_moved_by_padding = has_bad_masks and survey.padding_matters is not False
    return is_moved_by_padding or _change(layer, edits.for_cudnn(layer)) is not None


def _fixable(survey: Survey) -> list[LayerFacts]:
    if survey.failure or survey.settings:
        return []
    is_compiled = edits.needs_xla_off(survey)
    if is_compiled and survey.in_own_function:
        return []
    paths = {*planned(survey, change_maths=True)[0], *(held_by_xla(survey) if is_compiled else ())}
    return [x for x in survey.layers if x.path in paths and not reasons.stays_generic(survey, x)]
