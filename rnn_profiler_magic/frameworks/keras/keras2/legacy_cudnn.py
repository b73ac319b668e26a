"""Runs and converts Keras 2's CuDNNLSTM and CuDNNGRU without cuDNN.

They differ from a default layer of their time in four ways: two biases, sigmoid gates, a GRU
that resets after the matrix product, and kernels that are laid out for cuDNN.
"""

from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf

from rnn_profiler_magic.frameworks.keras.fix.optimizer_state import Move


def _gates(layer: Any) -> int:
    return int(layer.kernel.shape[1]) // int(layer.units)


def _ordinary(kernel: Any, gates: int) -> Any:
    """Convert a kernel from cuDNN's layout to the ordinary one.

    The layer flattens each gate's (inputs, units) block, and cuDNN reads it as (units, inputs).
    """
    blocks = tf.split(kernel, gates, axis=1)
    return tf.concat([tf.transpose(tf.reshape(x, x.shape[::-1])) for x in blocks], axis=1)


def process_batch(layer: Any, inputs: Any, initial_state: list[Any]) -> tuple[Any, list[Any]]:
    """Replace the layer's own method, so that it trains the same weights on any device."""
    kernel, recurrent = (
        _ordinary(x, _gates(layer)) for x in (layer.kernel, layer.recurrent_kernel)
    )
    input_bias, recurrent_bias = tf.split(layer.bias, 2)

    def step(state: tuple[Any, ...], x: Any) -> tuple[Any, ...]:
        from_input = tf.matmul(x, kernel) + input_bias
        from_state = tf.matmul(state[0], recurrent) + recurrent_bias
        if len(state) == 2:
            entry, forget, candidate, output = tf.split(from_input + from_state, 4, axis=1)
            carry = tf.sigmoid(forget) * state[1] + tf.sigmoid(entry) * tf.tanh(candidate)
            return tf.sigmoid(output) * tf.tanh(carry), carry
        (xz, xr, xh), (hz, hr, hh) = tf.split(from_input, 3, 1), tf.split(from_state, 3, 1)
        update = tf.sigmoid(xz + hz)
        return (update * state[0] + (1 - update) * tf.tanh(xh + tf.sigmoid(xr + hr) * hh),)

    def swap(tensor: Any) -> Any:
        return tensor if layer.time_major else tf.transpose(tensor, (1, 0, 2))

    states = tf.scan(step, swap(inputs), tuple(map(tf.convert_to_tensor, initial_state)))
    output = swap(states[0]) if layer.return_sequences else states[0][-1]
    return output, [state[-1] for state in states]


def move_weights(layer: Any, cell: Any) -> list[Move]:
    """Copy a legacy layer's weights into the cell of an LSTM or GRU."""
    convert = functools.partial(_ordinary, gates=_gates(layer))
    biases = tf.reshape(layer.bias, (2, -1))
    cell.kernel.assign(convert(layer.kernel))
    cell.recurrent_kernel.assign(convert(layer.recurrent_kernel))
    cell.bias.assign(biases if len(cell.bias.shape) == 2 else tf.reduce_sum(biases, axis=0))
    return [
        Move(layer.kernel, cell.kernel, convert),
        Move(layer.recurrent_kernel, cell.recurrent_kernel, convert),
        Move(layer.bias, cell.bias),
    ]
