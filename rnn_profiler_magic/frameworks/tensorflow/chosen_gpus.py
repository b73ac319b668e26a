"""Adapts TensorFlow's setup of its devices to the GPUs that --device has chosen."""

from __future__ import annotations

from typing import Any


def adapt(startup: dict[str, Any], gpus: list[int]) -> None:
    if "tensorflow.devices" in startup:
        startup["tensorflow.devices"] = devices_on(startup["tensorflow.devices"], gpus)


def devices_on(entries: tuple[Any, ...], gpus: list[int]) -> tuple[Any, ...]:
    """Return the kernel's setup of its devices, renumbered for the chosen GPUs.

    A chosen GPU that has no memory limit or growth setting takes that of another GPU.
    """
    limited = {
        int(name.rpartition(":")[2]): (growth, split)
        for name, _, growth, split in entries
        if "GPU" in name and (growth or split)
    }
    first = next(iter(limited.values()), None)
    return (
        *(entry for entry in entries if "CPU" in entry[0]),
        *(
            (f"/physical_device:GPU:{own}", True, *setup)
            for own, kernels in enumerate(gpus)
            if (setup := limited.get(kernels, first))
        ),
    )
