"""torch's own counters of GPU memory, and its cache."""

from __future__ import annotations

import torch

from rnn_profiler_magic.seam import cuda_driver
from rnn_profiler_magic.seam.gauges import GpuMemory


def of_each_gpu() -> list[tuple[int, GpuMemory]]:
    """Return the counters of each GPU on which torch holds memory, with CUDA's number for it."""
    limited = fractions()
    return [(gpu, _memory(gpu, limited.get(gpu, 1.0))) for gpu in _gpus_with_memory()]


def empty_cache() -> None:
    """Empty the cache, after waiting for every stream, whose results are about to be read."""
    if gpus := _gpus_with_memory():
        for gpu in gpus:
            torch.cuda.synchronize(gpu)
        torch.cuda.empty_cache()


def read_error(gpu: int) -> str | None:
    """Return the error that keeps anything from being read from this GPU, if there is one."""
    try:
        if gpu in _gpus_with_memory():
            torch.empty(1, device=f"cuda:{gpu}").cpu()
    except RuntimeError as error:
        return None if "out of memory" in str(error) else str(error).partition("\n")[0]
    return None


def fractions() -> dict[int, float]:
    """Return the share that torch may use of each GPU on which it is limited."""
    cuda, found = torch.cuda, {}
    if cuda.is_initialized() and can_read_fractions():
        if torch.__version__ >= "2.14":
            found = {n: cuda.get_per_process_memory_fraction(n) for n in range(cuda.device_count())}
        else:  # Older versions switch to the GPU that is asked about, and make a context there.
            for gpu in cuda_driver.gpus_in_use():
                with cuda.device(gpu):
                    found[gpu] = cuda.get_per_process_memory_fraction(gpu)
    return {gpu: fraction for gpu, fraction in found.items() if fraction < 1}


def can_read_fractions() -> bool:
    return hasattr(torch.cuda, "get_per_process_memory_fraction")


def _gpus_with_memory() -> list[int]:
    count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    return [gpu for gpu in range(count) if torch.cuda.memory_reserved(gpu)]


def _memory(gpu: int, fraction: float) -> GpuMemory:
    cuda = torch.cuda
    return GpuMemory(
        tensors_bytes=cuda.memory_allocated(gpu),
        pool_bytes=cuda.memory_reserved(gpu),
        peak_bytes=cuda.max_memory_allocated(gpu),
        limit_bytes=int(fraction * cuda.get_device_properties(gpu).total_memory),
    )
