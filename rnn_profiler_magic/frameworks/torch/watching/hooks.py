"""Calls two functions around every module's forward pass, through torch's global hooks."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.modules import module as torch_module

from rnn_profiler_magic.common.patching import patched


@contextlib.contextmanager
def on_modules(
    before_module: Callable[[Any], None], after_module: Callable[..., None]
) -> Iterator[None]:
    # torch.compile traces these too, and must find nothing to do in them.
    def before(module: Any, args: Any) -> None:
        if not torch.compiler.is_compiling():
            before_module(module)

    def after(module: Any, args: Any, *rest: Any) -> None:
        if not torch.compiler.is_compiling():
            # After an exception, torch passes no keywords.
            after_module(module, args, rest[0] if len(rest) > 1 else {}, rest[-1])

    register = torch_module.register_module_forward_hook
    options = {"with_kwargs", "always_call"} & inspect.signature(register).parameters.keys()
    with contextlib.ExitStack() as stack:
        if has_any := getattr(torch_module, "_has_any_global_hook", None):
            # Otherwise torch.compile would warn the user about our hooks.
            answer = functools.partial(bool, bool(has_any()))
            stack.enter_context(patched(torch_module, "_has_any_global_hook", answer))
        stack.enter_context(torch_module.register_module_forward_pre_hook(before))
        handle = stack.enter_context(register(after, **dict.fromkeys(options, True)))
        left_behind = getattr(torch_module, "_global_forward_hooks_with_kwargs", {})
        stack.callback(left_behind.pop, handle.id, None)
        yield
