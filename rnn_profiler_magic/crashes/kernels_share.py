"""Tells whether a guarded cell ran out of GPU memory only because the kernel holds some."""

from __future__ import annotations

import dataclasses
import re

from rnn_profiler_magic.common import words
from rnn_profiler_magic.crashes.diagnosis import Diagnosis
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.summary import Summary

# When cuDNN or cuBLAS cannot start, the usual reason is also a lack of memory.
_MEMORY_CAUSES = ("gpu-out-of-memory", "cudnn-init-failed", "cublas-failed")
_SIZE = r"(\d{1,15}(?:\.\d{1,9})?) ?([KMGT]iB|bytes|B)\b"
_ASKED = re.compile(rf"(?:Tried|trying) to allocate {_SIZE}")
_FREE_THEN = re.compile(rf"of which {_SIZE} is free")
_UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}


def ran_out(found: Diagnosis | None) -> bool:
    """Return True if the diagnosis may mean that GPU memory ran out."""
    return found is not None and found.cause in _MEMORY_CAUSES


def suspect(summary: Summary, found: Diagnosis | None) -> e.KernelHeld | None:
    """Return the kernel's share of GPU memory, if the cell could have succeeded with it.

    That is ruled out if the failed allocation was larger than that share and the free memory
    together.
    """
    held = max(summary.record.all(e.KernelHeld), key=lambda x: x.held_bytes, default=None)
    if held is None or found is None or not (summary.is_guarded and ran_out(found)):
        return None
    asked, free = _last_size(_ASKED, found.log) or 0, _last_size(_FREE_THEN, found.log)
    return held if asked <= held.held_bytes + (held.free_bytes if free is None else free) else None


def put_first(found: Diagnosis, held: e.KernelHeld) -> Diagnosis:
    """Return the diagnosis with the kernel's memory as its first explanation and step."""
    return dataclasses.replace(
        found,
        summary=f"The guard may be the cause: the kernel held {held.amount} of GPU {held.gpu}, "
        f"which left the guarded process {words.size(held.free_bytes)}. {found.summary}",
        next_steps=(
            "Run the cell again. It will run in the kernel, with all the memory that a plain "
            "cell has, unless an option such as `--guard` or `--device` keeps it guarded.",
            *found.next_steps,
        ),
    )


def _last_size(pattern: re.Pattern[str], text: str) -> float | None:
    sizes = [float(number) * _UNITS.get(unit, 1) for number, unit in pattern.findall(text)]
    return sizes[-1] if sizes else None
