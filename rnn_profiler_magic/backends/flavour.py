"""One Keras on one framework. Each backend's flavour.py puts one together from like-named files."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rnn_profiler_magic.backends.calls import CallSigns
from rnn_profiler_magic.backends.devices import Devices
from rnn_profiler_magic.backends.dispatch import Dispatch
from rnn_profiler_magic.backends.editor import Editor
from rnn_profiler_magic.backends.gauges import Gauges
from rnn_profiler_magic.backends.op_session import OpSession
from rnn_profiler_magic.backends.passes import Passes
from rnn_profiler_magic.record.layers import FlavourName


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
