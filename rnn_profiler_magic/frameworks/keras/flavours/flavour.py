"""One Keras on one framework. Each backend's flavour.py puts one together from like-named files."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rnn_profiler_magic.frameworks.keras.flavours.calls import CallSigns
from rnn_profiler_magic.frameworks.keras.flavours.dispatch import Dispatch
from rnn_profiler_magic.frameworks.keras.flavours.editor import Editor
from rnn_profiler_magic.record.layers import FlavourName
from rnn_profiler_magic.seam.devices import Devices
from rnn_profiler_magic.seam.gauges import Gauges
from rnn_profiler_magic.seam.op_session import OpSession
from rnn_profiler_magic.seam.passes import Passes


@dataclass(frozen=True, kw_only=True)
class Flavour:
    name: FlavourName
    keras: Any
    dispatch: Dispatch
    calls: CallSigns
    devices: Devices
    editor: Editor
    passes: Passes
    gauges: Callable[[Any], Gauges]  # of a model
    start_op_session: Callable[[Any, bool], OpSession]  # for a model, and whether to keep every op
    skips_quick_ops: bool = False  # unless it is asked for every op
    draws_to_build: bool = False  # whether a first fit draws random numbers that later ones do not
    sync_weights: Callable[[Any], None] = lambda model: None  # where they live outside the model

    def versions(self) -> dict[str, str]:
        package = self.devices.package
        return {
            "flavour": self.name,
            self.keras.__name__: str(self.keras.__version__),
            package: str(sys.modules[package].__version__),
            **self.devices.cuda_versions(),
        }
