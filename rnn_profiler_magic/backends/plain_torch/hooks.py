"""Connects a listener to all of torch.

Modules and optimizers have public hooks. Backward and a DataLoader have none, so they are wrapped.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch.nn.modules import module as torch_module
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import dataloader

from rnn_profiler_magic.backends.patching import patched
from rnn_profiler_magic.backends.torch.objects import SCALER
from rnn_profiler_magic.common import own_work

Proceed = functools.partial[Any]


class Listener(Protocol):
    def before_module(self, module: Any) -> None: ...
    def after_module(
        self, module: Any, args: Any, options: dict[str, Any], outputs: Any
    ) -> None: ...
    def on_gradient(self, proceed: Proceed) -> Any: ...
    def on_loss_scaled(self, proceed: Proceed) -> Any: ...
    def after_update(self, optimizer: Any) -> None: ...
    def on_loader_start(self, proceed: Proceed) -> Any: ...
    def on_batch_fetch(self, proceed: Proceed) -> Any: ...
    def on_workers(self, proceed: Proceed) -> Any: ...


@contextlib.contextmanager
def connected(listener: Listener) -> Iterator[None]:
    wrapped = [
        (torch.autograd, "backward", listener.on_gradient),
        (torch.autograd, "grad", listener.on_gradient),
        (SCALER, "scale", listener.on_loss_scaled),
        (dataloader.DataLoader, "__iter__", listener.on_loader_start),
        (dataloader._BaseDataLoaderIter, "__next__", listener.on_batch_fetch),
        (torch.multiprocessing, "start_processes", listener.on_workers),
        (torch.multiprocessing, "spawn", listener.on_workers),
    ]
    with contextlib.ExitStack() as stack:
        stack.enter_context(_on_every_module(listener))
        stack.enter_context(
            register_optimizer_step_post_hook(
                lambda optimizer, *_: listener.after_update(optimizer)
            )
        )
        for owner, name, handle in wrapped:
            stack.enter_context(wrapping(owner, name, handle))
        yield


@contextlib.contextmanager
def wrapping(owner: Any, name: str, handle: Callable[[Proceed], Any]) -> Iterator[None]:
    original = getattr(owner, name)

    @functools.wraps(original)
    def hook(*args: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling() or not active or own_work.is_under_way():
            return original(*args, **options)
        return active[0](functools.partial(original, *args, **options))

    active = [handle]  # the cell may keep the hook, as `from torch.autograd import grad` does
    try:
        with patched(owner, name, hook):
            yield
    finally:
        active.clear()


@contextlib.contextmanager
def _on_every_module(listener: Listener) -> Iterator[None]:
    # torch.compile traces these too, and must find nothing to do in them.
    def before(module: Any, args: Any) -> None:
        if not (torch.compiler.is_compiling() or own_work.is_under_way()):
            listener.before_module(module)

    def after(module: Any, args: Any, *rest: Any) -> None:
        if not (torch.compiler.is_compiling() or own_work.is_under_way()):
            # After an exception, torch passes no keywords.
            listener.after_module(module, args, rest[0] if len(rest) > 1 else {}, rest[-1])

    register = torch_module.register_module_forward_hook
    options = {"with_kwargs", "always_call"} & inspect.signature(register).parameters.keys()
    with contextlib.ExitStack() as stack:
        if has_any := getattr(torch_module, "_has_any_global_hook", None):
            # Or torch.compile would warn the user of our hooks.
            answer = functools.partial(bool, bool(has_any()))
            stack.enter_context(patched(torch_module, "_has_any_global_hook", answer))
        stack.enter_context(torch_module.register_module_forward_pre_hook(before))
        handle = stack.enter_context(register(after, **dict.fromkeys(options, True)))
        left_behind = getattr(torch_module, "_global_forward_hooks_with_kwargs", {})
        stack.callback(left_behind.pop, handle.id, None)
        yield
