"""Remembers what earlier cells found, so that an unchanged model is not examined twice."""

from __future__ import annotations

import dataclasses

from rnn_profiler_magic.capture.plan import KnownModel
from rnn_profiler_magic.record.summary import Summary

_MOST = 16
_known: dict[str, KnownModel] = {}


def current() -> dict[str, KnownModel]:
    return dict(_known)


def learn(summary: Summary) -> None:
    for training in summary.fits:
        if training.survey is None or training.survey.digest is None:
            continue
        # If only a trace can show the wait for input, each cell needs its own trace.
        is_enough = training.fit.data_kind == "arrays" or training.input_s is not None
        profile = training.op_profile if is_enough and not training.why_no_costs else None
        profile = profile and dataclasses.replace(profile, input_s=None, is_from_earlier_cell=True)
        _known.pop(training.survey.digest, None)
        _known[training.survey.digest] = KnownModel(training.survey, training.fit, profile)
    for digest in list(_known)[:-_MOST]:
        del _known[digest]
