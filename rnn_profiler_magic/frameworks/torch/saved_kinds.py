"""Says how a snapshot of a loop holds torch's objects.

Schedulers and scalers need no kind of their own. `snapshots/loops/kinds.py` explains the tuples.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from rnn_profiler_magic.common import digests
from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.common.saved_kind import VARIABLES, Dump, Kind
from rnn_profiler_magic.frameworks.torch.crossing import graphs

WITHOUT_EFFECT = ("torch.utils.tensorboard", "torch._dynamo", "torch._C", "torch.cuda.streams")
WITHOUT_HIDDEN_STATE = ("torch",)
TRAINERS = ("lightning.pytorch.trainer", "pytorch_lightning.trainer")
VALUE_CLASSES = (torch.dtype, torch.device)

_is_lazy = torch.nn.parameter.is_lazy


def _bytes_of(tensor: Any) -> Any:
    """Return a copy of the tensor's raw bytes, because NumPy lacks some of torch's dtypes."""
    if tensor.is_quantized or tensor.is_meta or tensor.is_nested:
        raise Unsupported("it is a quantized, nested or meta tensor")
    dense = tensor.detach().to_dense().resolve_conj().resolve_neg()
    copy = dense.to("cpu", copy=True, memory_format=torch.contiguous_format)
    return copy.as_strided((copy.numel(),), (1,)).view(torch.uint8).numpy()


def _tensor_of(dump: Dump) -> Any:
    dtype, shape, device, is_sparse, _ = dump.facts
    tensor = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
    tensor.view(-1).view(torch.uint8).numpy()[:] = dump.arrays[0]
    is_absent = device.startswith("cuda") and int(device[5:]) >= torch.cuda.device_count()
    return (tensor.to_sparse(is_sparse) if is_sparse else tensor).to("cpu" if is_absent else device)


class TorchTensor(Kind):
    def holds(self, value: Any) -> bool:
        return issubclass(type(value), torch.Tensor)

    def parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        is_trained = not _is_lazy(value) and self.is_weight(value)
        return [("requires_grad", value.requires_grad), ("grad", value.grad)] if is_trained else ()

    def form(self, value: Any) -> str:
        return "" if _is_lazy(value) or not self.is_weight(value) else str(tuple(value.shape))

    def digest(self, value: Any) -> str:
        if _is_lazy(value) or value.is_meta:
            return ""
        if value.is_sparse:
            value = value._values()
        step = 1 + value.numel() * value.element_size() // digests.MOST_BYTES
        return (
            f"{tuple(value.shape)} {digests.of_array(_bytes_of(torch.atleast_1d(value)[::step]))}"
        )

    def is_weight(self, value: Any) -> bool:
        return isinstance(value, torch.nn.Parameter) or (value.requires_grad and value.is_leaf)

    def steps(self, value: Any) -> int:
        return int(not _is_lazy(value) and self.is_weight(value) and value.grad is not None)

    def memory(self, value: Any) -> Any:
        if _is_lazy(value) or value.layout != torch.strided or not value.numel():
            return None
        return value.data_ptr(), value.shape, value.stride(), value.dtype

    def is_under_way(self, value: Any) -> bool:
        return graphs.is_live(value)

    def dump(self, value: Any, is_new: bool) -> Dump:
        if _is_lazy(value):
            return Dump()
        dtype, sparse = str(value.dtype).removeprefix("torch."), value.is_sparse
        facts = dtype, value.shape, str(value.device), sparse and value.sparse_dim()
        return Dump([*facts, graphs.name_of(value)], (_bytes_of(value),))

    def make(self, cls: Any, dump: Dump) -> Any:
        if dump.facts is None:
            return cls()
        tensor = _tensor_of(dump)
        if graph := dump.facts[-1]:
            graphs.attach_cut(tensor, graph)
        return cls(tensor, False) if issubclass(cls, torch.nn.Parameter) else tensor

    def view_of(self, value: Any) -> Any:
        return value.detach()

    def is_reused(self, value: Any) -> bool:
        return self.is_weight(value)  # Any other tensor may be a view of the data.

    def load(self, value: Any, dump: Dump) -> None:
        if dump.facts is None:
            return
        saved = _tensor_of(dump)
        if _is_lazy(value):
            value.materialize(saved.shape)
        if (value.shape, value.dtype) == (saved.shape, saved.dtype):
            value.data.copy_(saved)  # Copying in place keeps cuDNN's weights in one buffer.
        else:
            value.data = saved.to(value.device)

    def assign(self, value: Any, name: Any, part: Any) -> None:
        setattr(value, name, part.to(value.device) if name == "grad" and part is not None else part)

    def remove(self, value: Any, name: Any) -> None:
        """Do nothing, because a tensor always has both of its parts."""


class TorchModule(Kind):
    def holds(self, value: Any) -> bool:
        return issubclass(type(value), torch.nn.Module)

    def parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        if isinstance(value, torch.jit.ScriptModule):
            return [(VARIABLES, (*value.parameters(), *value.buffers()))]
        # Hooks are numbered in each process, so only what they refer to is followed.
        own = [(k, v) for k, v in vars(value).items() if not _is_for_hooks(k)]
        return [*own, ("(class)", type(value)), ("(hooks)", _hooks(value))]

    def form(self, value: Any) -> str:
        names = [*dict(value.named_children()), *dict(value.named_parameters(recurse=False))]
        return f"a module with {', '.join(names) or 'no weights'}"

    def why_not_made(self, value: Any) -> str | None:
        is_special = _hooks(value) or isinstance(value, torch.jit.ScriptModule)
        return "it has hooks, or is scripted" if is_special else None

    def make(self, cls: Any, dump: Dump) -> Any:
        module = object.__new__(cls)
        torch.nn.Module.__init__(module)
        return module


def _is_for_hooks(name: str) -> bool:
    return name[0] == "_" and "hook" in name


def _hooks(module: Any) -> tuple[Any, ...]:
    return (*module._forward_pre_hooks.values(), *module._forward_hooks.values())


class TorchOptimizer(Kind):
    def holds(self, value: Any) -> bool:
        return issubclass(type(value), torch.optim.Optimizer)

    def parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        return [(k, v) for k, v in vars(value).items() if not _is_for_hooks(k) and k != "step"]

    def steps(self, value: Any) -> int:
        first: Any = next(iter(value.state.values()), {})
        return int(first.get("step", bool(first)))

    def make(self, cls: Any, dump: Dump) -> Any:
        optimizer = object.__new__(cls)
        torch.optim.Optimizer.__init__(optimizer, [{"params": []}], {})
        return optimizer


class TorchGenerator(Kind):
    def holds(self, value: Any) -> bool:
        return issubclass(type(value), torch.Generator)

    def parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        return [("state", value.get_state().numpy().tobytes())]

    def dump(self, value: Any, is_new: bool) -> Dump:
        return Dump(str(value.device))

    def make(self, cls: Any, dump: Dump) -> Any:
        return cls(dump.facts)

    def assign(self, value: Any, name: Any, part: Any) -> None:
        value.set_state(torch.frombuffer(bytearray(part), dtype=torch.uint8))


KINDS = (TorchTensor(), TorchModule(), TorchOptimizer(), TorchGenerator())
