"""Divides an op profile's time among the model's layers."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rnn_profiler_magic.record.events import Traced
from rnn_profiler_magic.record.layers import LayerCost
from rnn_profiler_magic.seam.op_session import Op, OpProfile


class Owners(NamedTuple):
    paths: list[str]
    of_scope: Callable[[str], str | None]


def attribute(owners: Owners, profile: OpProfile, steps: int, fit: int, on_gpu: bool) -> Traced:
    """Return each layer's cost. On a GPU only kernels count, even if the trace has missed them."""
    ops = profile.ops
    on_gpu = on_gpu or any(op.on_gpu for op in ops)
    by_layer: dict[str | None, list[Op]] = collections.defaultdict(list)
    for op in ops:
        if not op.is_input:
            by_layer[owners.of_scope(op.scope)].append(op)

    def cost(path: str, own: list[Op]) -> LayerCost:
        counted = [op for op in own if op.on_gpu == on_gpu]
        ran_cudnn = any(op.is_cudnn for op in own)
        return LayerCost(
            path=path,
            forward_s=sum(op.seconds for op in counted if not op.is_backward) / steps,
            backward_s=sum(op.seconds for op in counted if op.is_backward) / steps,
            launches=sum(op.launches for op in counted) / steps,
            on_gpu=ran_cudnn or any(op.on_gpu for op in own),  # cuDNN's ops have no CPU kernel.
            ran_cudnn=ran_cudnn,
        )

    rest = cost("", by_layer.pop(None, []))
    waits = [op.seconds for op in ops if op.is_input and not op.on_gpu]
    return Traced(
        0.0,
        fit=fit,
        steps=steps,
        layers=tuple(cost(path, by_layer[path]) for path in owners.paths if path in by_layer),
        unattributed_s=rest.forward_s + rest.backward_s,
        input_s=sum(waits) / steps if waits else None,
        on_gpu=on_gpu,
        unattributed_cudnn=rest.ran_cudnn,
        gpu_busy_s=_covered(profile.kernels) / steps if profile.kernels else None,
        gpu_launches=len(profile.kernels) / steps if profile.kernels else None,
    )


def _covered(spans: Iterable[tuple[float, float]]) -> float:
    """Return the time in which any kernel ran. Those on different streams may overlap."""
    total, until = 0.0, float("-inf")
    for began, ended in sorted(spans):
        total += max(0.0, ended - max(began, until))
        until = max(until, ended)
    return total
