"""Under --device, the child numbers its GPUs otherwise than the kernel does, or has none.

Objects cross with the kernel's numbers. What is new in the child goes back beside the weights that
it was sent, since an optimizer's slots must be there, and failing that to the GPU that was chosen.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

CHOSEN = "RNNPROFILE_CHOSEN_GPUS"  # It lists the child's GPUs by the kernel's numbers.

_weights_came_from: dict[int, int] = {}


def chosen(environ: Mapping[str, str] = os.environ) -> list[int] | None:
    """Return the kernel's numbers for this process's GPUs, or None if it has the kernel's own."""
    text = environ.get(CHOSEN)
    return None if text is None else [int(number) for number in text.split(",") if number]


def here(kernels: int, is_weight: bool = False) -> int:
    gpus = chosen()
    if not gpus:
        return kernels
    own = gpus.index(kernels) if kernels in gpus else 0
    if is_weight:
        _weights_came_from.setdefault(own, kernels)
    return own


def in_kernel(own: int) -> int:
    gpus = chosen() or []
    return _weights_came_from.get(own, gpus[own]) if own < len(gpus) else own
