"""Keras 3 on torch."""

from __future__ import annotations

import contextlib
from typing import Any

import keras

from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.frameworks.keras import model_tree
from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.frameworks.keras.keras3.gauges import Keras3Gauges
from rnn_profiler_magic.frameworks.keras.on_torch.calls import TorchCallSigns
from rnn_profiler_magic.frameworks.keras.on_torch.dispatch import TorchDispatch
from rnn_profiler_magic.frameworks.keras.on_torch.editor import Keras3TorchEditor
from rnn_profiler_magic.frameworks.torch.devices import TorchDevices
from rnn_profiler_magic.frameworks.torch.gauges import TorchGauges
from rnn_profiler_magic.frameworks.torch.op_session import TorchOpSession
from rnn_profiler_magic.frameworks.torch.passes import TorchPasses
from rnn_profiler_magic.seam.op_session import OpProfile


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
