"""Finds out which Keras on which backend a package or a model is."""

from __future__ import annotations

import sys
from typing import Any

from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.seam import frameworks

KERAS_PACKAGES = frameworks.of_package("keras").packages


def is_keras3(package: str) -> bool:
    return package == "keras" and not sys.modules[package].__version__.startswith("2.")


def flavour_named(package: str) -> Flavour:
    keras = sys.modules[package]
    backend = keras.backend.backend()
    try:
        if not is_keras3(package):
            from rnn_profiler_magic.frameworks.keras.keras2.flavour import assemble
        elif backend == "tensorflow":
            from rnn_profiler_magic.frameworks.keras.on_tensorflow.flavour import assemble
        elif backend == "jax":
            from rnn_profiler_magic.frameworks.keras.on_jax.flavour import assemble
        elif backend == "torch":
            from rnn_profiler_magic.frameworks.keras.on_torch.flavour import assemble
        else:
            raise Unsupported(f"Keras on {backend} is not supported")
        return assemble(keras)
    except (ImportError, AttributeError) as error:
        raise Unsupported(
            f"{package} {keras.__version__} on {backend} is not supported: {error}"
        ) from error


def package_of(model: Any) -> str | None:
    """Name the Keras that this model or layer belongs to, if it belongs to one."""
    packages = (x for x in KERAS_PACKAGES if x in frameworks.loaded())
    return next((x for x in packages if isinstance(model, sys.modules[x].layers.Layer)), None)


def flavour_of(model: Any) -> Flavour:
    if package := package_of(model):
        return flavour_named(package)
    if any(part.owns(model) for part in frameworks.parts("models")):
        raise TypeError("expected a Keras model. For a torch module, `check` shows the edits")
    raise TypeError(f"expected a Keras model, not {type(model).__name__}")
