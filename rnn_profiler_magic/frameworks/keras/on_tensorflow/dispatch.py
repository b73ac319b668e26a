"""Asks Keras on TensorFlow which kernel a layer gets. Keras 2 uses TensorFlowDispatch too."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.ops import lookup_ops
from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable

from rnn_profiler_magic.common import nests
from rnn_profiler_magic.common.patching import patched
from rnn_profiler_magic.frameworks.keras.flavours.dispatch import Dispatch, MaskReader
from rnn_profiler_magic.frameworks.keras.keras3.dispatch import Keras3Dispatch, rnn_module
from rnn_profiler_magic.frameworks.keras.on_tensorflow import auto_xla
from rnn_profiler_magic.frameworks.tensorflow.crossing import placement

_CUDNN_OPS = ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")


class TensorFlowDispatch(Dispatch):
    keeps_open_sizes = True
    _outer_device = ""

    @contextlib.contextmanager
    def watching_cudnn_ops(self, on_cudnn: Callable[[], None]) -> Iterator[None]:
        def watched(op: Any) -> Any:
            @functools.wraps(op)
            def call(**options: Any) -> Any:
                result = op(**options)
                on_cudnn()
                return result

            return call

        with contextlib.ExitStack() as stack:
            for module in {tf.raw_ops, tf.compat.v2.raw_ops}:
                for name in _CUDNN_OPS:
                    stack.enter_context(patched(module, name, watched(getattr(module, name))))
            yield

    def dry_run(
        self, model: Any, inputs: Any, masks: list[Any], is_training: bool
    ) -> MaskReader | None:
        self._outer_device = context.context().device_name
        specs = [tf.TensorSpec(spec.shape, spec.dtype) for spec in nests.leaves(inputs)]
        placeholders: list[Any] = []

        def forward(*flat: Any) -> list[Any]:
            placeholders.extend(flat)
            remaining = iter(flat)
            model(nests.map_nest(lambda _: next(remaining), inputs), training=is_training)
            return []

        # Unlike tf.function this adds no control dependencies, so a mask's graph stays small.
        traced = tf.compat.v1.wrap_function(forward, specs)
        return functools.partial(_read_masks, _mask_function(traced, placeholders, masks), specs)

    def scope_device(self) -> str | None:
        return _short_name(tf.no_op().device or self._outer_device)

    def outer_device(self) -> str | None:
        return _short_name(context.context().device_name)

    def weights_device(self, layer: Any) -> str | None:
        values = [getattr(weight, "_value", weight) for weight in layer.weights]
        plain = [value for value in values if isinstance(value, BaseResourceVariable)]
        return placement.unless_default(plain[0].device) if plain else None

    def is_shared_by_copies(self, obj: Any) -> bool:
        shared = BaseResourceVariable | tf.distribute.DistributedValues | tf.Tensor
        tables = lookup_ops.LookupInterface
        return issubclass(type(obj), shared | tables) or super().is_shared_by_copies(obj)


class Keras3TensorFlowDispatch(TensorFlowDispatch, Keras3Dispatch):
    backends_tanh, backends_sigmoid = tf.tanh, tf.sigmoid

    def __init__(self, keras: Any) -> None:
        super().__init__(keras)
        self._rnn = rnn_module("tensorflow")

    @contextlib.contextmanager
    def pretend_gpu(self, on_cudnn: Callable[[], None], model: Any) -> Iterator[None]:
        with (
            patched(self._rnn, "_is_gpu_available", lambda: True),
            self.watching_cudnn_ops(on_cudnn),
        ):
            yield

    def xla_forbids_cudnn(self, model: Any) -> bool:
        return auto_xla.is_on_with_a_gpu(model)

    def without_cudnn(self) -> Any:
        return patched(self._rnn, "_is_gpu_available", lambda: False)


def _short_name(device: str) -> str | None:
    spec = tf.DeviceSpec.from_string(device)
    return f"{spec.device_type}:{spec.device_index or 0}" if spec.device_type else None


def _mask_function(traced: Any, placeholders: list[Any], masks: list[Any]) -> Callable[..., Any]:
    # A mask inside a loop or a nested function belongs to another graph, and cannot be fetched.
    reachable = [mask for mask in masks if getattr(mask, "graph", None) is traced.graph]
    pruned = functools.cache(lambda: traced.prune(placeholders, reachable))

    def compute(*flat: Any) -> list[Any]:
        values = dict(zip(map(id, reachable), pruned()(*flat) if reachable else (), strict=True))
        return [values[id(mask)].numpy() if id(mask) in values else None for mask in masks]

    return compute


def _read_masks(compute: Callable[..., Any], specs: list[Any], inputs: Any) -> list[Any]:
    flat = zip(nests.leaves(inputs), specs, strict=True)
    masks: list[Any] = compute(*(tf.cast(tf.constant(array), spec.dtype) for array, spec in flat))
    return masks
