"""Verdicts without training and without a GPU."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from rnn_profiler_magic import backends
from rnn_profiler_magic.api.run import Displayable
from rnn_profiler_magic.backends import feeds
from rnn_profiler_magic.backends.feeds import Feed
from rnn_profiler_magic.common import own_work
from rnn_profiler_magic.cudnn import surveying, verdicts
from rnn_profiler_magic.cudnn.surveying import Data, look_at, names_of
from rnn_profiler_magic.cudnn.verdicts import Verdict
from rnn_profiler_magic.record.layers import Survey
from rnn_profiler_magic.report import document, layer_tables


class Verdicts(Displayable, list[Verdict]):
    """A list that displays as a table."""

    problem: str | None = None
    _survey: Survey | None = None
    _is_built = False

    def _blocks(self) -> Sequence[document.Block]:
        if self.problem and not self:
            return [document.Paragraph(f"No recurrent layer was found, but {self.problem}.")]
        offers = layer_tables.offers(self._survey) if self._survey and self._is_built else ()
        return [*layer_tables.blocks(self), *offers, *layer_tables.hints(self, self._survey)]


def check(model: Any, data: Any = None) -> Verdicts:
    """Say which kernel each recurrent layer gets on an NVIDIA GPU. The model is not changed.

    `data` is what you would pass to fit: `x`, `(x, y)`, a dataset or a PyDataset. It is needed to
    judge masks, and to look inside a model that is not built yet. For a `torch.nn.Module` it is a
    batch, a Dataset or a DataLoader, and shows how the model calls its modules.
    """
    return verdicts_for(model, data, ValueError)


def verdicts_for(model: Any, data: Any, bad_data: type[ValueError]) -> Verdicts:
    """Raises `bad_data` for data that it cannot use, so that it can be told from a fault."""
    found = _verdicts(surveyed(model, data, bad_data)[0])
    found._is_built = is_built(model)
    return found


def is_built(model: Any) -> bool:
    return bool(getattr(model, "built", False) and model.weights)


def _verdicts(found: Survey) -> Verdicts:
    result = Verdicts(verdicts.of_survey(found))
    result.problem, result._survey = found.problem, found
    return result


@own_work.unwatched()
def surveyed(
    model: Any, data: Any, bad_data: type[ValueError] = ValueError, measures_padding: bool = True
) -> tuple[Survey, list[tuple[Feed, Any]]]:
    """Also what the data looked like."""
    if backends.is_plain_torch(model):
        from rnn_profiler_magic.cudnn import torch_survey

        return torch_survey.survey(model, data, bad_data), []
    flavour = backends.flavour_of(model, "a Keras model or a torch module")
    survey = surveying.survey if measures_padding else surveying.probed
    if data is None:
        return dataclasses.replace(survey(flavour, model, []), names=names_of(model)), []
    x = _inputs(model, data)
    has_targets = x is not data and len(data) > 1
    given = Data("data", x, data[1] if has_targets else None)
    feed, source = look_at(flavour, given)
    if feed.row_count == 0:
        raise bad_data("the data is empty")
    found = survey(flavour, model, [(feed, source)])
    if found.problem and not found.is_ragged and not surveying.probed(flavour, model, []).problem:
        raise bad_data(f"the data does not fit the model: {found.problem}")
    return dataclasses.replace(found, names=names_of(model, x, given.y)), [(feed, source)]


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
    seen, _ = surveyed(model, data)
    found = _verdicts(seen)
    if found.problem and not found:
        raise AssertionError(str(found))
    if others := [verdict for verdict in found if verdict.kernel != "cudnn"]:
        head = f"{len(others)} of {len(found)} recurrent layers would not run on cuDNN:"
        raise AssertionError("\n".join([head, *map(str, others)]))
    unread = [
        layer.path
        for layer in seen.layers
        if not layer.mask_scans and (layer.masked or (layer.masked is None and seen.problem))
    ]
    if data is not None and unread and seen.flavour != "torch":
        cause = seen.problem or "this kind of data cannot be read without using it up"
        raise ValueError(
            f"the masks that reach {unread[0]} could not be checked: {cause.rstrip('.')}. "
            "Pass the inputs as arrays, or no data to judge the layers alone"
        )
