"""Decides whether a guarded process would get about as much GPU memory as a plain cell.

A plain cell can use what the kernel holds: its tensors, its frameworks' pools and its CUDA context.
A second process can use none of that, and needs a context and copies of its own.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from rnn_profiler_magic.common import words
from rnn_profiler_magic.crashes import kernels_share, of_run
from rnn_profiler_magic.exactness.obstacle import Obstacle
from rnn_profiler_magic.guard.parent.job import Job
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.record import Record
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.seam import cuda_driver, gpu_memory
from rnn_profiler_magic.seam.gauges import total_bytes
from rnn_profiler_magic.telemetry.sampler import Sampler

_LEAST_SHARE = 0.75  # A guarded cell must get at least this share of a plain cell's memory.
_CONTEXT_BYTES = 2**29  # This generous guess is used if NVML cannot tell what a process holds.

# This maps each cell that ran out of GPU memory under the guard to the text that it had then.
_starved: dict[str, str] = {}


class _Share(NamedTuple):
    held: e.KernelHeld
    frameworks: list[str]
    plain_bytes: int  # what a plain cell may use
    guarded_bytes: int


def obstacle(job: Job, sampler: Sampler, record: Record) -> Obstacle | None:
    """Return why a cell that uses a framework should run in the kernel, or None.

    This also adds to the record how much GPU memory the kernel holds.
    """
    shares = [x for x in _shares(sampler, record.now()) if x.guarded_bytes < x.plain_bytes]
    for share in shares:
        record.append(share.held)
    for gpu in sampler.cells_gpus:
        if gpu.is_exclusive:
            is_taken = any(gpu is x for _, x in _kernels_gpus(sampler))
            reason = f"GPU {gpu.index} is in exclusive-process mode, which admits only one process"
            if is_taken:
                reason += ", and the kernel is using it"
            return Obstacle(reason, is_taken)
    for held, frameworks, plain_bytes, guarded_bytes in shares:
        if guarded_bytes < _LEAST_SHARE * plain_bytes:
            holder = f"{' and '.join(frameworks)} in the kernel" if frameworks else "the kernel"
            verb = "hold" if len(frameworks) > 1 else "holds"
            return Obstacle(
                f"{holder} {verb} {held.amount} of GPU {held.gpu}, which would leave a guarded "
                f"process only {words.size(held.free_bytes)}"
            )
    if shares and _key(job) in _starved:
        return Obstacle("this cell ran out of GPU memory when it was last guarded")
    return None


def learn(job: Job, record: Record) -> None:
    """Remember a cell that ran out of GPU memory because the kernel held some of it.

    Such a cell runs in the kernel until it is edited, or until it runs out of memory there too.
    """
    if _starved or record.last(e.KernelHeld):
        summary = Summary(record)
        found = of_run.of_summary(summary, summary.ended)
        if kernels_share.suspect(summary, found):
            _starved[_key(job)] = job.identity
        elif _starved.get(_key(job)) != job.identity or kernels_share.ran_out(found):
            _starved.pop(_key(job), None)


def _key(job: Job) -> str:
    return job.cell_id or job.identity


def _kernels_gpus(sampler: Sampler) -> Iterator[tuple[int, e.Gpu]]:
    """Yield each of the cell's GPUs on which the kernel has a context, with its CUDA number."""
    for ordinal in cuda_driver.gpus_in_use() if sampler.cells_gpus else ():
        name = cuda_driver.gpu_uuid(ordinal)
        yield from ((ordinal, gpu) for gpu in sampler.cells_gpus if gpu.uuid == name)


def _shares(sampler: Sampler, time_s: float) -> Iterator[_Share]:
    for ordinal, gpu in _kernels_gpus(sampler):
        if (memory := cuda_driver.free_and_total_bytes(ordinal)) is None:
            continue
        (free, total), pools = memory, gpu_memory.pools(ordinal)
        processes = sampler.memory_by_process(gpu)
        measured = processes.get(os.getpid())
        bounds = [total - free, max(processes.values(), default=total)]
        if (pooled := total_bytes([x.pool_bytes for _, x in pools])) is not None:
            bounds.append(pooled + _CONTEXT_BYTES)
        held = measured or min(bounds)
        limit = total_bytes([x.limit_bytes for _, x in pools]) or total
        yield _Share(
            e.KernelHeld(
                time_s, gpu=gpu.index, held_bytes=held, is_measured=bool(measured), free_bytes=free
            ),
            frameworks=list(dict.fromkeys(name for name, _ in pools)),
            plain_bytes=min(limit + _CONTEXT_BYTES, free + held),
            guarded_bytes=min(limit + _CONTEXT_BYTES, free),
        )
