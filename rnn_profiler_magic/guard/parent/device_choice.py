"""Turns --device into the child's environment."""

from __future__ import annotations

import os

from rnn_profiler_magic.common.errors import CellNotStarted
from rnn_profiler_magic.record.events import Gpu, GpusFound
from rnn_profiler_magic.seam import frameworks, placement
from rnn_profiler_magic.telemetry import nvml

_ON_CPU = {name: "cpu" for x in frameworks.FRAMEWORKS for name in x.cpu_variables}
_CHOOSERS = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", *_ON_CPU, placement.CHOSEN)


def undo(device: str) -> dict[str, str | None]:
    """Return the changes that undo `environment(device)`. None means to unset the variable."""
    return {} if device == "auto" else {name: os.environ.get(name) for name in _CHOOSERS}


def environment(device: str, found: GpusFound) -> dict[str, str]:
    """Return the variables that restrict a child to `device`, or raise CellNotStarted.

    GPUs are chosen by UUID, because CUDA numbers them in a different order than nvidia-smi.
    """
    if device == "auto":
        return {}
    if device == "cpu":
        return {"CUDA_VISIBLE_DEVICES": "-1", **_ON_CPU, placement.CHOSEN: ""}
    if not found.gpus:
        raise CellNotStarted(f"--device {device} needs a GPU, but {found.problem}.")
    if device == "gpu":
        if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            raise CellNotStarted(
                "--device gpu needs a GPU, but CUDA_VISIBLE_DEVICES hides them all."
            )
        return {}
    present = {gpu.index: gpu for gpu in found.gpus}
    wanted = [int(number) for number in device.removeprefix("gpu:").split(",")]
    if missing := [number for number in wanted if number not in present]:
        listing = ", ".join(f"{gpu.index} ({gpu.name})" for gpu in found.gpus)
        raise CellNotStarted(f"there is no GPU {missing[0]}. This machine has: {listing}.")
    allowed = _allowed(device, [present[number] for number in wanted], found)
    chosen = ",".join(present[number].uuid or str(number) for number in wanted)
    changes = {"CUDA_VISIBLE_DEVICES": chosen, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    by_uuid = "GPU-" in os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if by_uuid or nvml.is_numbered_alike(found.gpus, os.environ):
        changes[placement.CHOSEN] = ",".join(str(allowed.index(present[n])) for n in wanted)
    return changes


def _allowed(device: str, wanted: list[Gpu], found: GpusFound) -> list[Gpu]:
    """Return the GPUs that CUDA_VISIBLE_DEVICES allows, or raise if a wanted one is not allowed.

    A scheduler shares out a machine with that variable, so the other GPUs belong to other jobs.
    """
    allowed = nvml.visible(found.gpus, os.environ)
    limit = f"CUDA_VISIBLE_DEVICES={os.environ.get('CUDA_VISIBLE_DEVICES')}"
    if allowed is None:
        raise CellNotStarted(
            f"--device {device} may be outside {limit}, which cannot be matched to nvidia-smi's "
            "numbers. Use `--device gpu` to train on the GPUs that it allows."
        )
    if outside := [gpu.index for gpu in wanted if gpu not in allowed]:
        listing = ", ".join(f"GPU {gpu.index}" for gpu in allowed) or "no GPU"
        raise CellNotStarted(f"GPU {outside[0]} is outside {limit}, which allows {listing}.")
    return allowed
