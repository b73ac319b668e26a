"""Notes the choices that Keras makes while a model is built or compiled, and keeps no trace of."""

from __future__ import annotations

import contextlib
from typing import Any

from rnn_profiler_magic.frameworks.keras import build_scopes
from rnn_profiler_magic.frameworks.keras.flavours.choosing import is_keras3


def install(package: Any, patches: contextlib.ExitStack) -> None:
    build_scopes.watch(package, patches)
    if is_keras3(package.__name__) and package.backend.backend() == "tensorflow":
        from rnn_profiler_magic.frameworks.keras.on_tensorflow import auto_xla

        patches.enter_context(auto_xla.watch_compile())
