"""Edits a Keras 2 model."""

from __future__ import annotations

import inspect
from typing import Any

import tensorflow as tf

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.frameworks.keras import model_tree
from rnn_profiler_magic.frameworks.keras.flavours.editor import Editor, Replacements
from rnn_profiler_magic.frameworks.keras.keras2 import legacy_cudnn, private_module


class Keras2Editor(Editor):
    def set_arguments(self, layer: Any, arguments: dict[str, Any]) -> None:
        """Set the arguments, and repeat the choice of kernel that Keras 2 makes for a new layer.

        Keras 2 has no `use_cudnn` argument.
        """
        own = {name: value for name, value in arguments.items() if name != "use_cudnn"}
        super().set_arguments(layer, own)
        if hasattr(layer, "_could_use_gpu_kernel"):
            layer._could_use_gpu_kernel = arguments.get("use_cudnn") is not False and (
                layer.activation in (self.keras.activations.tanh, tf.tanh)
                and layer.recurrent_activation in (self.keras.activations.sigmoid, tf.sigmoid)
                and not (layer.recurrent_dropout or layer.unroll)
                and layer.use_bias
                and getattr(layer, "reset_after", True)
            )

    def settle(self, model: Any) -> None:
        """Update what each Bidirectional saves: the layers it was made from, not those it runs."""
        for _, wrapper in model_tree.walk(model):
            both = model_tree.directions(wrapper)
            if both and model_tree.family(both[0]) in ("lstm", "gru"):
                own = vars(wrapper)
                with faults.expected():  # A layer that has no config cannot be saved anyway.
                    own["layer"] = type(both[0]).from_config(
                        both[0].get_config() | {"name": own["layer"].name}
                    )
                if own.get("_backward_layer_config"):
                    own["_backward_layer_config"] = self.keras.layers.serialize(both[1])

    def _make_standard(self, layer: Any) -> None:
        super()._make_standard(layer)
        # The template's cache would draw the template's dropout.
        layer._create_non_trackable_mask_cache()

    def _from_legacy(self, layer: Any, replaced: Replacements) -> Any:
        cls = self._standard_class(layer)
        names = inspect.signature(cls.__init__).parameters.keys() - {"self", "kwargs", "unroll"}
        new = cls(name=layer.name, **self._options(layer, *names))
        if layer.built:
            self._build(new, self._input_shape(layer, layer))
            replaced.moves += legacy_cudnn.move_weights(layer, new.cell)
        return new

    def _build(self, layer: Any, shape: tuple[int | None, ...]) -> None:
        with tf.name_scope(layer.name):  # An HDF5 file finds weights by their names.
            layer.build(tf.TensorShape(shape))

    def _new_bias(self, cell: Any, shape: tuple[int, ...], is_trainable: bool) -> Any:
        with tf.name_scope(cell.kernel.name.rpartition("/")[0] or cell.name):
            return super()._new_bias(cell, shape, is_trainable)

    def set_steps_per_execution(self, model: Any, steps: int) -> None:
        model._steps_per_execution.assign(steps)

    def turn_xla_on(self, model: Any) -> None:
        model._jit_compile = True

    def turn_xla_off(self, model: Any) -> None:
        model._jit_compile = False
        # Otherwise loading would turn XLA on again.
        if config := getattr(model, "_compile_config", None):
            config.config["jit_compile"] = False

    def use_mixed_precision(self, model: Any) -> None:
        autocast = private_module(
            self.keras, "mixed_precision.autocast_variable"
        ).create_autocast_variable
        for layer in model._flatten_layers():
            if layer.dtype_policy.name == "float32" and not hasattr(layer, "update_state"):
                layer._set_dtype_policy("mixed_float16")
                for name, value in list(vars(layer).items()):
                    if isinstance(value, tf.Variable) and value.dtype.is_floating:
                        vars(layer)[name] = autocast(value)
        model.optimizer = self.keras.mixed_precision.LossScaleOptimizer(model.optimizer)
