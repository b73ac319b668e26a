"""Reads JAX's own counters of GPU memory."""

from __future__ import annotations

import jax

from rnn_profiler_magic.frameworks.jax import objects
from rnn_profiler_magic.seam.gauges import GpuMemory

_COUNTERS = ("bytes_in_use", "pool_bytes", "peak_bytes_in_use", "bytes_limit")


def of_each_gpu() -> list[tuple[int, GpuMemory]]:
    """Return CUDA's number and the counters of each GPU, once JAX has started."""
    return [
        (device.local_hardware_id, GpuMemory(*map((device.memory_stats() or {}).get, _COUNTERS)))
        for device in (jax.local_devices() if objects.has_started() else ())
        if device.platform == "gpu"
    ]
