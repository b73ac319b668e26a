"""Edits to a Keras 3 model that differ on torch."""

from __future__ import annotations

from typing import Any

from rnn_profiler_magic.frameworks.keras.keras3.editor import Keras3Editor


class Keras3TorchEditor(Keras3Editor):
    def settle(self, model: Any) -> None:
        """Each layer lists its weights for torch, and `zero_grad` reaches only those listed."""
        super().settle(model)
        for layer in model._flatten_layers():
            if layer.built:
                layer._track_variables()
