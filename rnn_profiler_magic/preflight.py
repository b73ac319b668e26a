"""Verdicts without training and without a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from . import frameworks
from .analysis import verdicts
from .analysis.verdicts import Verdict
from .frameworks import feeds
from .run import Displayable
from .views import document, layers
from .worker.survey import Data, look_at, survey


class Verdicts(Displayable, list[Verdict]):
    """A list that displays as a table."""

    problem: str | None = None

    def _blocks(self) -> Sequence[document.Block]:
        if self.problem and not self:
            return [document.Paragraph(f"No recurrent layer was found, but {self.problem}.")]
        return list(layers.blocks(self))


def check(model: Any, data: Any = None) -> Verdicts:
    """Say which kernel each recurrent layer gets on an NVIDIA GPU. The model is not changed.

    `data` is what you would pass to fit: `x`, `(x, y)`, a dataset or a PyDataset. It is needed to
    judge masks, and to look inside a model that is not built yet.
    """
    flavour = frameworks.flavour_of(model)
    found = survey(
        flavour,
        model,
        [] if data is None else [look_at(flavour, Data("data", _inputs(model, data)))],
    )
    result = Verdicts(verdicts.of_survey(found))
    result.problem = found.problem
    return result


def _inputs(model: Any, data: Any) -> Any:
    if feeds.kind_of(data) == "unknown" and not isinstance(data, tuple):
        raise TypeError(f"data must be arrays, a dataset or a PyDataset, not {type(data).__name__}")
    count = len(getattr(model, "_inputs", None) or vars(model).get("inputs") or ())
    if (
        isinstance(data, tuple)
        and count == len(data)
        and not isinstance(data[0], tuple | list | dict)
    ):
        return data
    return feeds.inputs_of(data)


def assert_cudnn(model: Any, data: Any = None) -> None:
    """Raise AssertionError unless every recurrent layer gets cuDNN on an NVIDIA GPU."""
    __tracebackhide__ = True  # pytest then points at the user's test
    found = check(model, data)
    if found.problem and not found:
        raise AssertionError(str(found))
    if others := [verdict for verdict in found if verdict.kernel != "cudnn"]:
        head = f"{len(others)} of {len(found)} recurrent layers would not run on cuDNN:"
        raise AssertionError("\n".join([head, *map(str, others)]))
