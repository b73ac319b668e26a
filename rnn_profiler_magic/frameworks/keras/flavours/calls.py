"""What a framework tells about a call of a model outside fit."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any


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
