"""Causes in the machine: it has run out of disk space or RAM, or has lost its GPU."""

from rnn_profiler_magic.crashes.causes.cause import Cause, Rank, Tip, phrases
from rnn_profiler_magic.crashes.causes.shared_steps import (
    CHECK_SHM,
    LEAK,
    SMALLER,
    STREAM_DATA,
    USE_CPU,
)

CAUSES = {
    "disk-full": Cause(
        summary="A write failed because a disk or a quota is full.",
        example="No space left on device",
        signatures=phrases(
            "No space left on device",
            "Disk quota exceeded",
            "There is not enough space on the disk",
        ),
        next_steps=("Free space where checkpoints, logs and caches are written.", CHECK_SHM),
    ),
    "host-out-of-memory": Cause(
        summary="The machine or its container ran out of main memory (RAM, not GPU memory).",
        example="Out of memory: Killed process",
        signatures=(
            # TensorFlow words both kinds of exhaustion alike; only the allocator's name differs.
            *phrases(
                "OOM when allocating ... by allocator cpu",
                "OOM when allocating ... by allocator mklcpu",
                "OOM when allocating ... _host_bfc",
                "OOM when allocating ... on /job:localhost/replica:0/task:0/device:CPU",
                "cpu) ran out of memory",
                "_host_bfc) ran out of memory",
                "device:CPU:0}} failed to allocate memory",
                "RESOURCE_EXHAUSTED: Out of memory allocating",
                "DefaultCPUAllocator: can't allocate memory",
                "DefaultCPUAllocator: not enough memory",
                "Unable to allocate ... for an array",
                "std::bad_alloc",
                "[Errno 12] Cannot allocate memory",
                "The paging file is too small",
                "LLVM ERROR: out of memory",
                "CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED",
                "Out of memory: Kill",
                "invoked oom-killer",
                "oom-kill:constraint",
                "oom-kill event",
                "oom_kill event",
                "Reason: OOMKilled",
                "crashed after using all available RAM",
                "tried to allocate more memory than is available",
            ),
            *phrases(
                "could not allocate pinned host",
                "failed to alloc ... bytes on host",
                rank=Rank.WARNING,
            ),
        ),
        exceptions=("MemoryError", "_ArrayMemoryError"),
        next_steps=(
            Tip(
                "Enlarge Windows's paging file, or use fewer worker processes.",
                when=("paging file",),
            ),
            STREAM_DATA,
            SMALLER,
            LEAK,
            "Set `{command} --max-memory SIZE` to stop the run before the machine runs out.",
        ),
    ),
    "bus-error": Cause(
        summary="The process touched mapped memory that has no storage behind it. Often shared "
        "memory or a disk is full, or a mapped file was truncated.",
        example="Bus error (core dumped)",
        signatures=phrases("insufficient shared memory (shm)", "workers are out of shared memory"),
        next_steps=(
            CHECK_SHM,
            Tip("Give the `DataLoader` fewer workers, or `num_workers=0`.", when=("worker",)),
            "Check that nothing rewrites a memory-mapped data file during training.",
        ),
    ),
    "gpu-lost": Cause(
        summary="The GPU stopped responding or reported a hardware error.",
        example="GPU has fallen off the bus",
        signatures=phrases(
            "fallen off the bus",
            "GPU is lost",
            "CUDA_ERROR_ECC_UNCORRECTABLE",
            "uncorrectable ECC error",
            "Unable to determine the device handle for GPU",
            "DXGI_ERROR_DEVICE_",
        ),
        next_steps=(
            "Reboot, or move to another machine.",
            "If it returns, check power and cooling, and look up the `Xid` number in `dmesg`.",
            USE_CPU,
        ),
    ),
}
