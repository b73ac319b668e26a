"""Keras 3 on TensorFlow."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from . import keras3_flavour
from .flavour import patched
from .tensorflow_flavour import TensorFlowFlavour

rnn = keras3_flavour.rnn_module("tensorflow")


class Adapter(TensorFlowFlavour):
    name = "keras3-tensorflow"

    @contextlib.contextmanager
    def pretend_gpu(self, on_cudnn: Callable[[], None], model: Any) -> Iterator[None]:
        with patched(rnn, "_is_gpu_available", lambda: True), self.watching_cudnn_ops(on_cudnn):
            yield

    def without_cudnn(self) -> Any:
        return patched(rnn, "_is_gpu_available", lambda: False)

    def standard_activations(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        return keras3_flavour.standard_activations(tf.tanh, tf.sigmoid)

    def build(self, model: Any, inputs: Any) -> None:
        keras3_flavour.build(model, inputs)
