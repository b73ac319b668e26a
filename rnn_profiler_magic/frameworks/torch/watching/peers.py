"""Adds up the time that a rank waits for the others.

It is the host's time, so it holds on a CPU. On a GPU, the waiting is queued with the kernels.
"""

from __future__ import annotations

import contextlib
from time import perf_counter
from typing import Any

import torch

from rnn_profiler_magic.capture.call_watcher import CallWatcher, Proceed
from rnn_profiler_magic.frameworks.torch.devices import TorchGauges

_COLLECTIVES = (
    *("all_reduce", "all_gather", "all_gather_object", "all_gather_into_tensor", "all_to_all"),
    *("barrier", "broadcast", "broadcast_object_list", "gather", "reduce", "reduce_scatter"),
)


class PeerClock(TorchGauges):
    def __init__(self) -> None:
        self._hooks = contextlib.ExitStack()
        self._waited_s: float | None = None
        self._last_gradient_at = 0.0

    def start(self, watcher: CallWatcher[Any]) -> None:
        self._waited_s = 0.0
        for name in _COLLECTIVES if torch.distributed.is_available() else ():
            watcher.hook(
                self._hooks,
                torch.distributed,
                name,
                self._on_collective,
                torch.compiler.is_compiling,
            )

    def close(self) -> None:
        self._hooks.close()

    def follow(self, model: Any) -> bool:
        """Say whether the model's gradients are averaged between ranks, and if so time them."""
        if self._waited_s is None or not isinstance(
            model, torch.nn.parallel.DistributedDataParallel
        ):
            return False
        for weight in model.parameters():
            if weight.requires_grad:
                self._hooks.enter_context(
                    weight.register_post_accumulate_grad_hook(self._on_gradient)
                )
        return True

    def backward_ended(self) -> None:
        """Count the time since the last gradient, which was spent waiting for the average."""
        if self._last_gradient_at:
            self.waited_since(self._last_gradient_at)
            self._last_gradient_at = 0.0

    def waited_since(self, began: float) -> None:
        self._waited_s = (self._waited_s or 0.0) + perf_counter() - began

    def waited_for_peers_s(self) -> float | None:
        return None if self.is_asynchronous() else self._waited_s

    def _on_gradient(self, weight: Any) -> None:
        self._last_gradient_at = perf_counter()

    def _on_collective(self, proceed: Proceed) -> Any:
        began = perf_counter()
        result = proceed()
        self.waited_since(began)
        return result
