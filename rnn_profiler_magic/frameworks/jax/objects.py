"""Says how JAX's arrays and settings cross to the guarded process and back."""

from __future__ import annotations

import enum
import functools
from typing import Any

import jax
import numpy as np
from jax._src import xla_bridge

from rnn_profiler_magic.common.entries import ATOMS
from rnn_profiler_magic.common.recipe import ByValue, CannotCross, Recipe, Rule, Setting, nothing
from rnn_profiler_magic.seam import placement

_DEFAULT_DEVICE = "jax_default_device"


def rules(in_kernel: bool) -> list[tuple[type, Rule]]:
    return [
        (jax.core.Tracer, lambda _: Recipe(nothing)),  # Tracing leaves these in layers.
        (jax.Array, _array),
        (jax.Device, _device),
        (type(jax.jit(len)), _compiled),
    ]


def settings() -> list[Setting]:
    write = functools.partial(jax.config.update, _DEFAULT_DEVICE)
    return [Setting("jax.device", functools.partial(_option, _DEFAULT_DEVICE), write)]


def startup_settings() -> list[Setting]:
    return [
        Setting(
            f"jax.{name}",
            functools.partial(_option, name),
            functools.partial(jax.config.update, name),
        )
        for name, value in jax.config.values.items()
        if name != _DEFAULT_DEVICE and (type(value) in ATOMS or isinstance(value, enum.Enum))
    ]


def has_started() -> bool:
    return bool(xla_bridge._backends)


def _compiled(function: Any) -> Recipe:
    raise CannotCross("a jitted function belongs to the process that made it")


def _option(name: str) -> Any:
    return jax.config.values[name]


def _array(array: Any) -> Recipe:
    if array.is_deleted():  # It was donated to a training step.
        return Recipe(nothing)
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return _key(array)
    values = ByValue(np.asarray(array))
    if len(array.devices()) > 1:
        return Recipe(jax.device_put, (values, array.sharding))
    (device,) = array.devices()
    is_committed = bool(array._committed)
    # Under --device, the CPU may only be standing in for the kernel's GPU.
    is_anywhere = device == jax.devices()[0] and device.platform == "cpu" and not is_committed
    return Recipe(
        _make_array,
        (values, array.weak_type, None if is_anywhere else _place(device), is_committed),
    )


def _make_array(
    values: Any, is_weak: bool, place: tuple[str, int] | None, is_committed: bool
) -> Any:
    device = place and _device_at(*place, is_weight=values.ndim > 1)
    with jax.default_device(device or jax.devices()[0]):
        array = jax.numpy.array(values.item() if is_weak and values.ndim == 0 else values)
    return jax.device_put(array, device) if device and is_committed else array


def _key(key: Any) -> Recipe:
    return Recipe(_make_key, (jax.random.key_data(key), str(jax.random.key_impl(key))))


def _make_key(data: Any, implementation: str) -> Any:
    return jax.random.wrap_key_data(data, impl=implementation)


def _device(device: Any) -> Recipe:
    return Recipe(_find_device, _place(device))


def _place(device: Any) -> tuple[str, int]:
    number = placement.in_kernel(device.id) if device.platform == "gpu" else device.id
    return device.platform, number


def _device_at(platform: str, number: int, is_weight: bool = False) -> Any:
    number = placement.here(number, is_weight) if platform == "gpu" else number
    present = jax.devices("cpu") if platform == "cpu" else jax.devices()
    return next((x for x in present if (x.platform, x.id) == (platform, number)), None)


def _find_device(platform: str, number: int) -> Any:
    return _device_at(platform, number) or jax.devices()[0]
