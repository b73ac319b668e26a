"""Saves and restores the global random generators, on which the next epoch depends."""

from __future__ import annotations

from typing import Any

import numpy as np

from rnn_profiler_magic.crossing import settings


def read_generators() -> dict[str, Any]:
    """Return the state of each global generator in a form that JSON can hold."""
    return {x.name: encoded(x.read()) for x in settings.current() if x.name.endswith("random")}


def write_generators(states: dict[str, Any]) -> None:
    for setting in settings.current():
        if setting.name in states and setting.name.endswith("random"):
            setting.write(decoded(states[setting.name]))


def encoded(value: Any) -> Any:
    match value:
        case None | int() | float() | str():
            return value
        case bytes():
            return {"bytes": value.hex()}
        case np.ndarray():
            return {"array": value.tolist(), "dtype": value.dtype.name}
        case dict():
            return {"dict": {key: encoded(each) for key, each in value.items()}}
        case tuple():
            return list(map(encoded, value))
    return None  # An object, such as TensorFlow's global generator, is left out.


def decoded(value: Any) -> Any:
    match value:
        case {"bytes": text}:
            return bytes.fromhex(text)
        case {"array": items, "dtype": dtype}:
            return np.array(items, dtype)
        case {"dict": entries}:
            return {key: decoded(each) for key, each in entries.items()}
        case list():
            return tuple(map(decoded, value))
    return value
