"""Keras 3 on TensorFlow."""

from __future__ import annotations

from typing import Any

from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.frameworks.keras.on_tensorflow.calls import TensorFlowCallSigns
from rnn_profiler_magic.frameworks.keras.on_tensorflow.devices import TensorFlowDevices
from rnn_profiler_magic.frameworks.keras.on_tensorflow.dispatch import Keras3TensorFlowDispatch
from rnn_profiler_magic.frameworks.keras.on_tensorflow.editor import Keras3TensorFlowEditor
from rnn_profiler_magic.frameworks.keras.on_tensorflow.gauges import Keras3TensorFlowGauges
from rnn_profiler_magic.frameworks.keras.on_tensorflow.passes import TensorFlowPasses
from rnn_profiler_magic.frameworks.tensorflow.op_session import TensorFlowOpSession


def assemble(keras: Any) -> Flavour:
    return Flavour(
        name="keras3-tensorflow",
        keras=keras,
        dispatch=Keras3TensorFlowDispatch(keras),
        calls=TensorFlowCallSigns(keras.Optimizer),
        devices=TensorFlowDevices(),
        editor=Keras3TensorFlowEditor(keras),
        passes=TensorFlowPasses(),
        gauges=Keras3TensorFlowGauges,
        start_op_session=TensorFlowOpSession,
        skips_quick_ops=True,
    )
