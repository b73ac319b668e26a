"""Runs a few steps under torch's profiler, with a named range around each layer or module."""

from __future__ import annotations

import os
import time
import warnings
from typing import Any

import torch
from packaging.version import Version

from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.seam.op_session import Op, OpProfile

_MARK = "rnnprofile:"
_LOADER = "enumerate(DataLoader)"
_BACKWARD = "autograd::engine::evaluate_function"
_FUSED_OPS = ("aten::_cudnn_rnn", "aten::miopen_rnn")  # MIOpen is cuDNN's counterpart on AMD
_SAFE_TO_DETACH = Version("12.6")  # before that CUDA, it crashes programs that use CUDA graphs
_DETACHING_SECONDS = 0.2

_detached_at = -_DETACHING_SECONDS


class TorchOpSession:
    def __init__(self) -> None:
        if torch.autograd._profiler_enabled():
            raise Unsupported("another profiler is running")
        self._ranges: list[Any] = []
        self.is_open = True
        activities = [torch.profiler.ProfilerActivity.CPU]
        if torch.cuda.is_initialized():
            activities.append(torch.profiler.ProfilerActivity.CUDA)
            _wait_until_detached()
        self._profile = torch.profiler.profile(activities=activities)
        with warnings.catch_warnings(action="ignore"):
            self._profile.start()

    def enter(self, name: str) -> None:
        self._ranges.append(torch.profiler.record_function(_MARK + name).__enter__())

    def leave(self) -> None:
        self._ranges.pop().__exit__(None, None, None)

    def stop(self) -> OpProfile:
        self.is_open = False
        _stop_and_detach(self._profile)
        events = [e for e in self._profile.events() if e.device_type.name == "CPU"]
        places = {id(event): _place(event) for event in events}
        # autograd gives a backward op the sequence number of the forward op that it undoes.
        forward = {
            event.sequence_nr: places[id(event)][0]
            for event in events
            if event.sequence_nr >= 0 and places[id(event)][1] is None
        }
        ops = []
        for event in events:
            if not event.name.startswith(_MARK):
                scope, undoes = places[id(event)]
                scope = scope if undoes is None else forward.get(undoes, "")
                on_host = Op(
                    scope,
                    seconds=event.self_cpu_time_total / 1e6,
                    launches=event.name.startswith("aten::") and not event.cpu_children,
                    is_backward=undoes is not None,
                    is_cudnn=event.name.startswith(_FUSED_OPS),
                    is_input=scope == _LOADER,
                )
                ops.append(on_host)
                ops += [
                    on_host._replace(seconds=kernel.duration / 1e6, launches=1, on_gpu=True)
                    for kernel in event.kernels
                ]
        return OpProfile(ops, _kernel_spans(self._profile.events()))


def _stop_and_detach(profile: Any) -> None:
    """Stop the profile and detach CUPTI, which would otherwise slow every later launch."""
    global _detached_at
    is_safe = torch.cuda.is_initialized() and Version(torch.version.cuda or "0") >= _SAFE_TO_DETACH
    is_ours = is_safe and "TEARDOWN_CUPTI" not in os.environ
    if is_ours:
        os.environ["TEARDOWN_CUPTI"] = "1"
    try:
        profile.stop()
    finally:
        if is_ours:
            del os.environ["TEARDOWN_CUPTI"]
            _detached_at = time.monotonic()


def _wait_until_detached() -> None:
    """Give Kineto time to detach. It does so on another thread, during a later call of CUDA.

    A profile that starts before that loses its kernels, or crashes. Nothing tells when it is done.
    """
    while time.monotonic() < _detached_at + _DETACHING_SECONDS:
        torch.cuda.synchronize()
        time.sleep(0.01)


def _kernel_spans(events: Any) -> list[tuple[float, float]]:
    by_gpu: dict[int, list[tuple[float, float]]] = {}
    for event in events:
        is_range = getattr(event, "is_user_annotation", False) or event.name.startswith(_MARK)
        if event.device_type.name == "CUDA" and not is_range:
            span = (event.time_range.start / 1e6, event.time_range.end / 1e6)
            by_gpu.setdefault(event.device_index, []).append(span)
    return max(by_gpu.values(), key=len, default=[])


def _place(event: Any) -> tuple[str, int | None]:
    """Return the layers around an event, and for a backward op its forward op's number."""
    names = []
    while event is not None:
        if event.name.startswith(_BACKWARD):
            return "", event.sequence_nr
        if event.name.startswith(_LOADER):
            return _LOADER, None
        if event.name.startswith(_MARK):
            names.append(event.name.removeprefix(_MARK))
        event = event.cpu_parent
    return "/".join(reversed(names)), None
