"""Keras 2: the tf_keras package, or keras up to 2.15."""

from __future__ import annotations

import importlib
from typing import Any


def private_module(keras: Any, name: str) -> Any:
    """Import one of Keras 2's inner modules, under whichever name Keras 2 is installed."""
    return importlib.import_module(f"{keras.__name__}.src.{name}")
