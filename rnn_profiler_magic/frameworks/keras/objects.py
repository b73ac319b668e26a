"""Chooses the rules by which a Keras's objects cross. Keras 2 and Keras 3 each have their own."""

from __future__ import annotations

from typing import Any

from rnn_profiler_magic.frameworks.keras.flavours.choosing import is_keras3


def of_package(package: str) -> Any:
    objects: Any
    if is_keras3(package):
        from rnn_profiler_magic.frameworks.keras.keras3 import objects
    else:
        from rnn_profiler_magic.frameworks.keras.keras2 import objects
    return objects
