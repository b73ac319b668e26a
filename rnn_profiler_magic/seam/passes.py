"""One pass of a batch through a model, forward and backward, for comparing two models.

The gradients are those of a made-up loss: the mean of the outputs, each weighted by the cosine of
its position, plus the model's own penalties. A plain mean would hide mistakes behind a softmax.
"""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, NamedTuple


class Pass(NamedTuple):
    outputs: Any  # They are nested as the model returns them.
    penalty: Any  # It is the sum of what regularizers and `add_loss` add to the loss.
    gradients: list[Any]  # There is one for each trainable weight, or None if it has no effect.


class Passes(abc.ABC):
    has_quick_eager_mode = False  # If so, a few short passes are quicker without compiling.

    @abc.abstractmethod
    def of(
        self, model: Any, *, with_gradients: bool, is_eager: bool, uses_xla: bool
    ) -> Callable[[Any], Pass]:
        """Return a function that runs the model in inference mode. Give it only a copy."""

    def restart_random_ops(self) -> None:  # noqa: B027
        """Make ops that keep their own random state draw the same numbers as the last time."""
