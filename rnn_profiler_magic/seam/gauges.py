"""What a framework can tell about a running loop, beyond the time of its steps."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple


class GpuMemory(NamedTuple):
    """The framework's own counters. The last two are of its fullest GPU."""

    tensors_bytes: int | None = None
    pool_bytes: int | None = None
    # Activations are freed by the end of a step, so only the peak has them.
    peak_bytes: int | None = None
    limit_bytes: int | None = None

    @classmethod
    def of_all(cls, gpus: Sequence[GpuMemory]) -> GpuMemory:
        def total(values: list[int | None]) -> int | None:
            return sum(filter(None, values)) if values and None not in values else None

        fullest = max(gpus, key=lambda x: (x.peak_bytes or 0) / (x.limit_bytes or 1), default=cls())
        return fullest._replace(
            tensors_bytes=total([x.tensors_bytes for x in gpus]),
            pool_bytes=total([x.pool_bytes for x in gpus]),
        )


class Gauges:
    """As it is, it tells nothing, which is enough to record a loop."""

    def is_asynchronous(self) -> bool:
        """Whether a step may return while the device is still working on it."""
        return False

    def is_awaited_by(self, callbacks: Any) -> bool:
        """Whether these callbacks wait for the device after each step, in a plain loop too."""
        return False

    def wait_for_device(self, loss: Any) -> None:
        """Until the step that returned this loss is done. The loss may be None."""

    def steps_per_call(self) -> int:
        return 1

    def timing_input(self) -> AbstractContextManager[list[float] | None]:
        """May yield a one-item list that adds up the time a step itself waits for input."""
        return contextlib.nullcontext()

    def reading_alone(self) -> AbstractContextManager[Any]:
        """Within it, reading a variable does not wait for other workers, which are not reading."""
        return contextlib.nullcontext()

    def samples_seen(self) -> int | None:
        """In this epoch, as the loss's running mean has counted them."""
        return None

    def tracing_counters(self) -> list[Callable[[], int]]:
        """Each says how often the step has been traced or compiled."""
        return []

    def latest_length(self) -> int | None:
        """Of the sequences in the latest step, where they can be seen."""
        return None

    def waited_for_peers_s(self) -> float | None:
        """So far, by this rank for the others."""
        return None

    def memory(self) -> GpuMemory:
        return GpuMemory()
