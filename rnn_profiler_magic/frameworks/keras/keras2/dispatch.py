"""Asks Keras 2 which kernel a layer gets."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from rnn_profiler_magic.common import nests
from rnn_profiler_magic.common.patching import patched
from rnn_profiler_magic.frameworks.keras.keras2 import legacy_cudnn, private_module
from rnn_profiler_magic.frameworks.keras.on_tensorflow.dispatch import TensorFlowDispatch


class Keras2Dispatch(TensorFlowDispatch):
    @contextlib.contextmanager
    def pretend_gpu(self, on_cudnn: Callable[[], None], model: Any) -> Iterator[None]:
        """Watch for cuDNN ops. Keras 2 always traces both kernels, so no GPU need be faked."""

        def trace_only(function: Any, *args: Any, **options: Any) -> Any:
            # Tracing the gradients too would take seconds.
            return function.get_concrete_function(*args, **options)

        utils = private_module(self.keras, "layers.rnn.gru_lstm_utils")
        with patched(utils, "function_register", trace_only), self.watching_cudnn_ops(on_cudnn):
            yield

    @contextlib.contextmanager
    def without_cudnn(self) -> Iterator[None]:
        utils = private_module(self.keras, "layers.rnn.gru_lstm_utils")
        lstm = private_module(self.keras, "layers.rnn.cudnn_lstm").CuDNNLSTM
        gru = private_module(self.keras, "layers.rnn.cudnn_gru").CuDNNGRU
        with (
            patched(utils, "is_cudnn_supported_inputs", lambda *_: False),
            patched(lstm, "_process_batch", legacy_cudnn.process_batch),
            patched(gru, "_process_batch", legacy_cudnn.process_batch),
        ):
            yield

    def standard_activations(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        activations = self.keras.activations
        return (activations.tanh, tf.tanh), (activations.sigmoid, tf.sigmoid)

    def build(self, model: Any, inputs: Any) -> None:
        specs = nests.map_nest(lambda spec: tf.TensorSpec(spec.shape, spec.dtype), inputs)
        with self.pretend_gpu(lambda: None, model):
            tf.function(lambda x: model(x), autograph=False).get_concrete_function(specs)

    def tensor(self, array: Any) -> Any:
        return tf.constant(array)

    def built_shapes(self, model: Any) -> Any:
        shape = getattr(model, "_build_input_shape", None)
        return tuple(shape.as_list()) if isinstance(shape, tf.TensorShape) else shape
