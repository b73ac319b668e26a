"""Keras 2, which runs only on TensorFlow."""

from __future__ import annotations

from typing import Any

from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.frameworks.keras.keras2.dispatch import Keras2Dispatch
from rnn_profiler_magic.frameworks.keras.keras2.editor import Keras2Editor
from rnn_profiler_magic.frameworks.keras.keras2.gauges import Keras2Gauges
from rnn_profiler_magic.frameworks.keras.on_tensorflow.calls import TensorFlowCallSigns
from rnn_profiler_magic.frameworks.keras.on_tensorflow.devices import TensorFlowDevices
from rnn_profiler_magic.frameworks.keras.on_tensorflow.passes import TensorFlowPasses
from rnn_profiler_magic.frameworks.tensorflow.op_session import TensorFlowOpSession


def assemble(keras: Any) -> Flavour:
    return Flavour(
        name="tf_keras",
        keras=keras,
        dispatch=Keras2Dispatch(keras),
        calls=TensorFlowCallSigns(keras.optimizers.Optimizer, keras.optimizers.legacy.Optimizer),
        devices=TensorFlowDevices(),
        editor=Keras2Editor(keras),
        passes=TensorFlowPasses(),
        gauges=Keras2Gauges,
        start_op_session=TensorFlowOpSession,
        skips_quick_ops=True,
    )
