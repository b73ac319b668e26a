"""Works out what Keras 3's `compile` would have decided about XLA, had there been a GPU.

It turns XLA on unless it sees a layer that will get cuDNN, and never decides again. Without a GPU
it leaves no sign of that, so the decision is noted at each `compile`.
"""

from __future__ import annotations

import contextlib
import inspect
import types
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import config

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.patching import wrapped
from rnn_profiler_magic.frameworks.keras.keras3.dispatch import rnn_module

_NOTE = "_rnnprofile_xla"  # It is set on the model's compile config, which each compile replaces.


def watch_compile(keras: Any) -> contextlib.AbstractContextManager[None]:
    return wrapped(keras.Model, "compile", _noting)


def was_requested_as(model: Any) -> bool | str:
    request: bool | str = _noted(model)[0]
    return request


def is_on_with_a_gpu(model: Any) -> bool:
    is_on = getattr(model, "jit_compile", False) is True
    return is_on if tf.config.list_physical_devices("GPU") else bool(_noted(model)[1])


def forget(model: Any) -> None:
    getattr(getattr(model, "_compile_config", None), "__dict__", {}).pop(_NOTE, None)


def _noted(model: Any) -> tuple[Any, bool]:
    return getattr(getattr(model, "_compile_config", None), _NOTE, ("auto", False))


def _noting(compile: Any, model: Any, args: Any, options: Any) -> Any:
    __tracebackhide__ = True
    result = compile(*args, **options)
    with faults.expected():  # If this fails, the verdicts use the model's own `jit_compile`.
        request = (
            inspect.signature(compile).bind(*args, **options).arguments.get("jit_compile", "auto")
        )
        setattr(model._compile_config, _NOTE, (request, _would_be_on(model, request)))
    return result


def _would_be_on(model: Any, request: bool | str) -> bool:
    if not request or model.run_eagerly or config.is_op_determinism_enabled():
        return False
    if request == "auto" and (model._distribute_strategy or tf.distribute.has_strategy()):
        return False
    return all(x.supports_jit and not _expects_cudnn(x) for x in model._flatten_layers())


def _expects_cudnn(layer: Any) -> bool:
    import keras  # Keras 2 imports this file too, and must not load Keras 3.

    if not isinstance(layer, keras.layers.LSTM | keras.layers.GRU) or not layer.use_cudnn:
        return False
    rnn, cell = rnn_module("tensorflow"), layer.cell
    arguments = (cell.activation, cell.recurrent_activation, layer.unroll, cell.use_bias)
    # A copy of Keras's function is told of a GPU, so that other threads do not believe in one.
    cudnn_ok = types.FunctionType(
        rnn.cudnn_ok.__code__, {**vars(rnn), "_is_gpu_available": lambda: True}
    )
    return bool(cudnn_ok(*arguments, getattr(cell, "reset_after", None)))
