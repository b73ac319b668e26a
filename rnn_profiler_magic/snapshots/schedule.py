"""Decides when a snapshot is due."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

_MAX_SHARE = 0.01
_FIRST_GUESS_SECONDS = 0.05
_GUESSED_BYTES_PER_SECOND = 200e6
_COPIED_BYTES_PER_SECOND = 2e9
# Between snapshots, a cheap one is held in memory, to be written if the cell is interrupted.
_HOLDING_SHARE, _FIRST_HOLDING_SECONDS, _MOST_HOLDING_SECONDS = 0.003, 0.002, 0.05


class Schedule:
    """Takes snapshots often at first, then once a period, within 1% of the training time."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._began = self._last = time.monotonic()
        self._cost_s: float | None = None
        self._spent_s = 0.0
        self._held_at, self._holding_s = self._began, _FIRST_HOLDING_SECONDS

    def expect(self, parameters: int) -> None:
        """Estimate the cost of the first snapshot from the model's size."""
        if self._cost_s is None:
            size = 12 * parameters  # weights and two optimizer slots, in float32
            self._cost_s = _FIRST_GUESS_SECONDS + size / _GUESSED_BYTES_PER_SECOND
            self._holding_s += size / _COPIED_BYTES_PER_SECOND

    def is_due(self, at_epoch_end: bool) -> bool:
        if self._period_s == 0:
            return at_epoch_end
        # An epoch's end is the exact place to resume from, so it gets the first chance.
        wait_s = min(self._period_s, self._last - self._began) if at_epoch_end else self._period_s
        affordable_s = (self._cost_s or _FIRST_GUESS_SECONDS) / _MAX_SHARE
        return time.monotonic() - self._last >= max(wait_s, affordable_s) * (
            1 if at_epoch_end else 1.2
        )

    def can_afford_one(self) -> bool:
        cost_s = self._spent_s + (self._cost_s or _FIRST_GUESS_SECONDS)
        return self._period_s == 0 or cost_s <= _MAX_SHARE * (time.monotonic() - self._began)

    def can_hold_one(self) -> bool:
        """True if a copy in memory is cheap enough to make now."""
        waited_s = time.monotonic() - max(self._held_at, self._last)
        return self._holding_s <= min(_MOST_HOLDING_SECONDS, waited_s * _HOLDING_SHARE)

    @contextlib.contextmanager
    def timed(self, writes: bool = True) -> Iterator[None]:
        """Count the block as the work of one snapshot, even if it fails."""
        began = time.monotonic()
        try:
            yield
        finally:
            self.count(began, writes)

    def count(self, began: float, writes: bool) -> None:
        """Count the time since `began` as the cost of a snapshot that was written, or only held."""
        cost_s = time.monotonic() - began
        if writes:
            self.done(cost_s)
        else:
            self._held_at, self._holding_s = time.monotonic(), cost_s
            self._spent_s += cost_s

    def postpone(self) -> None:
        """Restart the wait for the next snapshot."""
        self._last = time.monotonic()

    def done(self, cost_s: float) -> None:
        self._last, self._cost_s = time.monotonic(), cost_s
        self._spent_s += cost_s
