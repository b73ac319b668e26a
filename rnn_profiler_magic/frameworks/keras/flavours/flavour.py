"""One Keras on one framework. Each backend's flavour.py puts one together from like-named files."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from rnn_profiler_magic.frameworks.keras.flavours.dispatch import Dispatch
from rnn_profiler_magic.frameworks.keras.flavours.editor import Editor
from rnn_profiler_magic.record.layers import FlavourName
from rnn_profiler_magic.seam.devices import Devices
from rnn_profiler_magic.seam.gauges import Gauges
from rnn_profiler_magic.seam.op_session import OpSession
from rnn_profiler_magic.seam.passes import Passes


class CallSigns:
    # Functions to watch, as (owner, name).
    gradients: tuple[tuple[Any, str], ...] = ()
    updates: tuple[tuple[Any, str], ...] = ()
    compiled: Any = None  # the class of the user's compiled functions, if its calls can be watched

    def is_traced(self, tensor: Any) -> bool:
        """Whether a call with this input only records its work, or works out shapes."""
        return False

    def may_train(self) -> bool:
        """Whether gradients are being recorded."""
        return False

    def watch_updates(self, on_update: Callable[[], None]) -> AbstractContextManager[Any]:
        """Of the framework's own optimizers, which are not in `updates`."""
        return contextlib.nullcontext()

    def runs_functions_eagerly(self) -> bool:
        return False

    def uses_xla(self, function: Any) -> bool:
        return False

    def is_argument(self, tensor: Any) -> bool:
        """Whether a traced tensor is one that its function was given, as it came."""
        return False

    def source_of(self, function: Any) -> Any:
        return function


ON_TENSORFLOW = ("keras3-tensorflow", "tf_keras")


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
