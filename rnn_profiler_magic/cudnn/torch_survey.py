"""Surveys a copy of a torch model, for `check`."""

from __future__ import annotations

from typing import Any

from rnn_profiler_magic.backends.plain_torch import dry_run, modules, sightings
from rnn_profiler_magic.common import faults
from rnn_profiler_magic.record.layers import Survey
from rnn_profiler_magic.transfer import sandbox


def survey(model: Any, data: Any, bad_data: type[ValueError]) -> Survey:
    name = modules.name_of(model) or "model"
    with sandbox.leaving_no_trace():
        batch = None if data is None else dry_run.batch_of(data)
        if batch is None:
            return sightings.survey([*sightings.of_model(model, name).values()])
        if dry_run.is_empty(batch):
            raise bad_data("the data is empty")
        copy, problem = sandbox.sealed_copy(model, lambda obj: False), None
        seen = sightings.of_model(copy, name)
        try:
            dry_run.run(copy, batch, seen)
        except Exception as error:
            problem = faults.handle(error, is_expected=True)
            if not isinstance(error, NotImplementedError) and "could not cross" not in problem:
                raise bad_data(f"the data does not fit the model: {problem}") from None
    return sightings.survey([*seen.values()], problem=problem)
