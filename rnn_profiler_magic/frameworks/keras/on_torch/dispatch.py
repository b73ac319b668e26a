"""Asks Keras 3 on torch which kernel a layer gets."""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from keras.src import backend
from keras.src.backend.common import global_state

from rnn_profiler_magic.common import nests
from rnn_profiler_magic.common.patching import patched
from rnn_profiler_magic.frameworks.keras.keras3.dispatch import LoopingDispatch, rnn_module
from rnn_profiler_magic.frameworks.torch.cudnn import dispatch as torchs_own

rnn = rnn_module("torch")
_ENTRY_POINTS = ("lstm", "gru", "bidirectional_lstm", "bidirectional_gru")


@functools.cache
def _dispatch_for(device_type: str) -> Any:
    """Return a private copy of Keras's RNN module that takes this kind of device for a GPU.

    Keras asks `tensor.device.type == "cuda"`, which cannot be patched.
    """
    source = inspect.getsource(rnn).replace('"cuda"', f'"{device_type}"')
    copy = types.ModuleType(rnn.__name__)
    exec(compile(source, rnn.__file__, "exec"), vars(copy))
    return copy


class TorchDispatch(LoopingDispatch):
    backends_tanh, backends_sigmoid = torch.tanh, torch.sigmoid

    @contextlib.contextmanager
    def pretend_gpu(self, on_cudnn: Callable[[], None], model: Any) -> Iterator[None]:
        accepted: list[bool] = []  # for each call of torch's op, within one call of a layer

        def watched(entry_point: Any) -> Any:
            def call(*args: Any, **options: Any) -> Any:
                accepted.clear()
                result = entry_point(*args, **options)
                for _ in filter(None, accepted) if self.scope_device() != "CPU:0" else ():
                    on_cudnn()
                return result

            return call

        def undoing(fallback: Any) -> Any:
            # Keras swallows any error around the op, and then falls back.
            def call(*args: Any, **options: Any) -> Any:
                accepted.clear()
                return fallback(*args, **options)

            return call

        def run_anywhere(name: str) -> Any:
            # The CPU kernel lacks some of cuDNN's dtypes, and the values don't matter.
            def stand_in(x: Any, state: Any, weights: Any, *options: Any) -> Any:
                accepted.append(torchs_own.accepts(x))
                states = state if name == "lstm" else (state,)
                width = states[0].shape[0] * states[0].shape[-1]
                return x.new_zeros((*x.shape[:2], width)), *states

            return stand_in

        copy = _dispatch_for("cuda" if torch.cuda.is_available() else "cpu")
        copy._is_cuda_cudnn_available = lambda: True
        is_compiled = getattr(model, "jit_compile", False) is True
        with contextlib.ExitStack() as stack:
            for owner in (rnn, backend):  # `backend.lstm` before Keras 3.16
                for name in _ENTRY_POINTS:
                    if hasattr(copy, name) and hasattr(owner, name):
                        stack.enter_context(patched(owner, name, watched(getattr(copy, name))))
            for name in [x for x in vars(copy) if x.startswith("_fallback_")]:
                stack.enter_context(patched(copy, name, undoing(getattr(copy, name))))
            copy.torch = _Torch(
                _VF=_Torch(**{name: run_anywhere(name) for name in ("lstm", "gru")}),
                compiler=_Torch(is_compiling=lambda: is_compiled),
            )
            yield

    @contextlib.contextmanager
    def without_cudnn(self) -> Iterator[None]:
        # Before Keras 3.10 there is no cuDNN path.
        if not hasattr(rnn, "_is_cuda_cudnn_available"):
            yield
            return
        with patched(rnn, "_is_cuda_cudnn_available", lambda: False):
            yield

    def dry_run(self, model: Any, inputs: Any, masks: list[Any], is_training: bool) -> None:
        with torch.no_grad():
            model(nests.map_nest(nests.Spec.example, inputs), training=is_training)

    def settings_against_cudnn(self) -> tuple[tuple[str, str], ...]:
        return () if torch.backends.cudnn.enabled else (("torch.backends.cudnn.enabled", "False"),)

    def scope_device(self) -> str | None:
        device = global_state.get_global_attribute("torch_device")
        if device is None:
            return None
        chosen = torch.device(device)
        return f"{'GPU' if chosen.type == 'cuda' else chosen.type.upper()}:{chosen.index or 0}"


class _Torch:
    """The torch module with a few of its members replaced."""

    def __init__(self, **replaced: Any) -> None:
        vars(self).update(replaced)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)
