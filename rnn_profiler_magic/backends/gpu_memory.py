"""The GPU memory that this process's frameworks hold, and how to keep it small."""

from __future__ import annotations

import importlib
import os
from typing import Any

from rnn_profiler_magic import backends
from rnn_profiler_magic.backends import cuda_driver
from rnn_profiler_magic.backends.gauges import GpuMemory
from rnn_profiler_magic.common import faults

_FRAMEWORKS = {"tensorflow": "TensorFlow", "torch": "torch", "jax": "JAX"}
_DEFAULTS = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_set_by_us: set[str] = set()


def allocate_on_demand() -> None:
    """Each framework reads its variable when it first uses a GPU. The user's own value wins."""
    for name in _DEFAULTS.keys() - os.environ.keys():
        os.environ[name] = _DEFAULTS[name]
        _set_by_us.add(name)


def allocate_as_before() -> None:
    while _set_by_us:
        if os.environ.get(name := _set_by_us.pop()) == _DEFAULTS[name]:
            del os.environ[name]


def is_on_demand() -> bool:
    """Whether a new process's TensorFlow and JAX would take only the memory that they need."""
    return all(os.environ.get(name, "").lower() == value for name, value in _DEFAULTS.items())


def empty_caches() -> None:
    """Give back the memory that no tensor uses. TensorFlow and JAX have no way to."""
    if "torch" in backends.loaded():
        with faults.expected():  # an earlier CUDA error makes every call fail
            _counters("torch").empty_cache()


def pools(gpu: int) -> list[tuple[str, GpuMemory]]:
    """Each pool that a framework has on this GPU, with the framework's name."""
    return [
        (name, pool)
        for package, name in _FRAMEWORKS.items()
        if package in backends.loaded()
        for ordinal, pool in _counters(package).of_each_gpu()
        if ordinal == gpu
    ]


def read_error() -> str | None:
    """The CUDA error after which this process can read nothing from a GPU, if there was one."""
    with faults.contained():
        for gpu in cuda_driver.gpus_in_use() if backends.loaded() else ():
            error = _counters("torch").read_error(gpu) if "torch" in backends.loaded() else None
            if error := error or cuda_driver.lasting_error(gpu):
                return error
    return None


def _counters(package: str) -> Any:
    return importlib.import_module(f"{backends.__name__}.{package}.memory")
