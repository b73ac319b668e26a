"""Keeps the kernel's framework from taking all GPU memory, which would starve the child."""

from __future__ import annotations

import os
import sys

_DEFAULTS = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_too_late: list[str] = []
_set_by_us: set[str] = set()


def allocate_on_demand() -> None:
    """Each framework reads its variable when it first uses a GPU. The user's own value wins."""
    _too_late[:] = _too_late or _holding_everything()
    for name in _DEFAULTS.keys() - os.environ.keys():
        os.environ[name] = _DEFAULTS[name]
        _set_by_us.add(name)


def allocate_as_before() -> None:
    while _set_by_us:
        if os.environ.get(name := _set_by_us.pop()) == _DEFAULTS[name]:
            del os.environ[name]


def holders() -> str:
    """The frameworks that have reserved most of the GPU's memory in this process, if any."""
    return " and ".join(_too_late or _holding_everything())


def warning() -> str | None:
    if not holders():
        return None
    return (
        f"{holders()} in this kernel has reserved most of the GPU's memory, so the "
        "guarded process may run out. Restart the kernel and run `%load_ext rnn_profiler_magic` "
        "before building a model, or add `--in-process` to train without the guard."
    )


def _holding_everything() -> list[str]:
    def is_default(name: str, *others: str) -> bool:
        return os.environ.get(name, "").lower() in (_DEFAULTS[name], *others)

    holders = []
    if not is_default("TF_FORCE_GPU_ALLOW_GROWTH") and _tensorflow_took_all():
        holders.append("TensorFlow")
    if not is_default("XLA_PYTHON_CLIENT_PREALLOCATE", "0") and _jax_took_all():
        holders.append("JAX")
    return holders


def _tensorflow_took_all() -> bool:
    module = sys.modules.get("tensorflow.python.eager.context")
    context = module.context_safe() if module else None
    if getattr(context, "_context_handle", None) is None:
        return False
    config = sys.modules["tensorflow"].config
    return any(
        not config.get_logical_device_configuration(gpu)
        and not config.experimental.get_memory_growth(gpu)
        for gpu in config.get_visible_devices("GPU")
    )


def _jax_took_all() -> bool:
    if "XLA_PYTHON_CLIENT_MEM_FRACTION" in os.environ:
        return False
    backends = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", {})
    return "cuda" in backends
