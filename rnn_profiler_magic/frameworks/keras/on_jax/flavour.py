"""Keras 3 on JAX."""

from __future__ import annotations

from typing import Any

from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.frameworks.keras.keras3.editor import Keras3Editor
from rnn_profiler_magic.frameworks.keras.on_jax.calls import JaxCallSigns
from rnn_profiler_magic.frameworks.keras.on_jax.devices import JaxDevices
from rnn_profiler_magic.frameworks.keras.on_jax.dispatch import JaxDispatch
from rnn_profiler_magic.frameworks.keras.on_jax.gauges import JaxGauges, sync_weights
from rnn_profiler_magic.frameworks.keras.on_jax.op_session import JaxOpSession
from rnn_profiler_magic.frameworks.keras.on_jax.passes import JaxPasses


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
