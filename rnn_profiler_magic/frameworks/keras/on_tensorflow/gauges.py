"""Reads the progress and memory of a fit on TensorFlow. Keras 2 uses TensorFlowGauges too."""

from __future__ import annotations

import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import iterator_ops, optional_ops

from rnn_profiler_magic.common import nests
from rnn_profiler_magic.common.patching import closure_members, patched
from rnn_profiler_magic.frameworks.keras.keras3.flavour import Keras3Gauges
from rnn_profiler_magic.frameworks.tensorflow import memory
from rnn_profiler_magic.seam.gauges import Gauges, GpuMemory

_compiled_shapes: weakref.WeakKeyDictionary[Any, set[Any]] = weakref.WeakKeyDictionary()


class TensorFlowGauges(Gauges):
    def __init__(self, model: Any) -> None:
        self._model = model
        self._length: int | None = None

    def is_asynchronous(self) -> bool:
        return bool(tf.config.list_logical_devices("GPU"))

    def wait_for_device(self, loss: Any) -> None:
        loss.numpy() if hasattr(loss, "numpy") else tf.test.experimental.sync_devices()

    def reading_alone(self) -> Any:
        """Read variables from this worker alone. Reading a metric otherwise involves them all."""
        strategy = getattr(self._model, "distribute_strategy", None)
        if getattr(strategy, "cluster_resolver", None) is None:
            return contextlib.nullcontext()
        return patched(type(strategy), "reduce", _reduce_locally)

    @contextlib.contextmanager
    def timing_input(self) -> Iterator[list[float] | None]:
        """Time the fetching of each batch, which recent Keras does inside its train function."""
        waited, thread = [0.0], threading.get_ident()
        fetch = iterator_ops.OwnedIterator.get_next_as_optional

        def timed(iterator: Any) -> Any:
            if threading.get_ident() != thread or not tf.executing_eagerly():
                return fetch(iterator)
            start = time.perf_counter()
            batch = fetch(iterator)
            waited[0] += time.perf_counter() - start
            return batch

        timed.autograph_info__ = None  # type: ignore[attr-defined]  # AutoGraph: leave it as it is
        with (
            patched(iterator_ops.OwnedIterator, "get_next_as_optional", timed),
            self._noting_shapes(),
        ):
            yield waited

    def _noting_shapes(self) -> Any:
        """Record each shape of batch, since XLA compiles for each even if nothing is retraced."""
        if getattr(self._model, "jit_compile", False) is not True:
            return contextlib.nullcontext()
        unwrap = optional_ops._OptionalImpl.get_value

        def noted(optional: Any, *args: Any, **options: Any) -> Any:
            batch = unwrap(optional, *args, **options)
            if tf.executing_eagerly():
                parts = tf.nest.flatten(batch, expand_composites=True)
                self._shapes().add(tuple(tuple(getattr(x, "shape", ())) for x in parts))
                self._length = nests.length_in(parts)
            return batch

        noted.autograph_info__ = None  # type: ignore[attr-defined]
        return patched(optional_ops._OptionalImpl, "get_value", noted)

    def _shapes(self) -> set[Any]:
        return _compiled_shapes.setdefault(self._model.train_function or self._model, set())

    def tracing_counters(self) -> list[Callable[[], int]]:
        counters = list(
            closure_members(self._model.train_function, "experimental_get_tracing_count")
        )
        return [*counters, self._shapes().__len__] if counters else []

    def latest_length(self) -> int | None:
        return self._length

    def memory(self) -> GpuMemory:
        return GpuMemory.of_all([each for _, each in memory.of_each_gpu()])


def _reduce_locally(strategy: Any, reduce_op: Any, value: Any, axis: Any) -> Any:
    parts = strategy.experimental_local_results(value)
    total = tf.add_n(list(parts))
    return total / len(parts) if reduce_op == tf.distribute.ReduceOp.MEAN else total


class Keras3TensorFlowGauges(TensorFlowGauges, Keras3Gauges):
    pass
