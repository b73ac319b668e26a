"""A copy of a model that needs no GPU."""

from __future__ import annotations

import warnings
from typing import Any

from rnn_profiler_magic.common import faults, own_work
from rnn_profiler_magic.frameworks.keras import model_tree
from rnn_profiler_magic.frameworks.keras.cudnn import predictions, surveying
from rnn_profiler_magic.frameworks.keras.fix import edits
from rnn_profiler_magic.frameworks.keras.flavours import choosing
from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.record.layers import Survey


@own_work.unwatched()
def portable(model: Any) -> Any:
    """A model that predicts without a GPU what this one does with one, and has no cuDNN op in it.

    Legacy CuDNNLSTM and CuDNNGRU layers become LSTM and GRU, with their weights converted.
    The model that you pass is not changed, and shares no weights with the copy.
    """
    flavour = choosing.flavour_of(model)
    for path, layer in model_tree.recurrent(model):
        if model_tree.family(layer) == "legacy" and model_tree.is_subclassed(layer):
            raise TypeError(f"{path} subclasses a legacy CuDNN layer, so it cannot be converted")
    survey = surveying.probed(flavour, model, [])
    writing_zeros = predictions.differing_on_cudnn(survey)
    if writing_zeros and (moved := _moved_on_this_machine(flavour, model, survey)):
        warnings.warn(
            "The copy treats padded timesteps as cuDNN does, so it predicts what this model does "
            f"on a GPU. Without a GPU, the model's own predictions differ from those by {moved:.2g}"
            ", on made-up inputs. If it was trained without a GPU, use the model itself.",
            stacklevel=2,
        )
    return edits.applied(flavour, model, edits.off_cudnn(model, writing_zeros))


def _moved_on_this_machine(flavour: Flavour, model: Any, survey: Survey) -> float | None:
    with faults.expected():  # the copy is right all the same
        is_masked = any(layer.masked for layer in survey.layers)
        if is_masked and not flavour.devices.gpu_ordinals(model):
            sample = predictions.sample_of(flavour, model, [], survey)
            assert sample is not None
            on_gpu = predictions.Predictions(flavour, model, sample, survey)
            moved = on_gpu.moved_on_gpu(model, sample, on_cudnn=())
            return None if moved.is_noise else moved.largest
    return None
