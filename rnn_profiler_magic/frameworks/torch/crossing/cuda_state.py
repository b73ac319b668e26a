"""Says how the current GPU, memory fractions, CUDA seeds and streams cross."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from rnn_profiler_magic.common.recipe import Recipe, Rule, Setting
from rnn_profiler_magic.frameworks.torch import memory
from rnn_profiler_magic.frameworks.torch.crossing import placement
from rnn_profiler_magic.seam import placement as numbering


def _here(gpu: int) -> int | None:
    """Return this process's number for one of the kernel's GPUs, or None if it has no GPU."""
    index: int | None = torch.device(placement.here(f"cuda:{gpu}")).index
    return index


def _current() -> int:
    return torch.cuda.current_device() if torch.cuda.is_initialized() else 0


def _write_current(gpu: int) -> None:
    if (own := _here(gpu)) is not None and own != _current():
        torch.cuda.set_device(own)


def _read_fractions() -> tuple[tuple[int, float], ...]:
    return tuple((numbering.in_kernel(gpu), x) for gpu, x in memory.fractions().items())


def _write_fractions(state: tuple[tuple[int, float], ...]) -> None:
    """Set the memory fractions. If --device maps several GPUs to one, the smallest holds."""
    wanted = dict.fromkeys(now := memory.fractions(), 1.0)
    for gpu, fraction in state:
        if (own := _here(gpu)) is not None:
            wanted[own] = min(fraction, wanted.get(own, 1.0))
    for gpu, fraction in wanted.items():
        if fraction != now.get(gpu, 1.0):
            with torch.cuda.device(gpu):
                torch.cuda.set_per_process_memory_fraction(fraction, gpu)


def _read_pending_seeds() -> tuple[tuple[str, int], ...]:
    """Return the seeds that wait for CUDA to start, each with the name of its setter."""
    queued = [] if torch.cuda.is_initialized() else torch.cuda._lazy_seed_tracker.get_calls()
    return tuple(
        (call.__qualname__.partition(".")[0], given["seed"])
        for call, _ in filter(None, queued)
        if "seed" in (given := inspect.getclosurevars(call).nonlocals)
    )


def _write_pending_seeds(seeds: tuple[tuple[str, int], ...]) -> None:
    for setter, seed in seeds:
        getattr(torch.cuda, setter)(seed)


def _stream(stream: Any) -> Recipe:
    """Send a stream as a new one, which is as good since its work is done before packing."""
    is_default = stream == torch.cuda.default_stream(stream.device)
    gpu = numbering.in_kernel(stream.device.index)
    return Recipe(_make_stream, (gpu, None if is_default else stream.priority))


def _make_stream(gpu: int, priority: int | None) -> Any:
    own = _here(gpu)
    return torch.cuda.default_stream(own) if priority is None else torch.cuda.Stream(own, priority)


RULES: list[tuple[type, Rule]] = [(torch.cuda.Stream, _stream)]
SETTINGS = [
    Setting("torch.cuda.set_device", lambda: numbering.in_kernel(_current()), _write_current),
    Setting("torch.cuda.set_per_process_memory_fraction", _read_fractions, _write_fractions),
]
PENDING_SEEDS = Setting("torch.cuda.manual_seed", _read_pending_seeds, _write_pending_seeds)
