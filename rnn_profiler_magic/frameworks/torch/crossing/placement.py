"""Finds a tensor's device in the kernel, and in a child that has other devices."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from rnn_profiler_magic.seam import placement

_arrivals: Any = WeakTensorKeyDictionary()  # Each tensor's device in the kernel, and here.
_weights_on_cpu: dict[tuple[int, ...], str] = {}  # The kernel's GPU for weights, by shape.
_default_devices: dict[str, str] = {}  # The kernel's default device, by its name here.


def here(device: str, is_weight: bool = False) -> str:
    """Return the device in this process that stands for one of the kernel's."""
    if not device.startswith("cuda"):
        return device
    own = placement.here(torch.device(device).index or 0, is_weight)
    count = torch.cuda.device_count()
    return f"cuda:{own if own < count else 0}" if count else "cpu"


def default_here(device: str) -> str:
    own = device if placement.chosen() is None else here(device)
    _default_devices[own] = device
    return own


def default_in_kernel(device: Any) -> str:
    if device.type == "cuda" and placement.chosen():
        return _default_devices.get(str(device), f"cuda:{placement.in_kernel(device.index or 0)}")
    return _default_devices.get(str(device), str(device))


def note_arrival(tensor: Any, device: str) -> None:
    if placement.chosen() is not None or str(tensor.device) != device:
        _arrivals[tensor] = (device, str(tensor.device))
    if tensor.is_cpu and device != "cpu" and isinstance(tensor, torch.nn.Parameter):
        _weights_on_cpu.setdefault(tuple(tensor.size()), device)


def in_kernel(tensor: Any) -> str:
    """Return the device that this tensor belongs on in the kernel."""
    device: str
    device, arrived_on = _arrivals.get(tensor, ("", ""))
    if arrived_on == str(tensor.device):
        return device
    if tensor.is_cuda:
        return f"cuda:{placement.in_kernel(tensor.device.index)}"
    if tensor.is_cpu and _weights_on_cpu:
        # An optimizer's new slots must go where their weights are. PyTorch's slots are plain
        # tensors of their weight's shape, and Keras's are parameters.
        if tensor.ndim and tuple(tensor.size()) in _weights_on_cpu:
            return _weights_on_cpu[tuple(tensor.size())]
        if isinstance(tensor, torch.nn.Parameter):
            return next(iter(_weights_on_cpu.values()))
    return str(tensor.device)
