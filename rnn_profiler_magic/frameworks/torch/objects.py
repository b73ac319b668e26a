"""Says how PyTorch's objects and settings cross to the guarded process and back."""

from __future__ import annotations

import abc
import functools
import weakref
import zlib
from typing import Any

import torch

from rnn_profiler_magic.common.entries import Entries
from rnn_profiler_magic.common.recipe import (
    CannotCross,
    Recipe,
    Rule,
    Setting,
    blank,
    members,
    set_attributes,
    structure,
)
from rnn_profiler_magic.frameworks.torch import memory
from rnn_profiler_magic.frameworks.torch.crossing import cuda_state, placement, switches, tensors

# The first optimizer or profiler in a process imports these, which takes seconds.
LAZY_MODULES = ("torch._dynamo", "torch._inductor.config", "torch.profiler")
SCALER = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)


def rules(in_kernel: bool) -> list[tuple[type, Rule]]:
    return [
        *tensors.RULES,
        *cuda_state.RULES,
        (torch.Generator, _generator),
        (_Parametrized, structure),
        (SCALER, structure),  # Its own pickling drops its scale and its count of steps.
        (torch.optim.Optimizer, _optimizer),
        (torch.utils.data.DataLoader, _loader),
        (torch.utils.hooks.RemovableHandle, _hook_handle),
    ]


def settings() -> list[Setting]:
    return [
        cuda_state.PENDING_SEEDS,
        Setting("torch.random", _read_random, _write_random),
        *switches.with_objects(),
        Setting("torch.device", _read_default_device, _write_default_device),
    ]


def startup_settings() -> list[Setting]:
    return [*switches.plain(), *cuda_state.SETTINGS]


def uncarried_switch() -> str | None:
    return switches.uncarried()


def unreadable_switches() -> set[str]:
    return set() if memory.can_read_fractions() else {"set_per_process_memory_fraction"}


def backs_array(array: Any) -> bool:
    """Return whether `tensor.numpy()` has made the array, so that it shares the tensor's memory."""
    base = array.base
    if not isinstance(base, torch.Tensor):
        return False
    return (array.shape, array.itemsize) == (tuple(base.shape), base.element_size())


def seed() -> int | None:
    """Return the user's seed, or None for a 64-bit one, which PyTorch has drawn for itself."""
    own = int(torch.initial_seed())
    return own if own < 2**32 else None


def has_started() -> bool:
    return bool(torch.cuda.is_initialized())


class _Parametrized(abc.ABC):  # noqa: B024
    """Matches the classes that `weight_norm` and its like generate, which refuse pickling."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return other.__module__ == "torch.nn.utils.parametrize" and "__getstate__" in vars(other)


def _optimizer(optimizer: Any) -> Recipe:
    """Send all of the optimizer's attributes.

    Its own pickling drops its hooks, and the wrapper with which a scheduler follows its steps.
    """
    own = members(optimizer)
    is_followed = hasattr(own.get("step"), "_wrapped_by_lr_sched")
    if is_followed:
        del own["step"]
    return Recipe(blank, (type(optimizer),), _fill_optimizer, (Entries.of(own), is_followed))


def _fill_optimizer(optimizer: Any, state: tuple[Any, bool]) -> None:
    own, is_followed = state
    set_attributes(optimizer, own)
    optimizer._patch_step_function()  # It patches the class's `step`, which calls the hooks.
    if is_followed and "step" not in vars(optimizer):
        followed = weakref.ref(optimizer)

        @functools.wraps(type(optimizer).step)
        def step(*args: Any, **options: Any) -> Any:
            own: Any = followed()
            own._opt_called = True
            return type(own).step(own, *args, **options)

        vars(step)["_wrapped_by_lr_sched"] = True
        optimizer.step = step


def _hook_handle(handle: Any) -> Recipe:
    if switches.holds_global_hooks(handle.hooks_dict_ref()):
        raise CannotCross("it removes a global hook, and each process has its own")
    return structure(handle)


def _loader(loader: Any) -> Recipe:
    has_workers = getattr(loader, "_iterator", None) is not None
    return structure(loader, {"_iterator": _StoppedWorkers if has_workers else None})


class _StoppedWorkers:
    """Stands for a DataLoader's persistent workers, which stay in the process that started them."""

    @staticmethod
    def _reset(loader: Any) -> None:
        """Start new workers, with a seed that is not drawn from the generator that shuffles."""
        own = loader.generator
        state = (own or torch.default_generator).get_state().numpy().tobytes()
        loader.generator = torch.Generator().manual_seed(zlib.crc32(state))
        try:
            loader._iterator = loader._get_iterator()
        finally:
            loader.generator = own


def _generator(generator: Any) -> Recipe:
    state = generator.get_state().numpy().tobytes()
    return Recipe(torch.Generator, (str(generator.device),), _fill_generator, state)


def _fill_generator(generator: Any, state: bytes) -> None:
    generator.set_state(_byte_tensor(state))


def _byte_tensor(data: bytes) -> Any:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _read_default_device() -> str | None:
    """Return the default device, or None if the user has chosen none.

    `torch.get_default_device` would start CUDA, and cannot tell no choice from the CPU.
    """
    context = getattr(getattr(torch, "_GLOBAL_DEVICE_CONTEXT", None), "device_context", None)
    return None if context is None else placement.default_in_kernel(context.device)


def _write_default_device(device: str | None) -> None:
    torch.set_default_device(device and placement.default_here(device))


def _read_random() -> tuple[Any, ...]:
    """Return the generators' states. Snapshots store them, so the format must not change."""
    on_gpus = torch.cuda.get_rng_state_all() if has_started() else []
    return tuple(state.numpy().tobytes() for state in (torch.get_rng_state(), *on_gpus))


def _write_random(states: tuple[bytes, ...]) -> None:
    torch.set_rng_state(_byte_tensor(states[0]))
    for index, state in enumerate(states[1 : 1 + torch.cuda.device_count()]):
        # Otherwise the state would be queued, and the next cell could not read it.
        torch.cuda.init()
        torch.cuda.set_rng_state(_byte_tensor(state), index)
