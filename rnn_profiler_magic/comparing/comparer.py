"""Replays the captured fit once for each variant, each time in a new child process."""

from __future__ import annotations

import dataclasses
import statistics
import time
from typing import Any

import numpy as np

from rnn_profiler_magic.common.job_terms import CELL
from rnn_profiler_magic.common.redaction import redact
from rnn_profiler_magic.comparing import variants
from rnn_profiler_magic.comparing.variants import AUTO, Variant
from rnn_profiler_magic.crashes.causes import NO_CAUSE
from rnn_profiler_magic.crashes.diagnosis import explain
from rnn_profiler_magic.findings import rules, speedups
from rnn_profiler_magic.guard.messages import CapturedFit, ForJob, Replayed, RunReplay
from rnn_profiler_magic.guard.parent import device_choice
from rnn_profiler_magic.guard.parent.guard import Conditions, Guard
from rnn_profiler_magic.guard.parent.launch import Preparation
from rnn_profiler_magic.guard.parent.supervisor import Limits
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.record import Record
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.seam import frameworks
from rnn_profiler_magic.telemetry.sampler import Sampler

SUGGESTED_SECONDS = 60
_MEASURE_SECONDS = 2.0
_LARGEST_BATCH = 2**16


def warn_before_training(record: Record, names: list[str]) -> list[str]:
    """Return a warning for each variant that will be skipped, once the first fit has begun."""
    summary = Summary(record)
    return [
        f"--compare {name} will be skipped: {reason}."
        for training in summary.fits[:1]
        for name in names
        if (reason := variants.why_not(variants.parse(name), training, summary))
    ]


