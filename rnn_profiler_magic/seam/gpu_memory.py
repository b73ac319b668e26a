"""The GPU memory that this process's frameworks hold, and how to keep it small."""

from __future__ import annotations

import os

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.seam import cuda_driver, frameworks
from rnn_profiler_magic.seam.gauges import GpuMemory

_DEFAULTS = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_set_by_us: set[str] = set()


def allocate_on_demand() -> None:
    """Make TensorFlow and JAX take memory as they need it, unless the user has chosen otherwise."""
    for name in _DEFAULTS.keys() - os.environ.keys():
        os.environ[name] = _DEFAULTS[name]
        _set_by_us.add(name)


def allocate_as_before() -> None:
    while _set_by_us:
        if os.environ.get(name := _set_by_us.pop()) == _DEFAULTS[name]:
            del os.environ[name]


def is_on_demand() -> bool:
    """Say whether TensorFlow and JAX in a new process would take only the memory they need."""
    return all(os.environ.get(name, "").lower() == value for name, value in _DEFAULTS.items())


def empty_caches() -> None:
    """Give back the memory that no tensor uses, in each framework that is able to."""
    for memory in frameworks.parts("memory"):
        with faults.expected():  # An earlier CUDA error makes every call fail.
            if hasattr(memory, "empty_cache"):
                memory.empty_cache()


def pools(gpu: int) -> list[tuple[str, GpuMemory]]:
    """Return each pool that a framework has on this GPU, with the framework's name."""
    return [
        (framework.title, pool)
        for framework in frameworks.loaded_rows()
        if (memory := framework.part("memory"))
        for ordinal, pool in memory.of_each_gpu()
        if ordinal == gpu
    ]


def read_error() -> str | None:
    """Return the CUDA error after which this process can read nothing from a GPU, if any."""
    with faults.contained():
        for gpu in cuda_driver.gpus_in_use() if frameworks.loaded() else ():
            own = [x.read_error for x in frameworks.parts("memory") if hasattr(x, "read_error")]
            for read in (*own, cuda_driver.lasting_error):
                if error := read(gpu):
                    return error
    return None
