"""Runs a forward and backward pass through a Keras model on JAX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
from jax import numpy as jnp

from rnn_profiler_magic.common import nests
from rnn_profiler_magic.seam.passes import Pass, Passes


class JaxPasses(Passes):
    def of(
        self, model: Any, *, with_gradients: bool, is_eager: bool, uses_xla: bool
    ) -> Callable[[Any], Pass]:
        def forward(trainable: Any, others: Any, inputs: Any) -> Any:
            outputs, _, losses = model.stateless_call(
                trainable, others, inputs, training=False, return_losses=True
            )
            penalty = sum((jnp.sum(each).astype("float32") for each in losses), jnp.zeros(()))
            floats = (x for x in nests.leaves(outputs) if jnp.issubdtype(x.dtype, jnp.floating))
            return penalty + sum(map(_weighted_mean, floats)), (outputs, penalty)

        def both_ways(*arguments: Any) -> Pass:
            if not with_gradients:
                outputs, penalty = forward(*arguments)[1]
                return Pass(outputs, penalty, [])
            gradients, (outputs, penalty) = jax.grad(forward, has_aux=True)(*arguments)
            return Pass(outputs, penalty, gradients)

        function = both_ways if is_eager else jax.jit(both_ways)
        groups = (model.trainable_variables, model.non_trainable_variables)
        return lambda inputs: function(*([x.value for x in group] for group in groups), inputs)


def _weighted_mean(output: Any) -> Any:
    flat = output.astype("float32").ravel()
    return jnp.mean(flat * jnp.cos(jnp.arange(flat.size, dtype="float32")))
