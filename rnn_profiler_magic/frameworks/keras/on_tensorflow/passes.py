"""Runs a forward and backward pass through a Keras 2 or Keras 3 model on TensorFlow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rnn_profiler_magic.common import nests
from rnn_profiler_magic.seam.passes import Pass, Passes


class TensorFlowPasses(Passes):
    has_quick_eager_mode = True

    def of(
        self, model: Any, *, with_gradients: bool, is_eager: bool, uses_xla: bool
    ) -> Callable[[Any], Pass]:
        def run(inputs: Any) -> Pass:
            with tf.GradientTape(watch_accessed_variables=with_gradients) as tape:
                outputs = nests.map_nest(_where_unmasked, model(inputs, training=False))
                penalty = _total([tf.reduce_sum(each) for each in model.losses])
                floats = (x for x in nests.leaves(outputs) if x.dtype.is_floating)
                loss = penalty + _total([_weighted_mean(x) for x in floats])
            weights = model.trainable_variables if with_gradients else []
            return Pass(outputs, penalty, list(map(_dense, tape.gradient(loss, weights))))

        return run if is_eager else tf.function(run, jit_compile=uses_xla)

    def restart_random_ops(self) -> None:
        tf.random.set_seed(0)


def _where_unmasked(output: Any) -> Any:
    """Zero the timesteps that the output's mask marks as padding, since losses ignore them."""
    mask = getattr(output, "_keras_mask", None)
    if isinstance(output, tf.RaggedTensor):
        return output.flat_values
    output = tf.convert_to_tensor(output)
    if mask is None or not output.dtype.is_floating or mask.shape.rank >= output.shape.rank:
        return output
    spread = mask[(..., *[None] * (output.shape.rank - mask.shape.rank))]
    return tf.where(tf.cast(spread, tf.bool), output, tf.zeros_like(output))


def _total(values: list[Any]) -> Any:
    return sum((tf.cast(value, tf.float32) for value in values), tf.zeros(()))


def _weighted_mean(output: Any) -> Any:
    flat = tf.reshape(tf.cast(output, tf.float32), [-1])
    return tf.reduce_mean(flat * tf.cos(tf.cast(tf.range(tf.size(flat)), tf.float32)))


def _dense(gradient: Any) -> Any:
    """Make a gradient dense. An Embedding's lists only the rows that were used."""
    return None if gradient is None else tf.convert_to_tensor(gradient)
