"""Keras 3 on TensorFlow."""

from __future__ import annotations

from typing import Any

from rnn_profiler_magic.backends.flavour import Flavour
from rnn_profiler_magic.backends.tensorflow.calls import TensorFlowCallSigns
from rnn_profiler_magic.backends.tensorflow.devices import TensorFlowDevices
from rnn_profiler_magic.backends.tensorflow.dispatch import Keras3TensorFlowDispatch
from rnn_profiler_magic.backends.tensorflow.editor import Keras3TensorFlowEditor
from rnn_profiler_magic.backends.tensorflow.gauges import Keras3TensorFlowGauges
from rnn_profiler_magic.backends.tensorflow.op_session import TensorFlowOpSession
from rnn_profiler_magic.backends.tensorflow.passes import TensorFlowPasses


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
