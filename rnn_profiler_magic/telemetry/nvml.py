"""Turns NVML's answers into events, and matches its GPUs to those that CUDA may use.

A missing reading is None, and its reason is recorded once.
"""

from __future__ import annotations

import os
import platform
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.record import Record
from rnn_profiler_magic.telemetry.nvml_process import NoAnswer, NvmlProcess

# These reasons for a lowered clock cost speed. Others, such as being idle, do not.
_THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x60: "temperature", 0x80: "power brake"}
_NO_DRIVER = "NVMLError_LibraryNotFound"
_without_driver: set[str | None] = set()
_ERRORS = {
    _NO_DRIVER: "no NVIDIA driver is installed (its NVML library is missing)",
    "NVMLError_DriverNotLoaded": "the NVIDIA driver is installed but not loaded",
    "NVMLError_NoPermission": "this user may not read the NVIDIA devices",
    "NVMLError_LibRmVersionMismatch": "the NVIDIA driver was updated and needs a reboot",
    "NVMLError_GpuIsLost": "the driver has lost the GPU, which needs a reset",
    "NVMLError_NotSupported": "this card or its driver does not support that",
    "NVMLError_FunctionNotFound": "the driver is too old for that",
}


class Nvml:
    """A connection to NVML for one run. No method raises, or waits for more than a few seconds."""

    def __init__(self, record: Record) -> None:
        self.gpus: tuple[e.Gpu, ...] = ()
        self.at_start: dict[int, dict[str, Any]] = {}  # readings, by GPU
        self._record = record
        self._process: NvmlProcess | None = None
        self._in_mig_mode: set[int] = set()
        self._refused: set[tuple[int, str]] = set()

    def open(self) -> e.GpusFound:
        record = self._record
        try:
            found = self._first_answer()
            problem = _in_words(found["error"]) if "error" in found else self._adopt(found)
        except NoAnswer as error:
            faults.handle(error, is_expected=True)
            problem = str(error)
        if problem:
            self.close()
        record.append(event := e.GpusFound(record.now(), self.gpus, problem))
        return event

    def read(
        self, cell: Collection[int], ours: Collection[int]
    ) -> tuple[tuple[e.GpuSample, ...], list[tuple[int | None, int]]]:
        """Return a sample of each GPU, and any new driver errors as (GPU, code).

        `cell` has the ids of the cell's processes, and `ours` those of the profiler's own.
        """
        if (process := self._process) is not None:
            try:
                found = process.ask()
                return tuple(self._sample(x, cell, ours) for x in found["readings"]), found["xids"]
            except NoAnswer as error:
                if self._process is not None:  # Otherwise it was closed meanwhile.
                    faults.handle(error, is_expected=True)
                    self._record.note(f"GPU readings stopped: {error}.")
                    self.close()
        return tuple(e.GpuSample(index=gpu.index) for gpu in self.gpus), []

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.close()

    def _first_answer(self) -> dict[str, Any]:
        """Return NVML's description of the machine, unless an earlier cell found no driver."""
        places = os.environ.get("LD_LIBRARY_PATH")
        if places in _without_driver:
            return {"error": _NO_DRIVER}
        self._process = NvmlProcess()
        found = self._process.answer()
        if found.get("error") == _NO_DRIVER:
            _without_driver.add(places)
        return found

    def _adopt(self, found: dict[str, Any]) -> str | None:
        record = self._record
        self.gpus = tuple(
            e.Gpu(x["index"], x["uuid"], x["name"], x["total"], x["is_exclusive"])
            for x in found["gpus"]
        )
        self.at_start = {readings["index"]: readings for readings in found["readings"]}
        self._in_mig_mode = {x["index"] for x in found["gpus"] if x["is_mig"]}
        versions = {"driver": found["driver"]} if found["driver"] else {}
        if cuda := found["cuda"]:
            versions["driver_cuda"] = f"{cuda // 1000}.{cuda % 1000 // 10}"
        record.append(e.Environment(record.now(), versions))
        for index, error in found["unreachable"]:
            record.append(e.ReadingsRefused(record.now(), index, ("any kind",), _in_words(error)))
        return None if self.gpus else "the NVIDIA driver reports no GPU"

    def _sample(
        self, found: dict[str, Any], cell: Collection[int], ours: Collection[int]
    ) -> e.GpuSample:
        self._record_refusals(found["index"], found["refused"])
        processes, clocks = found["processes"], found["throttling"]
        own = [used for pid, used in processes or () if pid in cell]
        others = None
        # A container sees the host's process ids, so it cannot tell its own from others'.
        if processes is not None and (own or not processes):
            others = sum(pid not in cell and pid not in ours for pid, _ in processes)
        throttles = (name for bits, name in _THROTTLES.items() if (clocks or 0) & bits)
        return e.GpuSample(
            index=found["index"],
            utilisation_percent=found["utilisation"],
            memory_used_bytes=found["memory"],
            cell_memory_bytes=sum(own) if own and None not in own else None,
            other_processes=others,
            throttled_by=None if clocks is None else ", ".join(throttles),
        )

    def _record_refusals(self, gpu: int, errors: dict[str, str]) -> None:
        for error in dict.fromkeys(errors.values()):
            if (gpu, error) not in self._refused:
                self._refused.add((gpu, error))
                readings = tuple(name for name in errors if errors[name] == error)
                self._record.append(
                    e.ReadingsRefused(self._record.now(), gpu, readings, self._why(gpu, error))
                )

    def _why(self, gpu: int, error: str) -> str:
        if error in ("NVMLError_NotSupported", "NVMLError_NoPermission"):
            if gpu in self._in_mig_mode:
                return "it is split by MIG, and NVML does not report that for a split card"
            if "microsoft" in platform.release().lower():
                return "NVML does not support that under WSL"
        return _in_words(error)


def is_numbered_alike(gpus: Sequence[e.Gpu], environ: Mapping[str, str]) -> bool:
    """Return True if CUDA and NVML are sure to number the GPUs in the same order.

    By default CUDA puts the fastest card first, while NVML goes by the PCI bus.
    """
    return len({gpu.name for gpu in gpus}) <= 1 or environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"


def visible(gpus: Sequence[e.Gpu], environ: Mapping[str, str]) -> list[e.Gpu] | None:
    """Return the GPUs that CUDA_VISIBLE_DEVICES allows, or None if it cannot be matched to them.

    NVML itself ignores the variable. The GPUs are in CUDA's order, if that is known.
    """
    text = environ.get("CUDA_VISIBLE_DEVICES")
    if text is None:
        return list(gpus)
    entries = [entry.strip() for entry in text.split(",")]
    is_whole = set(entries) == {str(gpu.index) for gpu in gpus}
    found = []
    for entry in entries:
        if entry.isdecimal():
            is_known = is_whole or is_numbered_alike(gpus, environ)
            matches = [gpu for gpu in gpus if is_known and gpu.index == int(entry)]
        elif entry.startswith(("GPU-", "MIG-")):
            matches = [gpu for gpu in gpus if (gpu.uuid or "").startswith(entry)]
        else:  # CUDA stops at an entry such as -1
            break
        if len(matches) != 1:
            return None
        found += matches
    return found


def _in_words(error: str) -> str:
    return _ERRORS.get(error, f"NVML answered {error.removeprefix('NVMLError_')}")
