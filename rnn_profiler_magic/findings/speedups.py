"""Turns the measurements of --compare into speed-ups, and tells them from noise."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from typing import Literal

from rnn_profiler_magic.record.events import Measured, VariantStatus

BASELINE = "as it is"
NOISE_FLOOR = 0.05


@dataclass(frozen=True)
class Comparison:
    """One variant's speed against the unchanged model's, in timesteps trained per second."""

    variant: str
    status: VariantStatus
    result: str  # in words
    speedup: float | None
    speedup_range: tuple[float, float] | None
    changes_maths: bool
    warm_up_s: float | None
    peak_ram_bytes: int | None
    peak_gpu_bytes: int | None
    max_difference: float | None  # in predictions, for variants that keep the maths


def compare(measured: list[Measured]) -> list[Comparison]:
    """Return a row for each variant, with its speed-up over the unchanged model.

    The unchanged model is measured first and last, so that any drift widens the range.
    """
    base = [rate for each in measured if each.variant == BASELINE for rate in each.rates]
    rows: dict[str, Comparison] = {}
    for each in measured:
        rates = base if each.variant == BASELINE else list(each.rates)
        speedup, spread, result = None, None, f"{each.status}: {each.detail}"
        if rates and base and min(base + rates) > 0:
            speedup = statistics.median(rates) / statistics.median(base)
            (low, high), (base_low, base_high) = _middle(rates), _middle(base)
            spread = (low / base_high, high / base_low)
            result = "the reference" if each.variant == BASELINE else in_words(speedup, spread)
            result += f"; {each.detail}" if each.detail else ""
        row = Comparison(
            variant=each.variant,
            status=each.status,
            result=result,
            speedup=speedup,
            speedup_range=spread,
            changes_maths=each.changes_maths,
            warm_up_s=each.warm_up_s,
            peak_ram_bytes=each.peak_ram_bytes,
            peak_gpu_bytes=each.peak_gpu_bytes,
            max_difference=each.max_difference,
        )
        if each.variant != BASELINE or BASELINE not in rows:
            rows[each.variant] = row
    return list(rows.values())


def _middle(rates: list[float]) -> tuple[float, float]:
    """Return the range of the rates, without the slowest and the fastest tenth."""
    ordered, cut = sorted(rates), round(len(rates) / 10)
    return ordered[cut], ordered[-1 - cut]


def direction(speedup: float, spread: tuple[float, float]) -> Literal["faster", "slower"] | None:
    """Return None if the difference is within the noise."""
    if spread[0] <= 1 <= spread[1] or abs(speedup - 1) < NOISE_FLOOR:
        return None
    return "faster" if speedup > 1 else "slower"


def in_words(speedup: float, spread: tuple[float, float]) -> str:
    change = direction(speedup, spread)
    factor = max(speedup, 1 / speedup)
    return f"{factor:.{int(factor < 10)}f} times {change}" if change else "no difference"
