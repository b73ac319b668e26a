"""Reads and builds the parts of a model's optimizers that Keras's weights file leaves out."""

from __future__ import annotations

import contextlib
from typing import Any

from rnn_profiler_magic.common import nests
from rnn_profiler_magic.frameworks.keras.fix.optimizer_state import all_of, is_built


def _main(model: Any) -> Any:
    optimizer = getattr(model, "optimizer", None)
    return getattr(optimizer, "inner_optimizer", optimizer)


def name(model: Any) -> str:
    return type(_main(model)).__name__


def steps_taken(model: Any) -> int:
    return int(nests.value_of(getattr(_main(model), "iterations", 0)))


def rate(model: Any) -> float | None:
    """Return the learning rate, or None for a schedule, whose rate follows from the step count."""
    own = getattr(_main(model), "_learning_rate", None)
    return float(nests.value_of(own)) if hasattr(own, "assign") else None


def set_rate(model: Any, value: float) -> None:
    _main(model).learning_rate = value


def built(model: Any) -> dict[str, list[int]]:
    """Return, for each built optimizer, the positions of its variables in `model.weights`."""
    positions = {id(weight): n for n, weight in enumerate(model.weights)}
    return {
        attribute: [positions[id(each)] for each in variables if id(each) in positions]
        for attribute, optimizer in all_of(model).items()
        if is_built(optimizer)
        for variables in [
            getattr(optimizer, "_trainable_variables", None) or model.trainable_weights
        ]
    }


def build(model: Any, wanted: dict[str, list[int]] | None) -> None:
    """Build the optimizers, because Keras loads nothing into one that is not built.

    `wanted` is what `built` returned. If it is None, only the compiled optimizer is built.
    """
    strategy = getattr(model, "distribute_strategy", None)
    for attribute, optimizer in all_of(model).items():
        variables = model.trainable_variables if optimizer is model.optimizer else []
        if wanted is not None:
            variables = [model.weights[n] for n in wanted.get(attribute, ())]
        if variables and not is_built(optimizer):
            with strategy.scope() if strategy else contextlib.nullcontext():
                optimizer.build(variables)


def variables(model: Any) -> list[Any]:
    found = (each.variables for each in all_of(model).values())
    return [variable for own in found for variable in (own() if callable(own) else own)]
