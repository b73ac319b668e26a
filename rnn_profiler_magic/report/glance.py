"""The few figures that matter, as tiles: for a finished run, and for a running one."""

from __future__ import annotations

import statistics
from collections import deque
from collections.abc import Iterator, Sequence

from rnn_profiler_magic.common import document as d
from rnn_profiler_magic.common import words
from rnn_profiler_magic.cudnn import verdicts
from rnn_profiler_magic.cudnn.verdicts import Verdict
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.report.used_gpus import UsedGpus

_RECENT_STEPS = 200


def of_run(summary: Summary) -> Iterator[d.Block]:
    main = summary.main
    if main is None:
        return
    tiles = list(_step(main.fit, main.median_step_s, main.samples_per_s))
    used = summary.gpus_of(main)
    for use in used:
        if use.busy_percent is not None:
            tiles.append(_busy(use.gpu, use.busy_percent, "in steady steps"))
    if peaks := [use for use in used if use.peak_bytes is not None]:
        fullest = max(peaks, key=lambda use: use.peak_bytes or 0)
        tiles.append(
            _memory(f"Peak memory, GPU {fullest.gpu.index}", fullest.gpu, fullest.peak_bytes)
        )
    elif summary.peak_ram_bytes is not None:
        tiles.append(d.Tile("Peak RAM", words.size(summary.peak_ram_bytes)))
    yield d.Tiles([*tiles, *_on_cudnn(verdicts.of_training(main))])


class LiveGlance:
    def __init__(self) -> None:
        self._sample: e.Sample | None = None
        self._fits: dict[int, e.FitStarted] = {}
        self._fit: e.FitStarted | None = None
        self._steps_s: deque[float] = deque(maxlen=_RECENT_STEPS)

    def add(self, event: e.Event) -> None:
        match event:
            case e.Sample():
                self._sample = event
            case e.FitStarted():
                self._fits = {k: v for k, v in self._fits.items() if k < 0} | {event.fit: event}
            case e.Progress() if not (event.is_warm_up or event.is_op_profiled):
                fit = self._fits.get(event.fit)
                if fit is None or (self._fit and self._fit.trains and not fit.trains):
                    return
                if self._fit and (fit.model, fit.way) != (self._fit.model, self._fit.way):
                    self._steps_s.clear()
                self._fit, per_call = fit, min(fit.steps_per_execution, event.steps) or 1
                self._steps_s.extend(seconds / per_call for _, seconds, _ in event.timed)

    def tiles(self, gpus: UsedGpus, layers: Sequence[Verdict]) -> list[d.Tile]:
        readings = {x.index: x for x in self._sample.gpus} if self._sample else {}
        shown = [(gpu, readings[gpu.index]) for gpu in gpus.used if gpu.index in readings]
        tiles = []
        for gpu, now in shown:
            held = _memory(f"GPU {gpu.index} memory", gpu, now.memory_used_bytes)
            if now.utilisation_percent is not None:
                about = (gpu.name or "")[:28] if len(shown) == 1 else f"{held.value} {held.detail}"
                tiles.append(_busy(gpu, now.utilisation_percent, about))
            if now.memory_used_bytes is not None and (
                len(shown) == 1 or now.utilisation_percent is None
            ):
                tiles.append(held)
        if self._fit and self._steps_s:
            tiles += _step(self._fit, statistics.median(self._steps_s), None)
        if not shown and self._sample and self._sample.ram_bytes is not None:
            tiles.append(d.Tile("RAM", words.size(self._sample.ram_bytes)))
        return [*tiles, *_on_cudnn(layers)]


def _step(fit: e.FitStarted, step_s: float | None, rate: float | None) -> Iterator[d.Tile]:
    if step_s is not None:
        detail = f"{words.number(rate)} samples/s" if rate else "median"
        yield d.Tile("Step time" if fit.trains else "Batch time", words.seconds(step_s), detail)


def _busy(gpu: e.Gpu, percent: float, detail: str) -> d.Tile:
    return d.Tile(
        f"GPU {gpu.index} busy", f"{percent:.0f}%", detail, fraction=round(percent / 100, 2)
    )


def _memory(label: str, gpu: e.Gpu, held: int | None) -> d.Tile:
    total = gpu.memory_total_bytes
    if not total or held is None:
        return d.Tile(label, words.size(held))
    return d.Tile(
        label, words.size(held), f"of {words.size(total)}", fraction=round(held / total, 2)
    )


def _on_cudnn(layers: Sequence[Verdict]) -> Iterator[d.Tile]:
    if layers:
        kernels = [layer.kernel for layer in layers]
        count = kernels.count("cudnn")
        tone: d.Tone = (
            "bad" if "error" in kernels else "good" if count == len(kernels) else "warning"
        )
        evidence = "observed" if all(x.evidence == "observed" for x in layers) else "predicted"
        yield d.Tile("Layers on cuDNN", f"{count} of {len(layers)}", evidence, tone)
