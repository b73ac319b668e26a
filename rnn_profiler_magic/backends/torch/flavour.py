"""Keras 3 on torch."""

from __future__ import annotations

import contextlib
from typing import Any

import keras

from rnn_profiler_magic.backends import model_tree
from rnn_profiler_magic.backends.flavour import Flavour
from rnn_profiler_magic.backends.keras3.gauges import Keras3Gauges
from rnn_profiler_magic.backends.op_session import OpProfile
from rnn_profiler_magic.backends.torch.calls import TorchCallSigns
from rnn_profiler_magic.backends.torch.devices import TorchDevices
from rnn_profiler_magic.backends.torch.dispatch import TorchDispatch
from rnn_profiler_magic.backends.torch.editor import Keras3TorchEditor
from rnn_profiler_magic.backends.torch.gauges import TorchGauges
from rnn_profiler_magic.backends.torch.op_session import TorchOpSession
from rnn_profiler_magic.backends.torch.passes import TorchPasses
from rnn_profiler_magic.common.errors import Unsupported


class _Gauges(TorchGauges, Keras3Gauges):
    pass


class _Devices(TorchDevices):
    def default(self) -> Any:
        return keras.ops.zeros(()).device


class _OpSession(TorchOpSession):
    def __init__(self, model: Any, every_op: bool) -> None:
        if model.jit_compile:
            raise Unsupported("the hooks that it needs would make torch.compile start over")
        super().__init__()
        self._hooks = contextlib.ExitStack()
        hook = self._hooks.enter_context
        for _, layer in model_tree.walk(model):
            hook(layer.register_forward_pre_hook(lambda layer, _: self.enter(layer.name)))
            hook(layer.register_forward_hook(lambda *_: self.leave(), always_call=True))

    def stop(self) -> OpProfile:
        self._hooks.close()
        return super().stop()


def assemble(keras: Any) -> Flavour:
    return Flavour(
        name="keras3-torch",
        draws_to_build=True,
        keras=keras,
        dispatch=TorchDispatch(keras),
        calls=TorchCallSigns(keras.Optimizer),
        devices=_Devices(),
        editor=Keras3TorchEditor(keras),
        passes=TorchPasses(),
        gauges=_Gauges,
        start_op_session=_OpSession,
    )
