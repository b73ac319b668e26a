"""Tallies the readings of each GPU, and decides which GPUs a run uses.

The live panel and the summary of a finished run both use this, so that they name the same GPUs.
"""

from __future__ import annotations

import collections
from dataclasses import dataclass, field

from rnn_profiler_magic.record import events as e


@dataclass
class GpuUse:
    """What the readings of one GPU add up to."""

    gpu: e.Gpu
    busy_percent_sum: float = 0.0
    busy_readings: int = 0  # while steady steps ran
    first_reading_s: float | None = None
    reading_span_s: float = 0.0
    throttled: collections.Counter[str] = field(default_factory=collections.Counter)
    throttle_readings: int = 0
    peak_bytes: int | None = None
    peak_cell_bytes: int | None = None
    other_processes: int | None = None

    def add(self, reading: e.GpuSample) -> None:
        self.peak_bytes = larger(self.peak_bytes, reading.memory_used_bytes)
        self.peak_cell_bytes = larger(self.peak_cell_bytes, reading.cell_memory_bytes)
        self.other_processes = larger(self.other_processes, reading.other_processes)

    @property
    def busy_percent(self) -> float | None:
        return self.busy_percent_sum / self.busy_readings if self.busy_readings else None


class GpuTally:
    """The use of all the machine's GPUs. Its size does not grow with the length of the run."""

    def __init__(self, gpus: tuple[e.Gpu, ...] = ()) -> None:
        self.by_index = {gpu.index: GpuUse(gpu) for gpu in gpus}
        self._named: set[tuple[str, ...]] = set()  # the UUIDs of each model's GPUs

    def add(self, event: e.Event) -> None:
        match event:
            case e.GpusFound() if not self.by_index:
                self.by_index.update((gpu.index, GpuUse(gpu)) for gpu in event.gpus)
            case e.FitStarted() if event.gpus is not None:
                self._named.add(event.gpus)
            case e.Sample():
                for reading in event.gpus:
                    if use := self.by_index.get(reading.index):
                        use.add(reading)

    def used_by(self, uuids: tuple[str, ...]) -> list[GpuUse]:
        """Return the GPUs that a framework means by these UUIDs.

        Held memory is only a last resort, since TensorFlow takes a little on every card. It decides
        where no UUID matches, and the run holds memory on as many cards as the framework names.
        """
        every = list(self.by_index.values())
        if uuids and len(every) == 1:
            return every
        if matching := [use for use in every if use.gpu.uuid in uuids]:
            return matching
        holding = self._holding_memory()
        return holding if len(holding) == len(uuids) else []

    @property
    def used(self) -> list[e.Gpu]:
        """The GPUs of the run's models. Until a model runs, those on which the run holds memory."""
        if not self._named:
            return [use.gpu for use in self._holding_memory()]
        indices = {use.gpu.index for uuids in self._named for use in self.used_by(uuids)}
        return [use.gpu for index, use in self.by_index.items() if index in indices]

    def _holding_memory(self) -> list[GpuUse]:
        return [use for use in self.by_index.values() if use.peak_cell_bytes]


def larger(known: int | None, new: int | None) -> int | None:
    """Return the larger of two readings, where None is a reading that was not available."""
    return known if new is None else max(known or 0, new)
