"""Finds a tensor's device in the kernel, and in a child that has other devices."""

from __future__ import annotations

import contextlib
from typing import Any

import tensorflow as tf

from rnn_profiler_magic.seam import placement as numbering


def unless_default(device: str) -> str | None:
    """The device, unless it is simply where this process puts things."""
    spec = tf.DeviceSpec.from_string(device)
    default = "GPU" if tf.config.list_logical_devices("GPU") else "CPU"
    name = f"{spec.device_type}:{spec.device_index}"
    return None if name == f"{default}:0" else name


def in_kernel(device: str) -> str | None:
    spec = tf.DeviceSpec.from_string(device)
    if spec.device_type == "GPU":
        return unless_default(f"GPU:{numbering.in_kernel(spec.device_index)}")
    return unless_default(device)


def on(device: str | None, is_weight: bool = False) -> Any:
    if device is None or device.startswith("GPU"):
        own = numbering.here(int((device or "GPU:0").partition(":")[2]), is_weight)
        device = f"GPU:{own}" if own else None
    present = {each.name.removeprefix("/device:") for each in tf.config.list_logical_devices()}
    return tf.device(device) if device in present else contextlib.nullcontext()
