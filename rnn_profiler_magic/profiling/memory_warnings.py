"""What the user should hear about memory and the GPU, before the cell runs and once it has died."""

from __future__ import annotations

from collections.abc import Iterator

from rnn_profiler_magic.common import words
from rnn_profiler_magic.crashes.diagnosis import Diagnosis
from rnn_profiler_magic.profiling.run_options import RunOptions
from rnn_profiler_magic.telemetry.sampler import Sampler

_CROWDED_SHARE = 0.7


def before(options: RunOptions, sampler: Sampler) -> Iterator[str]:
    if (share := sampler.least_memory_use() or 0.0) > _CROWDED_SHARE:
        yield f"{share:.0%} of the GPU's memory is already in use. `nvidia-smi` shows by what."
    wanted, allowed = options.max_memory, sampler.allowance.limit_bytes
    if wanted and allowed and wanted >= allowed:
        yield (
            f"--max-memory is {words.size(wanted)}, but this container may use only "
            f"{words.size(allowed)}, kernel included. The system would end the cell first."
        )


def after(diagnosis: Diagnosis | None, allowed_bytes: int | None) -> Iterator[str]:
    if allowed_bytes and diagnosis and diagnosis.cause in ("host-out-of-memory", "killed"):
        yield (
            f"This container may use {words.size(allowed_bytes)} of memory, kernel included, "
            "whatever the machine has."
        )