class Comparer:
    """Measures variants of one captured fit, and adds the results to the run's record."""

    def __init__(
        self,
        record: Record,
        captured: CapturedFit,
        *,
        device: str,
        max_memory: int | None,
        fault_log_path: str | None,
    ) -> None:
        self._record, self._captured, self._device = record, captured, device
        self._fault_log_path = fault_log_path
        self._summary = Summary(record)
        self._training = self._summary.fits[0]
        self._reference: list[Any] | None = None
        self._predicts = False
        step_s = (self._training.median_step_s or 0.0) + self._training.warm_up_s
        self._limits = Limits(120 + 20 * step_s, max_memory)

    def run(self, names: list[str]) -> None:
        """Measure the named variants, or those that the findings suggest if none is named."""
        deadline = None if names else time.monotonic() + SUGGESTED_SECONDS
        names = names or variants.suggested(
            rules.of_training(self._summary, self._training), self._training
        )
        if not names:
            self._record.note(
                "--compare had nothing to try: no finding about the cell's first fit suggests a "
                "variant. Name one yourself, as in `--compare xla`."
            )
        wanted = []
        for variant in map(variants.parse, dict.fromkeys(names)):
            if reason := variants.why_not(variant, self._training, self._summary):
                self._add(variant, "skipped", reason)
            else:
                wanted.append(variant)
        if not wanted:
            return
        self._predicts = any(not variants.changes_maths(x, self._training) for x in wanted)
        began = time.monotonic()
        self._record.append(baseline := self._measure({}))
        baseline_s = time.monotonic() - began
        for position, variant in enumerate(wanted):
            if baseline.status != "ok":
                self._add(variant, "skipped", "the unchanged model could not be replayed")
            elif deadline and position and time.monotonic() > deadline:
                name = variants.name_of(variant)
                why = f"{SUGGESTED_SECONDS} s had passed. Run `--compare {name}` to measure it"
                self._add(variant, "skipped", why)
            elif variant.get("batch") == AUTO:
                self._find_batch(variant)
            else:
                self._record.append(self._measure(variant))
        if baseline.status == "ok" and baseline_s < 15:
            self._predicts = False
            self._record.append(self._measure({}))

    def _add(self, variant: Variant, status: e.VariantStatus, detail: str) -> None:
        self._record.append(
            e.Measured(
                self._record.now(), variant=variants.name_of(variant), status=status, detail=detail
            )
        )

    def _find_batch(self, variant: Variant) -> None:
        """Double the batch size until it fails, exceeds the data, or has twice been no faster."""
        size, best, misses = 2 * (self._training.batch_size or 1), None, 0
        largest = (
            _LARGEST_BATCH if "window" in variant else self._training.fit.samples or _LARGEST_BATCH
        )
        while size <= largest and misses < 2:
            self._record.append(tried := self._measure({**variant, "batch": size}))
            if tried.status != "ok":
                break
            gain = statistics.median(tried.rates) / statistics.median(best.rates) if best else 2.0
            misses = 0 if gain > 1 + speedups.NOISE_FLOOR else misses + 1
            best, size = best if misses else tried, 2 * size
        if best is None:
            self._add(variant, "skipped", "no larger batch fits the data and the memory")
        else:
            detail = f"{best.variant} was the fastest larger batch"
            self._record.append(
                dataclasses.replace(best, variant=variants.name_of(variant), detail=detail)
            )

    def _measure(self, variant: Variant) -> e.Measured:
        name = variants.name_of(variant)
        changes_maths = variants.changes_maths(variant, self._training)
        self._record.append(e.PhaseBegan(self._record.now(), e.Comparing(f"comparing: {name}")))
        own = Record()
        reply = self._replay(variant, own, self._predicts and not changes_maths)
        measured = e.Measured(
            self._record.now(), variant=name, status="ok", changes_maths=changes_maths
        )
        if isinstance(reply, e.Ended):
            if reply.status == "interrupted":
                raise KeyboardInterrupt
            status: e.VariantStatus = "timeout" if reply.status == "timeout" else "crashed"
            return dataclasses.replace(
                measured, status="error" if reply.error else status, detail=_why_it_failed(reply)
            )
        self._reference = self._reference or reply.predictions
        samples = own.all(e.Sample)
        ram = [sample.ram_bytes for sample in samples if sample.ram_bytes]
        gpu = [total for x in samples if (total := sum(g.cell_memory_bytes or 0 for g in x.gpus))]
        return dataclasses.replace(
            measured,
            rates=reply.rates,
            warm_up_s=reply.warm_up_s,
            peak_ram_bytes=max(ram, default=None),
            peak_gpu_bytes=max(gpu, default=reply.peak_tensor_bytes),
            max_difference=_difference(self._reference, reply.predictions) if variant else None,
        )

    def _replay(self, variant: Variant, own: Record, predicts: bool) -> Replayed | e.Ended:
        device = "auto" if "gpu" in variant and self._device == "cpu" else self._device
        chosen = device_choice.environment(
            "cpu" if "cpu" in variant else device, self._summary.found
        )
        captured, undone = self._captured.shipment, device_choice.undo(self._device)
        order = RunReplay(
            shipment=dataclasses.replace(
                captured, surroundings=captured.surroundings.on_devices({**undone, **chosen})
            ),
            flavour=self._captured.flavour,
            variant=variant,
            change_maths=variants.changes_maths(
                dict.fromkeys(variant.keys() & {"cudnn"}, 1), self._training
            ),
            budget_s=_MEASURE_SECONDS,
            predicts=predicts,
            fault_log_path=self._fault_log_path,
        )
        sampler = Sampler(own, 0.1)
        try:
            if self._summary.gpus:
                sampler.find_gpus()
                sampler.choose_gpus(chosen)
            sampler.start()
            conditions = Conditions(
                record=own, limits=self._limits, sampler=sampler, devices=chosen
            )
            return self._run_child(order, conditions)
        finally:
            sampler.stop()

    def _run_child(self, order: RunReplay, conditions: Conditions) -> Replayed | e.Ended:
        # The frameworks are taken from the record, because the command line has imported none.
        preparation = Preparation.like_this_process(conditions.devices).with_frameworks(
            [name for name in frameworks.PACKAGES if name in self._summary.environment],
            order.replay_part().import_environment(order.flavour),
        )
        with Guard(conditions, preparation) as guard:
            supervisor = guard.start(order)
            return supervisor.wait(_reply) or supervisor.ending()


def _reply(message: ForJob) -> Replayed | None:
    """Ignore every message but the result, because a replay shows no output and asks nothing."""
    return message if isinstance(message, Replayed) else None


def _difference(reference: list[Any] | None, predictions: list[Any] | None) -> float | None:
    if not reference or not predictions:
        return None
    if [x.shape for x in reference] != [x.shape for x in predictions]:
        return None
    return float(max(np.max(np.abs(a - b)) for a, b in zip(reference, predictions, strict=True)))


def _why_it_failed(ended: e.Ended) -> str:
    if ended.status in ("memory-limit", "timeout"):
        return "it went over --max-memory" if ended.status == "memory-limit" else "it took too long"
    found = explain(f"{ended.log}\n{ended.error or ''}", ended.returncode, CELL, has_failed=True)
    if found.cause in NO_CAUSE and ended.error:
        lines = [line for line in ended.error.splitlines() if line.strip()]
        starts = [n for n, line in enumerate(lines) if line.startswith("  File ")]
        message = [
            line for line in lines[starts[-1] if starts else 0 :] if not line.startswith(" ")
        ]
        return redact(" ".join(message))[:300]
    return f"{found.summary} ({found.cause})"
