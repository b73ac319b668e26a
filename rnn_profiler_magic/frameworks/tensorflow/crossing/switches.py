"""Reads and writes TensorFlow's global switches. A notebook that sets others runs in the kernel."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow.python.autograph.utils import ag_logging
from tensorflow.python.data.ops import debug_mode
from tensorflow.python.eager import context
from tensorflow.python.framework import config, ops

from rnn_profiler_magic.common.recipe import Setting
from rnn_profiler_magic.frameworks.switches import Switch, attribute, available, functions, toggle

# This maps each setter in `tf.config` to its getter.
_CALLED = {
    "run_functions_eagerly": "functions_run_eagerly",
    "experimental.enable_tensor_float_32_execution": (
        "experimental.tensor_float_32_execution_enabled"
    ),
    "experimental.set_synchronous_execution": "experimental.get_synchronous_execution",
}


def plain() -> list[Setting]:
    """Return the switches that hold plain data. They are set before any tensor exists."""
    switches = {
        "config.experimental.enable_op_determinism": toggle(
            config, "is_op_determinism_enabled", "enable_op_determinism", "disable_op_determinism"
        ),
        "devices": (_read_devices, _write_devices),
        **{f"config.{x}": functions(tf.config, getter, x) for x, getter in _CALLED.items()},
        "config.optimizer.set_experimental_options": (
            lambda: dict(context.context()._optimizer_experimental_options),
            tf.config.optimizer.set_experimental_options,
        ),
        **{
            f"config.threading.set_{name}": _context_field(name)
            for name in ("intra_op_parallelism_threads", "inter_op_parallelism_threads")
        },
        "config.optimizer.set_jit": _context_field("optimizer_jit"),
        "config.set_soft_device_placement": _context_field("soft_device_placement"),
        "config.experimental.set_device_policy": _context_field("device_policy"),
        "debugging.set_log_device_placement": _context_field("log_device_placement"),
        "debugging.enable_traceback_filtering": toggle(
            tf.debugging,
            "is_traceback_filtering_enabled",
            "enable_traceback_filtering",
            "disable_traceback_filtering",
        ),
        "compat.v1.enable_control_flow_v2": toggle(
            tf.compat.v1,
            "control_flow_v2_enabled",
            "enable_control_flow_v2",
            "disable_control_flow_v2",
        ),
        "data.experimental.enable_debug_mode": attribute(debug_mode, "DEBUG_MODE"),
        "autograph.set_verbosity": attribute(ag_logging, "verbosity_level"),
    }
    return list(available("tensorflow", switches))


def uncarried() -> str | None:
    """Name a mode that is on in this process, and cannot be turned on in another."""
    if not tf.executing_eagerly():
        return "TensorFlow's graph mode"
    if context.context().op_callbacks:
        return "a TensorFlow debugging mode, such as `enable_check_numerics`,"
    if getattr(ops, "_numpy_style_slicing", False):
        return "TensorFlow's NumPy behaviour"
    if tf.distribute.has_strategy():
        return "a global distribution strategy"
    return None


def has_listed_devices() -> bool:
    current = context.context_safe()
    return current is not None and current._physical_devices is not None


def _context_field(name: str) -> Switch:
    # This reads the private field, since the public getter would look for GPUs.
    return (
        lambda: getattr(context.context(), f"_{name}"),
        lambda value: setattr(context.context(), name, value),
    )


def _read_devices() -> tuple[Any, ...]:
    """Return only the devices that the user has hidden, split or given memory growth.

    So an untouched setup is empty, and fits any set of devices.
    """
    if not has_listed_devices():
        return ()
    visible = tf.config.get_visible_devices()
    return tuple(
        (device.name, device in visible, growth, tuple(map(tuple, split or ())))
        for device in tf.config.list_physical_devices()
        for split in [tf.config.get_logical_device_configuration(device)]
        for growth in [context.context()._memory_growth_map.get(device)]
        if device not in visible or growth or split
    )


def _write_devices(changes: tuple[Any, ...]) -> None:
    present = {device.name: device for device in tf.config.list_physical_devices()}
    hidden = {name for name, is_visible, _, _ in changes if not is_visible}
    tf.config.set_visible_devices([present[name] for name in present if name not in hidden])
    for name, _, growth, split in changes:
        if name in present and split:
            parts = [tf.config.LogicalDeviceConfiguration(*part) for part in split]
            tf.config.set_logical_device_configuration(present[name], parts)
        elif name in present and growth:
            tf.config.experimental.set_memory_growth(present[name], True)
