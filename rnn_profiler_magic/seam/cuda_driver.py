"""Asks NVIDIA's driver about this process's own use of the GPUs, whatever the framework.

Nothing here starts CUDA, or makes a context where there is none.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
import uuid
from collections.abc import Callable
from typing import Any


def gpu_uuid(ordinal: int) -> str:
    """Return NVML's name for a CUDA device. CUDA and NVML number their devices differently."""
    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    # CUDA 13 retires the older call. It is tried first, as it names the whole card under MIG.
    for name in ("cuDeviceGetUuid", "cuDeviceGetUuid_v2"):
        with contextlib.suppress(OSError, AttributeError):
            cuda = _driver()
            status = cuda.cuDeviceGet(ctypes.byref(device), ordinal) or cuda[name](raw, device)
            if not status and any(raw.raw):
                return f"GPU-{uuid.UUID(bytes=raw.raw)}"
    return ""


def gpus_in_use() -> list[int]:
    """Return CUDA's numbers of the GPUs on which this process has a context."""
    with contextlib.suppress(OSError, AttributeError):
        cuda, count = _driver(), ctypes.c_int()
        if not cuda.cuDeviceGetCount(ctypes.byref(count)):  # This fails until CUDA has started.
            return [n for n in range(count.value) if _has_context(cuda, n)]
    return []


def free_and_total_bytes(ordinal: int) -> tuple[int, int] | None:
    """Read the memory of a GPU that is in use. Under MIG it is that of the slice."""
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    status = _call_on(
        ordinal, lambda cuda: cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    )
    return None if status else (free.value, total.value)


def lasting_error(ordinal: int) -> str | None:
    """Wait for a GPU that is in use. Returns the error that has made it unusable, if any."""
    if not (status := _call_on(ordinal, lambda cuda: cuda.cuCtxSynchronize())):
        return None
    text = ctypes.c_char_p()
    _driver().cuGetErrorString(status, ctypes.byref(text))
    return f"CUDA error: {text.value.decode() if text.value else status}"


def _driver() -> Any:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


def _has_context(cuda: Any, ordinal: int) -> bool:
    flags, is_active = ctypes.c_uint(), ctypes.c_int()
    status = cuda.cuDevicePrimaryCtxGetState(ordinal, ctypes.byref(flags), ctypes.byref(is_active))
    return not status and bool(is_active.value)


def _call_on(ordinal: int, call: Callable[[Any], int]) -> int:
    """Return CUDA's status for the call. Another thread makes it, so this one keeps its GPU."""

    cuda = _driver()
    statuses: list[int] = []

    def in_context() -> None:
        context = ctypes.c_void_p()
        if not (status := cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), ordinal)):
            status = cuda.cuCtxSetCurrent(context) or call(cuda)
            cuda.cuDevicePrimaryCtxRelease(ordinal)
        statuses.append(status)

    thread = threading.Thread(target=in_context, daemon=True)
    thread.start()
    thread.join()
    return statuses[0]
