"""Makes a digest of all that a model's verdicts depend on, so that a survey can be reused."""

from __future__ import annotations

import types
from typing import Any

import xxhash

from rnn_profiler_magic.common.ownership import is_users_code
from rnn_profiler_magic.frameworks.keras import model_tree
from rnn_profiler_magic.frameworks.keras.cudnn import layer_facts
from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour


def of(flavour: Flavour, model: Any, context: object) -> str | None:
    """Return the digest, or None unless the model is built and made only of Keras's own layers.

    The user's own code may read anything, so no digest could cover it.
    """
    if not all(layer.built and _is_keras_own(layer) for _, layer in model_tree.walk(model)):
        return None
    parts = (
        context,
        model.get_config(),
        [layer_facts.describe(flavour, *each) for each in model_tree.recurrent(model)],
        model_tree.weight_shapes(model),
        flavour.dispatch.outer_device(),
        flavour.calls.runs_functions_eagerly(),
        # The optimizer and the loss affect the op profile, which is reused too.
        type(getattr(model, "optimizer", None)),
        getattr(loss := getattr(model, "loss", None), "__name__", None)
        or getattr(loss, "name", loss),
    )
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def _is_keras_own(layer: Any) -> bool:
    held = (
        getattr(x, "__func__", x) if type(x) is types.MethodType else x
        for x in vars(layer).values()
    )
    code = (x if type(x) is types.FunctionType else type(x) for x in held if callable(x))
    is_open = model_tree.is_subclassed(layer) or model_tree.is_a(layer, "Lambda")
    return not is_open and not any(map(is_users_code, code))
