"""Tells whether torch would give a recurrent module cuDNN. See `use_cudnn` in ATen's RNN.cpp."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Iterator
from typing import Any

import torch

_BFLOAT16_CUDNN, _BFLOAT16_CAPABILITY = 91_300, 8


def accepts(tensor: Any) -> bool:
    """Return True if cuDNN would take an input of this dtype on a GPU, under the current flags."""
    if tensor.dtype == torch.bfloat16:
        if not (torch.backends.cudnn.enabled and tensor.device.type == "cuda"):
            return False
        return _has_bfloat16(torch.cuda.current_device())  # torch asks this GPU, not the input's.
    on_a_gpu = types.SimpleNamespace(device=types.SimpleNamespace(type="cuda"), dtype=tensor.dtype)
    return bool(_own_check()(on_a_gpu))


@contextlib.contextmanager
def cudnn_enabled(is_enabled: bool) -> Iterator[None]:
    """Switch only this flag for a block. torch's own `cudnn.flags` resets the others too."""
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, is_enabled
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before


@functools.cache
def _own_check() -> Any:
    """Return a copy of torch's `is_acceptable` that believes cuDNN to be installed."""
    check = torch.backends.cudnn.is_acceptable
    scope = {**check.__globals__, "is_available": lambda: True, "_init": lambda: True}
    return types.FunctionType(check.__code__, scope)


@functools.cache
def _has_bfloat16(gpu: int) -> bool:
    """Repeat torch's check for bfloat16, which is in C++ and cannot be called from Python."""
    return bool(
        torch.__version__ >= "2.10"
        and (torch.backends.cudnn.version() or 0) >= _BFLOAT16_CUDNN
        and torch.cuda.get_device_capability(gpu)[0] >= _BFLOAT16_CAPABILITY
    )
