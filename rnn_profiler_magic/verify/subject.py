"""Defines what the verifier needs of a model, whatever its framework."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rnn_profiler_magic.common import nests
from rnn_profiler_magic.seam.passes import Pass

# How far a few roundings move a number, as a share of its size. Recent GPUs multiply float32 in
# TF32, which is as coarse as float16.
_ROUNDING = {"float64": 1e-12, "float32": 1e-6, "float16": 5e-4, "bfloat16": 4e-3}

Arrays = dict[str, Any]  # The keys are the names that messages use.


@dataclass(frozen=True, eq=False, kw_only=True)
class Weight:
    name: str  # its full path, which is unique in its model
    role: str  # its kind of layer and its own name, the same for a cell and its layer
    shape: tuple[int, ...]
    is_float: bool
    is_trainable: bool
    rules: str = ""  # its constraint and its regularizer
    read: Callable[[], Any]
    write: Callable[[Any], object]


class Result(NamedTuple):
    outputs: Any  # NumPy arrays, nested as the model returns them
    penalty: Any
    gradients: dict[Weight, Any]  # only for the trainable weights that have an effect

    @classmethod
    def of(cls, found: Pass, trainable: Iterable[Weight]) -> Result:
        pairs = zip(trainable, found.gradients, strict=False)  # There may be no gradients.
        gradients = {weight: nests.to_numpy(x) for weight, x in pairs if x is not None}
        outputs = nests.map_nest(nests.to_numpy, found.outputs)
        return cls(outputs, nests.to_numpy(found.penalty), gradients)

    def named_outputs(self) -> Arrays:
        outputs = self.outputs
        if isinstance(outputs, dict):  # The order of the keys means nothing.
            outputs = {key: outputs[key] for key in sorted(outputs, key=str)}
        arrays = [x for x in nests.leaves(outputs) if x.dtype.kind not in "OSU"]
        if len(arrays) == 1:
            return {"the output": arrays[0]}
        return {f"output {n}": array for n, array in enumerate(arrays, 1)}


class Subject(abc.ABC):
    """A copy of a model. Running it changes neither the original nor the copy's own states."""

    inputs: Any  # the batch that it was made for
    weights: list[Weight]
    rounding: float
    dropout_rates: list[float]

    @abc.abstractmethod
    def run(self, inputs: Any) -> Result:
        """Run one pass in inference mode, so with dropout off."""

    @abc.abstractmethod
    def step(self, inputs: Any) -> Callable[[], Pass]:
        """Return a function that runs the same pass and nothing else, for timing."""

    def suspects(self) -> dict[str, Callable[[], object]]:
        """Return edits that mend common mistakes, by name. Calling one makes that edit."""
        return {}

    @contextlib.contextmanager
    def keeping_states(self) -> Iterator[None]:
        saved = [(weight, weight.read()) for weight in self.weights if not weight.is_trainable]
        try:
            yield
        finally:
            for weight, value in saved:
                weight.write(value)

    def nudge(self) -> None:
        """Move each weight by as much as rounding might, to see how far that moves the results."""
        random = np.random.default_rng(0)
        for weight in self.weights:
            if weight.is_float:
                value = weight.read()
                signs = random.integers(0, 2, value.shape, dtype="int8") * 2 - 1
                weight.write(np.asarray(value + value * self.rounding * signs, value.dtype))


def rounding_of(dtypes: Iterable[str], is_on_gpu: bool) -> float:
    coarsest = max((_ROUNDING[x] for x in dtypes if x in _ROUNDING), default=_ROUNDING["float32"])
    return _ROUNDING["float16"] if is_on_gpu and coarsest == _ROUNDING["float32"] else coarsest
