"""Advice about a run that is going wrong, and not merely slowly."""

from __future__ import annotations

import math
import statistics
from itertools import pairwise

from rnn_profiler_magic.common import words
from rnn_profiler_magic.findings import pasting
from rnn_profiler_magic.findings.finding import Finding
from rnn_profiler_magic.record.summary import Summary, Trend
from rnn_profiler_magic.record.training import Training

GROWTH_BYTES, GROWTH_SHARE, GROWTH_SECONDS = 64 * 2**20, 0.1, 3.0
_STRETCHES = 5
_BOUNDED = ("tanh", "sigmoid", "softsign", "softmax")


def nan_loss(summary: Summary, training: Training) -> Finding | None:
    if training.first_bad_loss is None or not training.fit.trains:
        return None
    (epoch, step, loss), names = training.first_bad_loss, training.names
    where = f"step {step} of epoch {epoch}" if step else f"the end of epoch {epoch}"
    where = where if training.fit.way == "fit" else f"step {step}"
    value = "NaN" if math.isnan(loss) else "infinite"
    evidence = f"It was first {value} at {where}. Training after that is lost."
    unbounded = [
        (layer.path, activation)
        for layer in training.layers
        for name, activation in layer.unusual
        if name == "activation"
        and name not in layer.lookalikes
        and not any(x in activation for x in _BOUNDED)
    ]
    edit = (
        "scale the inputs and targets, lower the learning rate, and pass `clipnorm=1.0` to the "
        "optimizer"
    )
    if training.not_finite:
        bad = [getattr(names, part) for part in training.not_finite if part in ("x", "y")]
        evidence += f" There is NaN or infinity in `{'` and `'.join(bad)}`."
        places = dict(zip("xy", pasting.arrays(training), strict=True))
        filled = (places[part] for part in training.not_finite if part in places)
        lines = "; ".join(f"{x} = np.nan_to_num({x}, posinf=0, neginf=0)" for x in filled)
        edit = f"drop or fill those values, as `import numpy as np; {lines}` would"
    elif unbounded:
        path, activation = unbounded[0]
        evidence += (
            f" The suspect is `activation={activation}` in `{path}`: its state can grow at each "
            "timestep without bound."
        )
        edit = f'use `activation="tanh"` there; if that is not enough, {edit}'
    elif training.not_finite is None:
        edit = f"check the data with `np.isfinite`; {edit}"
    return Finding("nan-loss", f"The loss became {value}", evidence, edit, True, rank=math.inf)


def _growth(trend: Trend) -> tuple[float, float] | None:
    """From and to, if it rose in every stretch. A buffer that fills once does not."""
    size = len(trend.bytes) // _STRETCHES
    if size < 2 or trend.times_s[-1] - trend.times_s[0] < GROWTH_SECONDS:
        return None
    levels = [statistics.median(trend.bytes[n * size : (n + 1) * size]) for n in range(_STRETCHES)]
    rise = levels[-1] - levels[0]
    is_steady = all(after - before >= rise / (2 * _STRETCHES) for before, after in pairwise(levels))
    is_large = rise >= max(GROWTH_BYTES, GROWTH_SHARE * levels[0])
    return (levels[0], levels[-1]) if is_steady and is_large else None


def memory_growth(summary: Summary, training: Training) -> Finding | None:
    trends = {"GPU memory": summary.tensors_trend, "RAM": summary.ram_trend}
    for name, trend in trends.items():
        if grown := _growth(trend):
            models = len({(x.fit.model, x.fit.model_number) for x in summary.trainings})
            edit = (
                "look for a list that keeps tensors, outputs or batches; keep `float(loss)` instead"
            )
            if models > 2:
                edit = (
                    "call `keras.backend.clear_session()` before building each model, and keep "
                    "only its results"
                )
            elif any(each.warm_ups > 3 for each in summary.trainings):
                edit = "stop the retracing, since each trace is kept"
            return Finding(
                "memory-growth",
                f"{name} keeps growing",
                f"It rose steadily from {words.size(grown[0])} to {words.size(grown[1])} over "
                f"{words.seconds(trend.times_s[-1] - trend.times_s[0])}"
                + f", across {models} models" * (models > 2)
                + ".",
                edit,
                changes_maths=False,
                rank=3,
            )
    return None


RULES = (nan_loss, memory_growth)
