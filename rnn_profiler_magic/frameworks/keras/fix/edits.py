"""Describes edits to a model as data. The advice, `fix` and `portable` all use them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.crossing import sandbox
from rnn_profiler_magic.frameworks.keras import model_tree
from rnn_profiler_magic.frameworks.keras.fix import optimizer_state
from rnn_profiler_magic.frameworks.keras.flavours.editor import Replacements
from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.record.layers import LayerFacts, Survey


@dataclass(frozen=True, kw_only=True)
class Edit:
    layer: str  # its path
    argument: str  # or "class"; the model's own edit is to "jit_compile"
    value: Any
    changes_maths: bool = False  # whether it does so in the way that `fix` makes it
    was: str = ""  # the old value, in words
    is_masked: bool = False  # whether its layer gets a mask

    @property
    def converts_legacy_layer(self) -> bool:
        """True if a CuDNN layer is replaced. The new one predicts alike, but trains differently."""
        return self.argument == "class" and self.was.startswith("CuDNN")

    @property
    def source(self) -> str:
        """Return the edit as the user would write it."""
        value = f'"{self.value}"' if isinstance(self.value, str) else repr(self.value)
        written = f"{self.argument}={value}"
        return f"compile({written})" if self.argument == "jit_compile" else written


class Requirement(NamedTuple):
    """What cuDNN needs of one argument."""

    value: Any
    changes_maths: bool  # whether writing the value changes the maths
    why: str
    remark: str = ""  # follows the edit in the advice


REQUIREMENTS = {
    "activation": Requirement("tanh", True, "cuDNN computes only Keras's own tanh"),
    "recurrent_activation": Requirement("sigmoid", True, "cuDNN computes only Keras's own sigmoid"),
    "recurrent_dropout": Requirement(
        0, True, "cuDNN has no dropout between timesteps", ", and a Dropout layer after this one"
    ),
    "use_bias": Requirement(True, True, "cuDNN always has a bias"),
    "reset_after": Requirement(True, True, "cuDNN resets after the matrix product"),
    "unroll": Requirement(False, False, "an unrolled loop is made of ordinary ops"),
    "use_cudnn": Requirement("auto", False, "cuDNN is turned off"),
}


def meeting(layer: LayerFacts, argument: str) -> Edit:
    """Return the edit that makes this argument meet cuDNN's requirement."""
    needed = REQUIREMENTS[argument]
    return Edit(
        layer=layer.path,
        argument=argument,
        value=needed.value,
        changes_maths=needed.changes_maths and argument not in layer.lookalikes,
        was=dict(layer.unusual).get(argument, ""),
    )


def for_cudnn(layer: LayerFacts) -> list[Edit]:
    """Return the edits that `fix` makes to the layer itself, if any can give it cuDNN."""
    if layer.family == "cell" and not layer.has_standard_cells:
        return []
    unusual = dict(layer.unusual)
    found = [meeting(layer, name) for name in unusual if name in REQUIREMENTS]
    # The editor's new bias is frozen at zero.
    found = [replace(x, changes_maths=False) if x.argument == "use_bias" else x for x in found]
    if layer.family in ("cell", "legacy") or "class" in unusual:
        new = ", ".join(x.removeprefix("CuDNN").removesuffix("Cell") for x in layer.cell_names)
        was = f"RNN({layer.cell_name})" if layer.family == "cell" else layer.cell_name or ""
        was = f"compat.v1 {was}" if "class" in unusual else was
        is_masked = bool(layer.masked)
        edit = Edit(layer=layer.path, argument="class", value=new, was=was, is_masked=is_masked)
        found.insert(0, edit)
    return found


def needs_xla_off(survey: Survey) -> bool:
    """True if XLA must be turned off for the model to get cuDNN.

    Keras turns XLA on for a model that falls back, and only on JAX can XLA's step call cuDNN.
    """
    return (survey.jit_compile or survey.xla_forbids_cudnn) and survey.flavour != "keras3-jax"


def without_xla(layer: LayerFacts) -> Edit:
    """Return the edit that turns XLA off in the model that holds the layer."""
    return Edit(layer=layer.path.partition("/")[0], argument="jit_compile", value=False, was="True")


def off_cudnn(model: Any, writing_zeros: Collection[str]) -> Iterator[Edit]:
    """Yield the edits that take every layer off cuDNN.

    The layers at the paths in `writing_zeros` go on treating padded timesteps as cuDNN does.
    """
    for path, layer in model_tree.recurrent(model):
        if (family := model_tree.family(layer)) == "legacy":
            yield Edit(
                layer=path, argument="class", value=type(layer).__name__.removeprefix("CuDNN")
            )
        if family in ("lstm", "gru", "legacy"):
            yield Edit(layer=path, argument="use_cudnn", value=False)
        if path in writing_zeros:
            yield Edit(layer=path, argument="zero_output_for_mask", value=layer.return_sequences)


def applied(flavour: Flavour, model: Any, edits: Iterable[Edit]) -> Any:
    """Return an edited copy of the model. A shared layer is edited everywhere it is used."""
    editor, by_path = flavour.editor, defaultdict[str, list[Edit]](list)
    is_without_xla = False
    for edit in edits:
        if edit.argument == "jit_compile":
            is_without_xla = True
        else:
            by_path[edit.layer].append(edit)
    with sandbox.leaving_no_trace(), editor.scope_of(model):
        copy, replaced = sandbox.copy(model), Replacements()
        layers = dict(model_tree.walk(copy))
        if absent := by_path.keys() - layers.keys():
            raise Unsupported(f"the model has no layer {min(absent)}")
        for path, own in by_path.items():
            arguments = {edit.argument: edit.value for edit in own}
            editor.edit(layers[path], arguments, any(x.is_masked for x in own), replaced)
        if replaced.moves:
            replaced.objects += optimizer_state.renewed(copy, replaced.moves)
        if replaced.objects:
            copy = sandbox.copy(copy, replaced.objects)
        editor.settle(copy)
        if is_without_xla:
            editor.turn_xla_off(copy)
    return copy
