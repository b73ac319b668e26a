"""Reads TensorFlow's own counters of GPU memory."""

from __future__ import annotations

import tensorflow as tf

from rnn_profiler_magic.frameworks.tensorflow import objects
from rnn_profiler_magic.seam.gauges import GpuMemory


def of_each_gpu() -> list[tuple[int, GpuMemory]]:
    """Return CUDA's card number and the counters of each logical GPU, once TensorFlow runs.

    TensorFlow reports no pool size, and a limit only where the user has set one.
    """
    if not objects.is_running():
        return []
    cards = tf.config.list_physical_devices("GPU")
    limits = [
        (cards.index(gpu), part and part.memory_limit and int(part.memory_limit * 2**20))
        for gpu in tf.config.get_visible_devices("GPU")
        for part in tf.config.get_logical_device_configuration(gpu) or [None]
    ]
    found = []
    # `list_logical_devices` would include the devices of other workers.
    for number, (card, limit) in enumerate(limits):
        info = tf.config.experimental.get_memory_info(f"GPU:{number}")
        found.append((card, GpuMemory(info["current"], None, info["peak"], limit)))
    return found
