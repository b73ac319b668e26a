"""Finds a tensor's device in the kernel, and in a child that has other devices."""

from __future__ import annotations

import contextlib
from typing import Any

import tensorflow as tf

from rnn_profiler_magic.seam import placement as numbering


def unless_default(device: str) -> str | None:
    """Return the device's short name, or None if it is this process's default device."""
    spec = tf.DeviceSpec.from_string(device)
    default = "GPU" if tf.config.list_logical_devices("GPU") else "CPU"
    name = f"{spec.device_type}:{spec.device_index}"
    return None if name == f"{default}:0" else name


def in_kernel(device: str) -> str | None:
    """Return the kernel's name for one of this process's devices, or None for the default."""
    spec = tf.DeviceSpec.from_string(device)
    if spec.device_type == "GPU":
        return unless_default(f"GPU:{numbering.in_kernel(spec.device_index)}")
    return unless_default(device)


def on(device: str | None, is_weight: bool = False) -> Any:
    """Return a scope that puts new tensors on the device that stands for one of the kernel's."""
    if device is None or device.startswith("GPU"):
        own = numbering.here(int((device or "GPU:0").partition(":")[2]), is_weight)
        device = f"GPU:{own}" if own else None
    present = {each.name.removeprefix("/device:") for each in tf.config.list_logical_devices()}
    return tf.device(device) if device in present else contextlib.nullcontext()
