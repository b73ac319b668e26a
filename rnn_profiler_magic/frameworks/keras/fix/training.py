"""Trains a copy of a Keras model for a few steps, with its own loss and optimizer."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rnn_profiler_magic.common import nests
from rnn_profiler_magic.frameworks.keras import feeds, model_tree
from rnn_profiler_magic.frameworks.keras.fix import optimizer_state
from rnn_profiler_magic.frameworks.keras.subject import KerasSubject
from rnn_profiler_magic.verify import differences
from rnn_profiler_magic.verify.subject import Weight

STEPS = 3


class Trained(NamedTuple):
    optimizer_state: list[Any]  # as it was before the first step
    loss: Any  # the mean of the steps
    sizes: dict[Weight, float]  # the largest value of each weight, before the first step
    changes: dict[Weight, Any]


def trained(subject: KerasSubject, targets: Any) -> Trained:
    """Train the subject, which cannot be used again afterwards.

    A model that was never compiled gets plain SGD and the squared error.
    """
    model, keras, editor = subject.model, subject.flavour.keras, subject.flavour.editor
    starts = {x: x.read() for x in subject.weights if x.is_float}
    state = [x for each in optimizer_state.held_by(model) for x in _values_of(each)]
    for _, layer in model_tree.recurrent(model):
        for _, part in model_tree.walk(layer):  # The kernels draw their dropout in different ways.
            vars(part).update({x: 0.0 for x in ("dropout", "recurrent_dropout") if x in vars(part)})
    with subject.running():
        if not (getattr(model, "compiled", False) or getattr(model, "_is_compiled", False)):
            keras.Model.compile(model, keras.optimizers.SGD(0.1), "mse")
        if subject.flavour.name != "keras3-jax":
            editor.turn_xla_off(model)
        editor.set_steps_per_execution(model, 1)
        model.run_eagerly = subject.is_eager
        batches = nests.map_nest(_repeated, (subject.inputs, targets))
        # Otherwise a tracker's autolog would record these steps.
        fit = inspect.unwrap(keras.Model.fit)
        history = fit(model, *batches, nests.rows_in(subject.inputs), verbose=0, shuffle=False)
    loss = np.asarray(history.history.get("loss", [0.0])[0], "float64").mean()
    changes = {weight: weight.read() - start for weight, start in starts.items()}
    sizes = {weight: differences.size(start) for weight, start in starts.items()}
    return Trained(state, loss, sizes, changes)


def _repeated(array: Any) -> Any:
    return feeds.for_keras(np.concatenate([array] * STEPS))


def _values_of(optimizer: Any) -> list[Any]:
    variables = optimizer.variables  # This is a method in Keras 2's legacy optimizers.
    return [
        np.array(nests.value_of(x)) for x in (variables() if callable(variables) else variables)
    ]


def possible_targets(given: Any, outputs: Any) -> Iterator[Any]:
    """Yield targets to try: the user's own, made-up values, made-up classes, and then None."""
    if given is not None:
        yield given
    if outputs is not None:
        random = np.random.default_rng(0)
        yield nests.map_nest(lambda x: random.uniform(size=x.shape).astype("float32"), outputs)
        if all(x.ndim > 1 for x in nests.leaves(outputs)):
            yield nests.map_nest(lambda x: random.integers(x.shape[-1], size=x.shape[:-1]), outputs)
    yield None
