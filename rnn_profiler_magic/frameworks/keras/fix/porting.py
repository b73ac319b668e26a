"""Makes the copy of a Keras model that `portable` returns."""

from __future__ import annotations

from typing import Any

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.frameworks.keras import model_tree
from rnn_profiler_magic.frameworks.keras.cudnn import predictions, surveying
from rnn_profiler_magic.frameworks.keras.fix import edits
from rnn_profiler_magic.frameworks.keras.flavours import choosing
from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.record.layers import Survey


def without_cudnn(model: Any) -> tuple[Any, float | None]:
    """Return a copy that has no cuDNN op, and predicts what the model does on a GPU.

    The number says how far the model's own predictions on this machine are from the copy's. It is
    None if they agree, or were not measured.
    """
    flavour = choosing.flavour_of(model)
    for path, layer in model_tree.recurrent(model):
        if model_tree.family(layer) == "legacy" and model_tree.is_subclassed(layer):
            raise TypeError(f"{path} subclasses a legacy CuDNN layer, so it cannot be converted")
    survey = surveying.probed(flavour, model, [])
    writing_zeros = predictions.differing_on_cudnn(survey)
    moved = _moved_on_this_machine(flavour, model, survey) if writing_zeros else None
    return edits.applied(flavour, model, edits.off_cudnn(model, writing_zeros)), moved


def _moved_on_this_machine(flavour: Flavour, model: Any, survey: Survey) -> float | None:
    with faults.expected():  # The copy is correct even if this measurement fails.
        is_masked = any(layer.masked for layer in survey.layers)
        if is_masked and not flavour.devices.gpu_ordinals(model):
            sample = predictions.sample_of(flavour, model, [], survey)
            assert sample is not None
            on_gpu = predictions.Predictions(flavour, model, sample, survey)
            moved = on_gpu.moved_on_gpu(model, sample, on_cudnn=())
            return None if moved.is_noise else moved.largest
    return None
