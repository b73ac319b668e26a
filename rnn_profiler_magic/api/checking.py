"""Says which kernel each recurrent layer gets, without training and without a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rnn_profiler_magic.api.run import Displayable
from rnn_profiler_magic.common import document, own_work
from rnn_profiler_magic.cudnn import verdicts
from rnn_profiler_magic.cudnn.verdicts import Verdict
from rnn_profiler_magic.record.layers import Survey
from rnn_profiler_magic.report import layer_tables
from rnn_profiler_magic.seam import models


class Verdicts(Displayable, list[Verdict]):
    """A list of verdicts that displays as a table."""

    problem: str | None = None
    _survey: Survey | None = None
    _can_fix = False

    def _blocks(self) -> Sequence[document.Block]:
        if self.problem and not self:
            return [document.Paragraph(f"No recurrent layer was found, but {self.problem}.")]
        offers = layer_tables.offers(self._survey) if self._survey and self._can_fix else ()
        return [*layer_tables.blocks(self), *offers, *layer_tables.hints(self, self._survey)]


def check(model: Any, data: Any = None) -> Verdicts:
    """Say which kernel each recurrent layer gets on an NVIDIA GPU. The model is not changed.

    `data` is what you would pass to fit: `x`, `(x, y)`, a dataset or a PyDataset. It is needed to
    judge masks, and to look inside a model that is not built yet. For a `torch.nn.Module` it is a
    batch, a Dataset or a DataLoader, and shows how the model calls its modules.
    """
    return verdicts_for(model, data, ValueError)


def verdicts_for(model: Any, data: Any, bad_data: type[ValueError]) -> Verdicts:
    """Do what `check` does, but raise `bad_data` for data that cannot be used.

    The command line needs to tell bad data from a fault of ours.
    """
    found = _verdicts(_surveyed(model, data, bad_data))
    found._can_fix = models.of(model).can_fix(model)
    return found


def _verdicts(found: Survey) -> Verdicts:
    result = Verdicts(verdicts.of_survey(found))
    result.problem, result._survey = found.problem, found
    return result


@own_work.unwatched()
def _surveyed(model: Any, data: Any, bad_data: type[ValueError] = ValueError) -> Survey:
    return models.of(model).survey(model, data, bad_data)


def assert_cudnn(model: Any, data: Any = None) -> None:
    """Raise AssertionError unless every recurrent layer gets cuDNN on an NVIDIA GPU."""
    __tracebackhide__ = True  # pytest then points at the user's test
    seen = _surveyed(model, data)
    found = _verdicts(seen)
    if found.problem and not found:
        raise AssertionError(str(found))
    if others := [verdict for verdict in found if verdict.kernel != "cudnn"]:
        head = f"{len(others)} of {len(found)} recurrent layers would not run on cuDNN:"
        raise AssertionError("\n".join([head, *map(str, others)]))
    if data is not None and (unread := models.of(model).unread_masks(seen)):
        cause = seen.problem or "this kind of data cannot be read without using it up"
        raise ValueError(
            f"the masks that reach {unread[0]} could not be checked: {cause.rstrip('.')}. "
            "Pass the inputs as arrays, or no data to judge the layers alone"
        )
