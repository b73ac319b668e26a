"""Runs in a child process, where it applies one variant to a captured fit and times its steps."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import time
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from rnn_profiler_magic.common import faults, nests
from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.crossing.child_end import ChildEnd
from rnn_profiler_magic.frameworks.keras import feeds
from rnn_profiler_magic.frameworks.keras.cudnn import predictions, probe, surveying
from rnn_profiler_magic.frameworks.keras.fix import fixing
from rnn_profiler_magic.frameworks.keras.flavours import choosing
from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.frameworks.keras.replay.captured_fit import CAPTURE_BYTES
from rnn_profiler_magic.guard.messages import Replayed, RunReplay

_STREAM_BATCHES = 16
_ROUND_SECONDS = 0.25
_MAX_ROUND_STEPS = 512


def run(order: RunReplay, send: Callable[[Replayed], object]) -> None:
    faults.log_to(order.fault_log_path)
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    order.shipment.surroundings.write()
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    _, (model, kind, source, batch_size, class_weight) = ChildEnd(vars(main)).receive(
        order.shipment, lambda _: None
    )
    flavour = choosing.flavour_of(model)
    data, batch_size = _in_memory(kind, source, batch_size)
    if not model.built:
        flavour.dispatch.build(
            model, probe.input_specs(flavour, model, feeds.Feed.of("", data[0], None, batch_size))
        )
    batch_size = order.variant.get("batch", batch_size)
    if "window" in order.variant:
        data = _cut(data, order.variant["window"])
    batch_size = min(batch_size, _length(data)) if "batch" not in order.variant else batch_size
    with contextlib.ExitStack() as stack:
        if "cudnn" in order.variant:
            model, data = _fixed(flavour, model, data, batch_size, order.change_maths)
        _vary(flavour, model, order.variant, stack)
        predicted = None
        if order.predicts:
            outputs = flavour.keras.Model.predict(model, _take(data, batch_size)[0], batch_size, 0)
            predicted = [np.asarray(leaf, "float64") for leaf in nests.leaves(outputs)]
        rates, warm_up_s = _measure(flavour, model, data, batch_size, class_weight, order.budget_s)
    send(Replayed(rates, warm_up_s, flavour.gauges(model).memory().peak_bytes, predicted))


def _fixed(flavour: Flavour, model: Any, data: Any, batch_size: int, change_maths: bool) -> Any:
    """Return the model that `fix` makes, and the data with the padding that this model needs."""
    looked_at = [(feeds.Feed.of("data", data[0], data[1], batch_size), None)]
    survey = surveying.survey(flavour, model, looked_at)
    fixed = fixing.Fixer(flavour, model, looked_at, survey).run(change_maths)
    if not fixed.edits:
        raise Unsupported(f"fix() made no edit. {' '.join(fixed.skipped.values())}")
    if fixed.needs_right_padding:
        data = (
            predictions.right_padded(predictions.TrialRows(data[0]), fixed.survey).inputs,
            *data[1:],
        )
    return fixed.model, data


def _in_memory(kind: str, source: Any, batch_size: int | None) -> tuple[Any, int]:
    """Return the data as arrays of inputs, targets and weights, along with its batch size."""
    if kind == "arrays":
        return source, batch_size or 32
    if kind == "sequence":
        source = map(source.__getitem__, range(feeds.batch_count(source)))
    batches = [nests.map_nest(nests.to_numpy, x) for x in itertools.islice(source, _STREAM_BATCHES)]

    def shapes(batch: Any) -> list[Any]:
        return [leaf.shape[1:] for leaf in nests.leaves(batch)]

    alike = [batch for batch in batches if shapes(batch) == shapes(batches[0])]
    joined = nests.map_nest(lambda *parts: np.concatenate(parts), *alike)
    data = (*joined, None, None)[:3] if isinstance(joined, tuple) else (joined, None, None)
    return data, _length(batches[0])


def _length(data: Any) -> int:
    return len(nests.leaves(data)[0])


def _take(data: Any, count: int) -> Any:
    """Return `count` rows, starting again from the first row if the data has too few."""
    positions = np.arange(count) % _length(data)
    return nests.map_nest(lambda leaf: feeds.for_keras(leaf[positions]), data)


def _cut(data: Any, window: int) -> Any:
    """Cut each sequence into windows of this length, and repeat the other arrays to match."""
    timesteps = nests.sequences_in(data[0]).shape[1]
    pieces = timesteps // window

    def cut(leaf: Any) -> Any:
        if leaf.ndim < 2 or leaf.shape[1] != timesteps:
            return np.repeat(leaf, pieces, axis=0)
        return leaf[:, : pieces * window].reshape(-1, window, *leaf.shape[2:])

    return nests.map_nest(cut, data)


def _vary(
    flavour: Flavour, model: Any, variant: dict[str, int], stack: contextlib.ExitStack
) -> None:
    if "batch" in variant or "window" in variant:
        flavour.editor.accept_any_shape(model)
    # The legacy CuDNN layers have no CPU kernel, so the variant `cpu` needs this too.
    if "generic" in variant or "cpu" in variant:
        stack.enter_context(flavour.dispatch.without_cudnn())
    if "generic" in variant:
        flavour.editor.compile_as_without_cudnn(model)
    if "xla" in variant:
        flavour.editor.turn_xla_on(model)
    if "mixed_float16" in variant:
        flavour.editor.use_mixed_precision(model)
    if "steps_per_execution" in variant:
        flavour.editor.set_steps_per_execution(model, variant["steps_per_execution"])


def _measure(
    flavour: Flavour, model: Any, data: Any, batch_size: int, class_weight: Any, budget_s: float
) -> tuple[tuple[float, ...], float]:
    """Return the timesteps per second of each round, and the seconds spent warming up.

    A round is an epoch of whole batches, and it is timed from its first step.
    """
    timesteps = nests.length_of(nests.sequences_in(data[0]).shape) or 1
    per_call = flavour.gauges(model).steps_per_call()
    row_bytes = sum(leaf[:1].nbytes for leaf in nests.leaves(data))

    def rounds(steps: int, is_enough: Any) -> list[float]:
        x, y, weights = _take(data, steps * batch_size)
        seconds: list[float] = []
        began = [0.0]

        class Clock(flavour.keras.callbacks.Callback):  # type: ignore[name-defined]
            def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
                began[0] = began[0] or time.perf_counter()

            def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
                seconds.append(time.perf_counter() - began.pop())
                began.append(0.0)
                self.model.stop_training = is_enough(seconds)

        options = {"class_weight": class_weight, "sample_weight": weights, "shuffle": False}
        flavour.keras.Model.fit(model, x, y, batch_size, 1000, 0, [Clock()], **options)
        return seconds

    first, *steady = rounds(per_call, lambda seconds: len(seconds) == 3)
    steps = per_call
    if min(steady) < _ROUND_SECONDS:
        most = min(_MAX_ROUND_STEPS, CAPTURE_BYTES * 4 // (row_bytes * batch_size)) // per_call
        steps = per_call * max(1, min(most, round(_ROUND_SECONDS / min(steady))))
        steady = rounds(steps, lambda seconds: len(seconds) > 3 and sum(seconds) > budget_s)[1:]
    rates = tuple(steps * batch_size * timesteps / seconds for seconds in steady)
    return rates, max(0.0, first - min(steady) * per_call / steps)
