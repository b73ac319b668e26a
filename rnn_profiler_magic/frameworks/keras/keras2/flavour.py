"""Assembles the flavour for Keras 2, which runs only on TensorFlow."""

from __future__ import annotations

from typing import Any

from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.frameworks.keras.keras2.dispatch import Keras2Dispatch
from rnn_profiler_magic.frameworks.keras.keras2.editor import Keras2Editor
from rnn_profiler_magic.frameworks.keras.on_tensorflow.flavour import (
    TensorFlowCallSigns,
    TensorFlowDevices,
)
from rnn_profiler_magic.frameworks.keras.on_tensorflow.gauges import TensorFlowGauges
from rnn_profiler_magic.frameworks.keras.on_tensorflow.passes import TensorFlowPasses
from rnn_profiler_magic.frameworks.tensorflow.op_session import TensorFlowOpSession


class Keras2Gauges(TensorFlowGauges):
    def is_awaited_by(self, callbacks: Any) -> bool:
        has_hooks = getattr(callbacks, "_should_call_train_batch_hooks", False)
        return has_hooks and not getattr(callbacks, "_batch_hooks_support_tf_logs", True)

    def samples_seen(self) -> int | None:
        mean = getattr(self._model.compiled_loss, "_total_loss_mean", None)
        return None if mean is None else int(mean.count.numpy())

    def steps_per_call(self) -> int:
        steps = getattr(self._model, "_steps_per_execution", None)
        return 1 if steps is None else int(steps.numpy())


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
