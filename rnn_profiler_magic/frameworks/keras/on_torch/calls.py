"""torch's autograd. Its optimizers are watched through their public hook."""

from __future__ import annotations

from typing import Any

import torch

from rnn_profiler_magic.frameworks.keras.flavours.calls import CallSigns


class TorchCallSigns(CallSigns):
    gradients = ((torch.autograd, "backward"), (torch.autograd, "grad"))

    def __init__(self, *optimizers: Any) -> None:
        self.updates = tuple((cls, "apply") for cls in optimizers)

    def is_traced(self, tensor: Any) -> bool:
        return bool(torch.compiler.is_compiling() or getattr(tensor, "is_meta", False))

    def may_train(self) -> bool:
        return bool(torch.is_grad_enabled())

    def watch_updates(self, on_update: Any) -> Any:
        from torch.optim.optimizer import register_optimizer_step_post_hook

        return register_optimizer_step_post_hook(lambda *_: on_update())
