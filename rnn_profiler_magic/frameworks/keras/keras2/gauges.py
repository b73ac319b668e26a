"""What Keras 2 tells about a running fit."""

from __future__ import annotations

from typing import Any

from rnn_profiler_magic.frameworks.keras.on_tensorflow.gauges import TensorFlowGauges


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
