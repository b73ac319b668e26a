"""A pass through a model on torch, with Keras or without."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from rnn_profiler_magic.common import nests
from rnn_profiler_magic.seam.passes import Pass, Passes


class TorchPasses(Passes):
    def of(
        self, model: Any, *, with_gradients: bool, is_eager: bool, uses_xla: bool
    ) -> Callable[[Any], Pass]:
        stop_borrowing(model)

        def run(inputs: Any) -> Pass:
            weights = [each.value for each in model.trainable_variables] if with_gradients else []
            with torch.set_grad_enabled(with_gradients):
                outputs = model(inputs, training=False)
                return backward(outputs, model.losses, weights)

        return run


def stop_borrowing(copy: Any) -> None:
    """Give a copy's weights their own memory. One made from a large array may still share it."""
    for tensor in (*copy.parameters(), *copy.buffers()):
        if not torch.nn.parameter.is_lazy(tensor) and not tensor.untyped_storage().resizable():
            tensor.data = tensor.data.clone()


def backward(outputs: Any, losses: Sequence[Any], weights: Sequence[Any]) -> Pass:
    penalty = sum((each.sum().float().cpu() for each in losses), torch.zeros((), device="cpu"))
    floats = (x for x in nests.leaves(outputs) if x.is_floating_point() and x.numel())
    loss = penalty + sum(map(_weighted_mean, floats))
    for weight in weights:
        weight.grad = None
    if loss.requires_grad:
        loss.backward()
    gradients = [None if x.grad is None else readable(x.grad) for x in weights]
    return Pass(nests.map_nest(readable, outputs), penalty.detach(), gradients)


def readable(tensor: Any) -> Any:
    """Return a tensor that NumPy can read, which rules out bfloat16 and sparse ones."""
    dense = tensor.detach().to_dense()
    return dense.float() if dense.dtype == torch.bfloat16 else dense


def _weighted_mean(output: Any) -> Any:
    flat = output.float().flatten()
    return (flat * torch.arange(len(flat), device=flat.device, dtype=flat.dtype).cos()).mean()
