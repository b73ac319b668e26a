"""Asks Keras 3 on JAX which kernel a layer gets."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

from rnn_profiler_magic.common import nests
from rnn_profiler_magic.common.patching import patched
from rnn_profiler_magic.frameworks.keras.cudnn.reasons import JAX_DTYPE_ERROR
from rnn_profiler_magic.frameworks.keras.keras3.dispatch import LoopingDispatch, rnn_module

rnn = rnn_module("jax")


class JaxDispatch(LoopingDispatch):
    backends_tanh = jax.numpy.tanh
    _outer_device: str | None = None

    @contextlib.contextmanager
    def pretend_gpu(self, on_cudnn: Callable[[], None], model: Any) -> Iterator[None]:
        if not hasattr(rnn, "_is_gpu_available"):  # Before Keras 3.14 there is no cuDNN path.
            yield
            return
        from jax.experimental import rnn as jax_rnn

        def stand_in(x: Any, h: Any, c: Any, weights: Any, *_: Any, **options: Any) -> Any:
            # Real tracing would ask the CUDA plugin for workspace sizes.
            # Keras catches the error that this may raise.
            jax_rnn._lstm_cudnn_allow_tf32(options.get("precision"))
            if {x.dtype.name, weights.dtype.name} != {"float32"}:
                # Keras would catch a ValueError, but not JAX's real error, which comes later in
                # lowering.
                raise ArithmeticError(f"{JAX_DTYPE_ERROR}, not {x.dtype.name}")
            on_cudnn()
            width = options["hidden_size"] * (2 if options["bidirectional"] else 1)
            return jax.numpy.zeros((*x.shape[:2], width), x.dtype), h, c

        with patched(rnn, "_is_gpu_available", lambda: True), patched(jax_rnn, "lstm", stand_in):
            yield

    def without_cudnn(self) -> Any:
        if not hasattr(rnn, "_is_gpu_available"):
            return contextlib.nullcontext()
        return patched(rnn, "_is_gpu_available", lambda: False)

    def dry_run(self, model: Any, inputs: Any, masks: list[Any], is_training: bool) -> None:
        def forward(batch: Any) -> None:
            with self.keras.StatelessScope():
                model(batch, training=is_training)

        self._outer_device = self.outer_device()
        jax.eval_shape(forward, nests.map_nest(nests.Spec.example, inputs))

    def settings_against_cudnn(self) -> tuple[tuple[str, str], ...]:
        precision = jax.config.values["jax_default_matmul_precision"]
        is_low = precision in ("default", "bfloat16")
        return (("jax_default_matmul_precision", f'"{precision}"'),) if is_low else ()

    def scope_device(self) -> str | None:
        return self._outer_device  # A compiled step runs on one device, whatever scopes are in it.

    def outer_device(self) -> str | None:
        device: Any = jax.config.jax_default_device
        if device is None:
            return None
        return f"{getattr(device, 'platform', device).upper()}:{getattr(device, 'id', 0)}"

    def is_shared_by_copies(self, obj: Any) -> bool:
        return isinstance(obj, jax.Array) or super().is_shared_by_copies(obj)
