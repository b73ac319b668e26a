"""Walks nests, which are the tuples, lists and dicts of arrays that models take and return."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Spec:
    """The shape and dtype of one array. None stands for a size that may vary."""

    shape: tuple[int | None, ...]
    dtype: str

    def example(self) -> Any:
        sizes = [size or (4 if axis else 2) for axis, size in enumerate(self.shape)]
        return np.full(sizes, "a") if self.dtype == "string" else np.ones(sizes, self.dtype)


def map_nest(function: Callable[..., Any], nest: Any, *others: Any) -> Any:
    """Apply `function` to each array in a nest, with the matching arrays of `others`."""
    if isinstance(nest, dict):
        return {k: map_nest(function, v, *(o[k] for o in others)) for k, v in nest.items()}
    if isinstance(nest, list | tuple) and not _is_plain_data(nest):
        items = [map_nest(function, *group) for group in zip(nest, *others, strict=True)]
        return tuple(items) if isinstance(nest, tuple) else items
    return None if nest is None else function(nest, *others)


def leaves(nest: Any) -> list[Any]:
    found: list[Any] = []
    map_nest(found.append, nest)
    return found


def length_of(shape: Any) -> float:
    """Return the sequence length in a batch's shape. A length that may vary counts as infinite."""
    return 0 if len(shape) < 2 else math.inf if shape[1] is None else shape[1]


def sequences_in(nest: Any) -> Any:
    """Return the array in a nest that is most like a batch of sequences."""
    return max(leaves(nest), key=lambda x: (len(x.shape) > 2, length_of(x.shape)), default=None)


def length_in(tensors: Any) -> int | None:
    """Return the sequence length of the first tensor that may be a batch of sequences."""
    shapes: Iterator[Any] = (getattr(each, "shape", ()) for each in tensors)
    return next((shape[1] for shape in shapes if len(shape) > 1), None)


def first_tensor(nest: Any) -> Any:
    """Return the first array in a nest. This must be quick, as it runs at every model call."""
    while isinstance(nest, list | tuple | dict) and nest:
        nest = next(iter(nest.values())) if isinstance(nest, dict) else nest[0]
    return nest


def rows_in(nest: Any) -> int:
    shape = getattr(first_tensor(nest), "shape", None)
    return (shape[0] or 0) if shape is not None and len(shape) else 0


def scalar(value: Any) -> Any:
    """Return the first array in a nest if it is a single number, and otherwise None."""
    value = first_tensor(value)
    if getattr(value, "shape", None) != ():
        return None
    return value.detach() if hasattr(value, "detach") else value


def _is_plain_data(nest: Any) -> bool:
    """Return True for a list of numbers, at any depth, which is one array and not a nest."""
    while isinstance(nest, list) and nest:
        nest = nest[0]
    return isinstance(nest, int | float | str | np.generic)


def to_numpy(value: Any) -> Any:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    array = np.asarray(value)
    if array.dtype == object and array.size and not isinstance(array.flat[0], str | bytes):
        return array.astype("float32")
    return array


def value_of(variable: Any) -> Any:
    return np.asarray(variable.numpy() if hasattr(variable, "numpy") else variable)


def rows(value: Any, start: int, stop: int) -> Any:
    return to_numpy(getattr(value, "iloc", value)[start:stop])


def spaced_rows(value: Any, count: int = 4096) -> Any:
    """Return about `count` evenly spaced rows, or all of a NumPy array, which needs no copy."""
    if isinstance(value, np.ndarray):
        return value
    return to_numpy(getattr(value, "iloc", value)[:: 1 + len(value) // count])


def inputs_of(batch: Any) -> Any:
    """Return the inputs of a batch that may also hold targets and sample weights."""
    return batch[0] if isinstance(batch, tuple) and len(batch) <= 3 else batch
