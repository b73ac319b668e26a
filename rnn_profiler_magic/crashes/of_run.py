"""Diagnoses a run that the guard has watched."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable

from rnn_profiler_magic.common.job_terms import CELL, JobTerms
from rnn_profiler_magic.crashes import kernels_share
from rnn_profiler_magic.crashes.causes import CAUSES, MISTAKES, NO_CAUSE
from rnn_profiler_magic.crashes.diagnosis import Diagnosis, explain
from rnn_profiler_magic.crashes.situation import Fact
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.summary import Summary

# A framework raises these when its native code fails, and leaves the reason in the log.
_NATIVE_ERROR = re.compile(
    r"[\w.]*(?:Internal|Unknown|FailedPrecondition|Unimplemented|XlaRuntime|JaxRuntime)Error"
)


def diagnosis(
    ended: e.Ended | None,
    terms: JobTerms = CELL,
    has_gpu: bool | None = None,
    known: Iterable[Fact] = (),
) -> Diagnosis | None:
    """Diagnose a crash, or a Python exception with a known cause. Return None for other endings.

    `has_gpu` says whether the machine has a GPU. If it is None, the log decides.
    """
    if ended is None or ended.status == "ok":
        return None
    text = f"{ended.log}\n{ended.error or ''}"
    if ended.status == "error":
        error = ended.error or ""
        own = explain(error, None, terms, has_failed=True).cause
        if own in NO_CAUSE and not _NATIVE_ERROR.match(error):
            return None  # Training survived whatever the log holds.
        cause = own if own in MISTAKES else None
        found = explain(text, None, terms, cause, has_gpu, has_failed=True, known=known)
        return None if found.cause in NO_CAUSE else found
    # A run saved by a later release may name a cause that this one does not know.
    cause = ended.seen_cause if ended.seen_cause in CAUSES else None
    if cause is None and ended.status != "crashed":
        return None
    return explain(text, ended.returncode, terms, cause, has_gpu, has_failed=True, known=known)


def without_needless_log(ended: e.Ended) -> e.Ended:
    """Return the event without its log, unless a diagnosis needs it.

    A log may quote anything, including what the user would not want to share.
    """
    if not ended.log or any(diagnosis(ended, has_gpu=each) for each in (True, False)):
        return ended
    return dataclasses.replace(ended, log="")


def of_summary(summary: Summary, ended: e.Ended | None) -> Diagnosis | None:
    """Diagnose an ending, with the help of what the run's record says about the machine."""
    has_gpu = bool(summary.gpus) or any(each.fit.gpus for each in summary.trainings)
    known = [Fact.GROWTH_ON] if summary.started and summary.started.has_memory_growth else []
    found = diagnosis(ended, summary.terms, has_gpu, known)
    held = kernels_share.suspect(summary, found)
    return kernels_share.put_first(found, held) if found and held else found


def matching_layers(summary: Summary, found: Diagnosis) -> list[str]:
    """Return the paths of the layers whose sizes are those of the failing cuDNN call."""
    config = found.cudnn_config
    surveyed = summary.record.last(e.Surveyed)
    if config is None or surveyed is None:
        return []
    return [
        layer.path
        for layer in surveyed.survey.layers
        if layer.units == config.units
        and layer.input_size in (None, config.input_size)
        and config.cell in (layer.cell_name or "")
        and layer.reaches_cudnn is not False
    ]
