"""Records choices that Keras makes, and then forgets, while a model is built or compiled."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.patching import wrapped
from rnn_profiler_magic.frameworks.keras.flavours.choosing import is_keras3

BUILT_UNDER = "_rnnprofile_device"


def install(package: Any, patches: contextlib.ExitStack) -> None:
    _watch_builds(package, patches)
    if is_keras3(package.__name__) and package.backend.backend() == "tensorflow":
        from rnn_profiler_magic.frameworks.keras.on_tensorflow import auto_xla

        patches.enter_context(auto_xla.watch_compile(package))


def _watch_builds(keras: Any, patches: contextlib.ExitStack) -> None:
    """Record the `tf.device` block in which each recurrent cell is built.

    The only other sign of it is where the weights went, and without a GPU they all go to the CPU.
    """
    # Wrapping `build` would not do: each layer keeps its own, and could then not be pickled.
    for cell in (keras.layers.LSTMCell, keras.layers.GRUCell, keras.layers.SimpleRNNCell):
        patches.enter_context(wrapped(cell, "add_weight", _noting))


def _noting(add_weight: Any, cell: Any, args: Any, options: Any) -> Any:
    __tracebackhide__ = True
    with faults.contained():
        if context := sys.modules.get("tensorflow.python.eager.context"):
            name = getattr(context.context_safe(), "device_name", "")
            if name and cell is not None:
                vars(cell).setdefault(BUILT_UNDER, name.rpartition("device:")[2].replace("*", "0"))
    return add_weight(*args, **options)
