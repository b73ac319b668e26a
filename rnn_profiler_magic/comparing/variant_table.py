"""Builds the part of the report that shows what --compare has measured."""

from __future__ import annotations

from collections.abc import Iterator

from rnn_profiler_magic.common import document as d
from rnn_profiler_magic.common import words
from rnn_profiler_magic.comparing import variants
from rnn_profiler_magic.findings import speedups
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.summary import Summary

_MAX_RESULT = 600
_TONES: dict[str | None, d.Tone] = {"faster": "good", "slower": "bad", None: "plain"}


def blocks(summary: Summary) -> Iterator[d.Block]:
    rows = speedups.compare(summary.record.all(e.Measured))
    if not rows:
        return
    yield d.Heading("Measured variants")
    columns = [
        "Variant",
        "Speed (range)",
        "Warm-up",
        "Peak RAM",
        "Peak GPU",
        "Predictions differ by",
        "Result",
    ]
    fastest = max(row.speedup or 0.0 for row in rows)
    cells = [_variant_row(row, fastest) for row in rows]
    kept = [n for n in range(len(columns)) if any(row[n] != words.MISSING for row in cells)]
    yield d.Table(
        [columns[n] for n in kept], [[row[n] for n in kept] for row in cells], has_prose=True
    )
    text = (
        "Speed compares the timesteps trained per second after the warm-up. Each variant ran on "
        "data in memory, without your callbacks or input pipeline."
    )
    if summary.gpus and any(row.max_difference for row in rows):
        text += (
            " From Ampere on, GPUs multiply in TF32 by default, so the same maths can give "
            "predictions that differ by about 1e-3."
        )
    yield d.Paragraph(text, is_faint=True)
    gains = [
        x
        for x in rows
        if x.speedup
        and x.speedup_range
        and speedups.direction(x.speedup, x.speedup_range) == "faster"
    ]
    if gains and summary.fits:
        best = max(gains, key=lambda row: (row.speedup, "auto" not in row.variant))
        if source := variants.source(variants.parse(best.variant), summary.fits[0]):
            yield d.Paragraph(f"The fastest was `{best.variant}`. To use it:")
            yield d.Verbatim(source)


def _variant_row(row: speedups.Comparison, fastest: float) -> list[d.Cell]:
    speed: d.Cell = words.MISSING
    difference = words.MISSING
    if row.speedup and row.speedup_range:
        text = f"{row.speedup:.2f}× ({row.speedup_range[0]:.2f}–{row.speedup_range[1]:.2f})"
        tone = _TONES[speedups.direction(row.speedup, row.speedup_range)]
        speed = d.Bar(text, [row.speedup / fastest], tone)
    if row.changes_maths:
        difference = "changes the maths"
    elif row.max_difference is not None:
        difference = f"{row.max_difference:.2g}"
    memory = (words.size(row.peak_ram_bytes), words.size(row.peak_gpu_bytes))
    return [
        row.variant,
        speed,
        words.seconds(row.warm_up_s),
        *memory,
        difference,
        row.result[:_MAX_RESULT],
    ]
