"""Edits to a Keras 3 model that differ on TensorFlow."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from rnn_profiler_magic.frameworks.keras.keras3.editor import Keras3Editor
from rnn_profiler_magic.frameworks.keras.on_tensorflow import auto_xla


class Keras3TensorFlowEditor(Keras3Editor):
    def set_arguments(self, layer: Any, arguments: dict[str, Any]) -> None:
        """With a GPU, a new layer would tell the next `compile` whether it can do with XLA."""
        super().set_arguments(layer, arguments)
        vars(layer)["supports_jit"] = not layer.use_cudnn or not tf.config.list_physical_devices(
            "GPU"
        )

    def turn_xla_off(self, model: Any) -> None:
        super().turn_xla_off(model)
        auto_xla.forget(model)

    def compile_as_without_cudnn(self, model: Any) -> None:
        for layer in model._flatten_layers():
            if hasattr(layer, "use_cudnn"):
                vars(layer).update(use_cudnn=False, supports_jit=True)
        request = auto_xla.was_requested_as(model)
        if not model.run_eagerly:
            model.jit_compile = model._resolve_auto_jit_compile() if request == "auto" else request
