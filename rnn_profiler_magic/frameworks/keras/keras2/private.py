"""Keras 2's inner modules, under whichever of its two names it is installed."""

from __future__ import annotations

import importlib
from typing import Any


def module(keras: Any, name: str) -> Any:
    return importlib.import_module(f"{keras.__name__}.src.{name}")
