"""Writes a training loop's state as a file that `torch.load(weights_only=True)` opens."""

from __future__ import annotations

import inspect
import io
import numbers
import os
import random
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.frameworks.torch.objects import SCALER

VERSION = 2
_SETTERS = {
    "torch": "torch.set_rng_state",
    "cuda": "torch.cuda.set_rng_state_all",
    "random": "__import__('random').setstate",
    "numpy": "__import__('numpy').random.set_state",
}


def generators() -> dict[str, Any]:
    """Return the random states in the form that the setters in `loading_source` take.

    The user loads these without our code, so the JSON of `snapshots.randomness` would not do.
    """
    found = {
        "torch": torch.get_rng_state(),
        "random": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
    }
    return found | ({"cuda": torch.cuda.get_rng_state_all()} if torch.cuda.is_initialized() else {})


def belongs_to_a_step(value: Any, optimizers: list[Any]) -> bool:
    """True for a gradient scaler, or for a scheduler of one of these optimizers."""
    if issubclass(type(value), SCALER):
        return True
    is_scheduler = hasattr(type(value), "state_dict") and hasattr(type(value), "step")
    return is_scheduler and any(getattr(value, "optimizer", None) is x for x in optimizers)


def image_of(holders: Mapping[str, Any], facts: dict[str, Any]) -> io.BytesIO:
    if any("FullySharded" in type(each).__name__ for each in holders.values()):
        raise Unsupported("a sharded model's state can only be read by all ranks together")
    states = {name: holder.state_dict() for name, holder in holders.items()}
    return plain_image({**states, "rnnprofile": {"version": VERSION, **facts}})


def plain_image(contents: Mapping[str, Any]) -> io.BytesIO:
    image = io.BytesIO()
    torch.save(dict(plain(contents)), image)
    return image


def loading_source(path: str, names: list[str], generators: Mapping[str, Any]) -> str:
    return "; ".join(
        [
            f"saved = torch.load({path!r}, map_location='cpu', weights_only=True)",
            *(f"{name}.load_state_dict(saved[{name!r}])" for name in names),
            *(f"{_SETTERS[name]}(saved['rnnprofile'][{name!r}])" for name in generators),
        ]
    )


def copied(contents: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy as plain data on the CPU, which further training does not change."""
    return dict(plain(contents, lambda tensor: tensor.detach().to("cpu", copy=True)))


def plain(value: Any, of_tensor: Callable[[Any], Any] = torch.Tensor.detach) -> Any:
    """Return the value as plain data. Raise Unsupported if it would have to be pickled."""
    if type(value) in (torch.Tensor, torch.nn.Parameter):
        return of_tensor(value)
    if value is None or type(value) in (bool, int, float, str, bytes, torch.dtype):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, numbers.Real):  # A scheduler may have left NumPy numbers here.
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if type(value) is np.ndarray and value.dtype.kind == "u":  # a random generator's state
        return value.tolist()
    if isinstance(value, Mapping):
        # A scheduler's own methods are not part of its state.
        pairs = [
            (plain(k), plain(v, of_tensor)) for k, v in value.items() if not inspect.ismethod(v)
        ]
        copy = Counter(dict(pairs)) if isinstance(value, Counter) else OrderedDict(pairs)
        if hasattr(value, "_metadata"):  # each module's version
            vars(copy)["_metadata"] = value._metadata
        return copy
    if type(value) in (list, tuple):
        return type(value)(plain(each, of_tensor) for each in value)
    raise Unsupported(f"the state holds a {type(value).__name__}, which is not a plain tensor")
