"""Serves `rnnprofile doctor` and `rnnprofile check`. It can be imported without Keras."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.errors import BadInput

MODEL_SUFFIX = ".keras"
DISTRIBUTIONS = r"tensorflow|tf.keras|keras$|jax"
HOW_TO_INSTALL = (
    "For Keras, run `pip install 'tensorflow[and-cuda]'` on Linux with an NVIDIA GPU, or "
    "`pip install tensorflow` without one."
)
DOCTOR_SCRIPT = """
import keras
import numpy as np

model = keras.Sequential([keras.Input((8, 4)), keras.layers.LSTM(8), keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(np.ones((96, 8, 4), "float32"), np.ones((96, 1), "float32"), batch_size=8, verbose=0)
"""

_BACKENDS = ("tensorflow", "torch", "jax")
_NO_BACKEND = re.compile(rf"No module named '({'|'.join(_BACKENDS)})['.]")


def can_train() -> bool:
    return bool(importlib.util.find_spec("keras") and _installed_backends())


def missing_piece() -> str | None:
    """Return what to install if there is a backend, but no Keras."""
    if (backends := _installed_backends()) and not importlib.util.find_spec("keras"):
        return (
            f"{backends[0]} is installed, but Keras is not. Run `pip install keras`, and set "
            f"`KERAS_BACKEND={backends[0]}`."
        )
    return None


def explain_failure(error: str) -> str | None:
    """Return advice if the doctor's script failed because Keras's backend is not installed."""
    if absent := _NO_BACKEND.search(error):
        return (
            f"Keras is set to use {absent[1]}, which is not installed. Set "
            f"`KERAS_BACKEND={_installed_backends()[0]}`, or run `pip install {absent[1]}`."
        )
    return None


def _installed_backends() -> list[str]:
    return [name for name in _BACKENDS if importlib.util.find_spec(name)]


def load_model(path: Path) -> Any:
    """Load a .keras file without running any code from it. Return None for any other file."""
    try:
        with zipfile.ZipFile(path) as archive:
            version = json.loads(archive.read("metadata.json"))["keras_version"]
    except (zipfile.BadZipFile, KeyError, ValueError):
        return None
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    is_keras2 = str(version).startswith("2.") and importlib.util.find_spec("tf_keras")
    try:
        keras = importlib.import_module("tf_keras" if is_keras2 else "keras")
    except ImportError as error:
        raise BadInput(
            f"Keras cannot be imported ({error}). `rnnprofile doctor` says what to install."
        ) from None
    try:
        with faults.expected():  # If only a custom loss or optimizer is missing, try without.
            return keras.models.load_model(str(path), safe_mode=True)
        return keras.models.load_model(str(path), compile=False, safe_mode=True)
    except Exception as error:
        faults.handle(error, is_expected=True)
        raise BadInput(
            f"Keras could not load {path} in safe mode: {str(error)[:400]}\nFor a model with code "
            "of its own, load it in Python and call rnn_profiler_magic.check(model)."
        ) from None
