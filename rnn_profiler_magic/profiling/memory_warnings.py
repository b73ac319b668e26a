"""What the user should hear about memory and the GPU, before the cell runs and once it has died."""

from __future__ import annotations

from collections.abc import Iterator

from rnn_profiler_magic.backends import gpu_memory
from rnn_profiler_magic.common import words
from rnn_profiler_magic.crashes.diagnosis import Diagnosis
from rnn_profiler_magic.profiling.run_options import RunOptions
from rnn_profiler_magic.telemetry.sampler import Sampler

_CROWDED_SHARE = 0.7


def before(options: RunOptions, sampler: Sampler) -> Iterator[str]:
    if options.device != "cpu":
        yield from _exclusive_mode(sampler)
        if warning := gpu_memory.warning():
            yield warning
        elif (share := sampler.least_memory_use() or 0.0) > _CROWDED_SHARE:
            yield (
                f"{share:.0%} of the GPU's memory is already in use. If an earlier plain cell has "
                "taken it, restart the kernel or add `--in-process`."
            )
    wanted, allowed = options.max_memory, sampler.allowance.limit_bytes
    if wanted and allowed and wanted >= allowed:
        yield (
            f"--max-memory is {words.size(wanted)}, but this container may use only "
            f"{words.size(allowed)}, kernel included. The system would end the cell first."
        )


def gpu_obstacle(sampler: Sampler) -> str | None:
    """Why a guarded process could not use the GPU as the kernel can."""
    for gpu in sampler.cells_gpus:
        if gpu.is_exclusive and sampler.is_kernel_on(gpu):
            return f"GPU {gpu.index} admits only one process, and the kernel is using it"
    if holders := gpu_memory.holders():
        return f"{holders} in the kernel has reserved most of the GPU's memory"
    return None


def _exclusive_mode(sampler: Sampler) -> Iterator[str]:
    if gpu := next((gpu for gpu in sampler.cells_gpus if gpu.is_exclusive), None):
        holder = (
            "This kernel already holds it, which locks the guarded process out"
            if sampler.is_kernel_on(gpu)
            else "Once a model or tensor in this kernel is on it, the guarded process is locked out"
        )
        yield (
            f"GPU {gpu.index} is in exclusive-process mode, so only one process can use it. "
            f"{holder}. Add `--in-process`, or train with `rnnprofile run`."
        )


def after(diagnosis: Diagnosis | None, allowed_bytes: int | None) -> Iterator[str]:
    if allowed_bytes and diagnosis and diagnosis.cause in ("host-out-of-memory", "killed"):
        yield (
            f"This container may use {words.size(allowed_bytes)} of memory, kernel included, "
            "whatever the machine has."
        )
