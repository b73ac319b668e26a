"""Holds the part of Keras 3's dispatch that is the same on all its backends."""

from __future__ import annotations

import importlib
from typing import Any

from rnn_profiler_magic.common import nests
from rnn_profiler_magic.frameworks.keras.flavours.dispatch import Dispatch

_BRIEF_TIMESTEPS = 2


def rnn_module(backend_name: str) -> Any:
    """Import a backend's `rnn` module, which a function of that name hides before Keras 3.16."""
    return importlib.import_module(f"keras.src.backend.{backend_name}.rnn")


class Keras3Dispatch(Dispatch):
    backends_tanh: Any = None
    backends_sigmoid: Any = None

    def standard_activations(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        keras = self.keras
        return (
            (keras.activations.tanh, keras.ops.tanh, type(self).backends_tanh),
            (keras.activations.sigmoid, keras.ops.sigmoid, type(self).backends_sigmoid),
        )

    def build(self, model: Any, inputs: Any) -> None:
        from keras.src import backend

        def symbolic(spec: nests.Spec) -> Any:
            dtype = "float32" if spec.dtype == "float64" else spec.dtype
            return self.keras.KerasTensor(spec.shape, dtype)

        backend.compute_output_spec(model, nests.map_nest(symbolic, inputs))


class LoopingDispatch(Keras3Dispatch):
    """The dispatch of a backend whose dry run really goes through the timesteps."""

    def call_briefly(self, layer: Any, call: Any, args: Any, options: dict[str, Any]) -> Any:
        """Run two timesteps and stretch the output, so that a long sequence costs no more."""
        sequences: Any = args[0] if args else None
        mask = options.get("mask")
        timesteps = sequences.shape[1] if len(getattr(sequences, "shape", ())) >= 3 else 0
        if timesteps <= _BRIEF_TIMESTEPS or isinstance(mask, list | tuple):
            return call(*args, **options)
        if mask is not None:
            options = {**options, "mask": mask[:, :_BRIEF_TIMESTEPS]}
        outputs = call(sequences[:, :_BRIEF_TIMESTEPS], *args[1:], **options)

        def stretch(output: Any) -> Any:
            if layer.return_sequences and len(output.shape) >= len(sequences.shape):
                return self.keras.ops.repeat(output[:, :1], timesteps, axis=1)
            return output

        return nests.map_nest(stretch, outputs)
