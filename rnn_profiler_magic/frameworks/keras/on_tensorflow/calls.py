"""TensorFlow's tapes and compiled functions. Both Kerases share it."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow.python.eager import record
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function

from rnn_profiler_magic.frameworks.keras.flavours.calls import CallSigns


class TensorFlowCallSigns(CallSigns):
    gradients = ((tf.GradientTape, "gradient"),)
    compiled = Function

    def __init__(self, *optimizers: Any) -> None:
        self.updates = tuple(
            (cls, "apply" if hasattr(cls, "apply") else "apply_gradients") for cls in optimizers
        )

    def is_traced(self, tensor: Any) -> bool:
        return not tf.executing_eagerly()

    def may_train(self) -> bool:
        return bool(record.could_possibly_record())

    def runs_functions_eagerly(self) -> bool:
        return bool(tf.config.functions_run_eagerly())

    def uses_xla(self, function: Any) -> bool:
        return bool(function._jit_compile)

    def is_argument(self, tensor: Any) -> bool:
        return bool(tf.is_symbolic_tensor(tensor) and tensor.op.type == "Placeholder")

    def source_of(self, function: Any) -> Any:
        return function.python_function
