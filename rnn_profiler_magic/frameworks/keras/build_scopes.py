"""Notes the `tf.device` block in which a recurrent layer is built.

Keras keeps no trace of it but where the weights went, and without a GPU they all go to the CPU.
"""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.patching import wrapped

BUILT_UNDER = "_rnnprofile_device"


def watch(keras: Any, patches: contextlib.ExitStack) -> None:
    # Not `build`: each layer keeps its own, and could then not be pickled.
    for cell in (keras.layers.LSTMCell, keras.layers.GRUCell, keras.layers.SimpleRNNCell):
        patches.enter_context(wrapped(cell, "add_weight", _noting))


def _noting(add_weight: Any, cell: Any, args: Any, options: Any) -> Any:
    __tracebackhide__ = True
    with faults.expected():
        if context := sys.modules.get("tensorflow.python.eager.context"):
            name = getattr(context.context_safe(), "device_name", "")
            if name and cell is not None:
                vars(cell).setdefault(BUILT_UNDER, name.rpartition("device:")[2].replace("*", "0"))
    return add_weight(*args, **options)
