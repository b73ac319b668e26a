"""Holds the gauges and the editor that Keras 3's flavours share."""

from __future__ import annotations

from typing import Any

from rnn_profiler_magic.common import nests
from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.frameworks.keras.flavours.editor import Editor
from rnn_profiler_magic.seam.gauges import Gauges


class Keras3Gauges(Gauges):
    def __init__(self, model: Any) -> None:
        self._model = model

    def is_awaited_by(self, callbacks: Any) -> bool:
        return not getattr(callbacks, "_async_train", False)

    def steps_per_call(self) -> int:
        return int(getattr(self._model, "steps_per_execution", 1) or 1)

    def samples_seen(self) -> int | None:
        count = getattr(getattr(self._model, "_loss_tracker", None), "count", None)
        return None if count is None else int(nests.to_numpy(count.value))


class Keras3Editor(Editor):
    def settle(self, model: Any) -> None:
        """Register new layers, or `fit` would think their `trainable` had changed since compile."""
        known = vars(model).get("_compiled_trainable_state")
        for layer in model._flatten_layers() if known else ():
            known.setdefault(layer, layer.trainable)

    def _chain(self, layers: list[Any], shape: tuple[Any, ...], name: str, is_masked: bool) -> Any:
        """Chain the layers, and hand each the mask if Keras's layers do not pass it on."""
        if not is_masked or layers[0].supports_masking:
            return super()._chain(layers, shape, name, is_masked)
        keras, policy = self.keras, layers[0].dtype_policy
        hidden = inputs = keras.Input(batch_shape=shape, dtype=policy.compute_dtype)
        # The mask is read with Keras's own layers, so that a saved model needs no code of ours.
        # Multiply writes zeros at the padded timesteps.
        ones = keras.layers.Rescaling(0.0, offset=1.0, dtype=policy)(inputs)
        mask = keras.ops.any(keras.layers.Multiply(dtype=policy)([ones, ones]), axis=-1)
        for layer in layers:
            hidden = layer(hidden, mask=mask)
        return keras.Model(inputs, hidden, name=name)

    def _new_bias(self, cell: Any, shape: tuple[int, ...], is_trainable: bool) -> Any:
        bias = super()._new_bias(cell, shape, is_trainable)
        bias._path = cell.kernel.path.removesuffix("kernel") + "bias"
        return bias

    def _add_bias(self, cell: Any, bias: Any) -> None:
        cell._tracker.unlock()  # A built layer takes no new weights.
        super()._add_bias(cell, bias)
        cell._lock_state()

    def set_steps_per_execution(self, model: Any, steps: int) -> None:
        model.steps_per_execution = steps

    def turn_xla_on(self, model: Any) -> None:
        for layer in model._flatten_layers():
            if hasattr(layer, "use_cudnn"):
                vars(layer).update(use_cudnn=False, supports_jit=True)
        model.jit_compile = True
        if not model.jit_compile:
            raise Unsupported("Keras refuses jit_compile=True for this model")

    def turn_xla_off(self, model: Any) -> None:
        model.jit_compile = False
        # Otherwise loading would turn XLA on again.
        if config := getattr(model, "_compile_config", None):
            config.config["jit_compile"] = False

    def use_mixed_precision(self, model: Any) -> None:
        for layer in model._flatten_layers():
            if layer.dtype_policy.name == "float32":
                layer.dtype_policy = self.keras.DTypePolicy("mixed_float16")
        if not model.optimizer.built:  # The wrapper cannot take an optimizer that is in use.
            model.optimizer = self.keras.optimizers.LossScaleOptimizer(model.optimizer)
