"""Assembles the flavour for Keras 3 on JAX."""

from __future__ import annotations

import importlib.util
from typing import Any

import jax
import keras

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.frameworks.keras.flavours.flavour import CallSigns, Flavour
from rnn_profiler_magic.frameworks.keras.keras3.flavour import Keras3Editor
from rnn_profiler_magic.frameworks.keras.on_jax.dispatch import JaxDispatch
from rnn_profiler_magic.frameworks.keras.on_jax.gauges import JaxGauges, sync_weights
from rnn_profiler_magic.frameworks.keras.on_jax.op_session import JaxOpSession
from rnn_profiler_magic.frameworks.keras.on_jax.passes import JaxPasses
from rnn_profiler_magic.seam.devices import Devices, cudnn_version, dotted


class JaxCallSigns(CallSigns):
    """Recognizes tracers. A jitted function is native code, so its calls cannot be watched."""

    def is_traced(self, tensor: Any) -> bool:
        return isinstance(tensor, jax.core.Tracer)


class JaxDevices(Devices):
    package = "jax"
    cuda_install = "pip install 'jax[cuda12]'"

    def gpu_ordinals(self, model: Any) -> list[int]:
        devices = jax.local_devices()
        devices = devices if keras.distribution.distribution() else devices[:1]
        return [device.local_hardware_id for device in devices if device.platform == "gpu"]

    def is_cuda_build(self) -> bool:
        return any(importlib.util.find_spec(f"jax_cuda{major}_plugin") for major in (12, 13))

    def cuda_versions(self) -> dict[str, str]:
        found = {}
        if cuda := getattr(jax._src.lib, "cuda_versions", None):
            with faults.expected():  # This fails if the plugin is installed and there is no driver.
                found["cuda"] = dotted(cuda.cuda_runtime_get_version(), 1000, 10)
                found["cudnn"] = cudnn_version(cuda.cudnn_get_version())
        return found


def assemble(keras: Any) -> Flavour:
    return Flavour(
        name="keras3-jax",
        keras=keras,
        dispatch=JaxDispatch(keras),
        calls=JaxCallSigns(),
        devices=JaxDevices(),
        editor=Keras3Editor(keras),
        passes=JaxPasses(),
        gauges=JaxGauges,
        start_op_session=JaxOpSession,
        sync_weights=sync_weights,
    )
