"""Tells a real difference between two sets of arrays from the noise of rounding."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rnn_profiler_magic.verify.subject import Arrays

_MARGIN = 10  # A difference is real if it is this many times the noise.
# The noise allowed is at most this share of the largest value, or an unstable model would equal
# every other.
_MOST_NOISE = 0.2


class Difference(NamedTuple):
    largest: float  # infinite if the shapes differ, or only one side is NaN
    noise: float = 0.0  # how far the first model's own results move by rounding
    where: str | None = None  # the array that differs most, of those beyond the noise

    @property
    def is_noise(self) -> bool:
        return self.where is None


def worst(*found: Difference) -> Difference:
    return max(found, key=lambda each: (not each.is_noise, each.largest))


def between(old: Arrays, new: Arrays, nudged: Arrays, rounding: float) -> Difference:
    """Compare `new` with `old`. `nudged` is what the first model gave after `Subject.nudge`."""
    if old.keys() != new.keys():
        return Difference(np.inf, 0.0, "the number of outputs")
    largest = max(map(size, old.values()), default=0.0)
    noise = gaps(old, nudged)
    allowed = {
        name: max(
            _MARGIN * rounding * size(array),
            rounding * largest,  # An array that should be zero holds only rounding errors.
            min(_MARGIN * noise[name], _MOST_NOISE * largest),
        )
        for name, array in old.items()
    }
    return beyond(gaps(old, new), allowed)._replace(noise=max(noise.values(), default=0.0))


def beyond(found: Mapping[str, float], allowed: Mapping[str, float]) -> Difference:
    over = [name for name in found if found[name] > allowed[name]]
    where = max(over, key=found.__getitem__, default=None)
    return Difference(max(found.values(), default=0.0), where=where)


def gaps(old: Arrays, new: Arrays) -> dict[str, float]:
    return {name: gap(array, new.get(name)) for name, array in old.items()}


def gap(old: Any, new: Any) -> float:
    """Return the largest absolute difference, or infinity if the arrays cannot be compared."""
    if new is None or np.shape(old) != np.shape(new):
        return np.inf
    old, new = np.asarray(old, "float64"), np.asarray(new, "float64")
    differs = (old != new) & ~(np.isnan(old) & np.isnan(new))
    distances = np.abs(old[differs] - new[differs])
    return np.inf if np.isnan(distances).any() else float(distances.max(initial=0.0))


def size(array: Any) -> float:
    """Return the largest finite absolute value."""
    values = np.abs(np.asarray(array, "float64"))
    return float(values[np.isfinite(values)].max(initial=0.0))
