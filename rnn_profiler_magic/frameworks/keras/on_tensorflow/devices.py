"""TensorFlow's GPUs."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from rnn_profiler_magic.seam.devices import Devices


class TensorFlowDevices(Devices):
    package = "tensorflow"
    cuda_install = "pip install 'tensorflow[and-cuda]'"

    def gpu_ordinals(self, model: Any) -> list[int]:
        visible = _visible_ordinals()
        strategy = getattr(model, "distribute_strategy", None) or tf.distribute.get_strategy()
        if strategy.num_replicas_in_sync > 1:
            devices = list(strategy.extended.worker_devices)
        else:
            devices = [context.context().device_name or "/GPU:0"]
        specs = map(tf.DeviceSpec.from_string, devices)
        numbers = [spec.device_index or 0 for spec in specs if spec.device_type == "GPU"]
        return sorted({visible[min(number, len(visible) - 1)] for number in numbers if visible})

    def last_resort_ordinals(self) -> list[int]:
        return _visible_ordinals()[:1]

    def is_cuda_build(self) -> bool:
        return bool(tf.test.is_built_with_cuda())

    def why_no_gpu(self) -> str:
        if tf.config.list_physical_devices("GPU"):
            return "`tf.device` or `tf.config.set_visible_devices` keeps the model off the GPU"
        return super().why_no_gpu()

    def cuda_versions(self) -> dict[str, str]:
        built = tf.sysconfig.get_build_info()
        names = {"cuda": "cuda_version", "cudnn": "cudnn_version"}
        return {k: str(built[v]) for k, v in names.items() if v in built}


def _visible_ordinals() -> list[int]:
    physical = tf.config.list_physical_devices("GPU")
    return [physical.index(gpu) for gpu in tf.config.get_visible_devices("GPU")]
