"""Replaces a tensor's autograd graph, which cannot cross, with one whose `backward` says so."""

from __future__ import annotations

import functools
from collections import deque
from typing import Any

import torch

_MOST_NODES = 1000
_CUT = (
    "this tensor's autograd graph stayed in another process, because %%rnnprofile ran a cell in "
    "a process of its own. Compute the tensor again in the cell that calls backward, detach it, "
    "or add --in-process to the profiled cell."
)


class _Cut(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Any, anchor: Any) -> Any:
        context.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        raise RuntimeError(_CUT)


def name_of(tensor: Any) -> str | None:
    return None if tensor.grad_fn is None else type(tensor.grad_fn).__name__


def attach_cut(tensor: Any, name: str) -> None:
    with torch.enable_grad():
        _cut_named(name).apply(tensor, torch.empty(0, device="cpu", requires_grad=True))


@functools.cache
def _cut_named(name: str) -> Any:
    """Return a `_Cut` with the name of the original node, so that the twin prints the same."""
    function: Any = type(name, (_Cut,), {})
    function._backward_cls.__name__ = name
    return function


def is_live(tensor: Any) -> bool:
    """Return whether a backward pass could still go through the tensor's graph.

    Once one has, a second one fails in any process, so the graph no longer matters.
    """
    with torch._C.DisableTorchFunctionSubclass():  # A lazy parameter would raise otherwise.
        last = tensor.grad_fn
    waiting, seen = deque([last]), {None}
    while waiting and len(seen) < _MOST_NODES:
        if (node := waiting.popleft()) not in seen:
            seen.add(node)
            if _is_spent(node):
                return False
            waiting += (earlier for earlier, _ in node.next_functions)
    return last is not None


def _is_spent(node: Any) -> bool:
    """Return whether a backward pass has freed the node's saved tensors, or the node is a cut."""
    try:
        for name in _saved_by(type(node)):  # type: ignore[arg-type]
            getattr(node, name)
    except RuntimeError:
        return True
    return issubclass(getattr(node, "_forward_cls", object), _Cut)


@functools.cache
def _saved_by(kind: type) -> list[str]:
    raw = (name for name in dir(kind) if name.startswith("_raw_saved_"))
    return ["saved_tensors" if x == "_raw_saved_tensors" else x.removeprefix("_raw") for x in raw]
