"""Parses the variants of --compare, and decides which of them apply to a fit."""

from __future__ import annotations

import difflib
import re
from typing import Any

from rnn_profiler_magic.findings.finding import Finding
from rnn_profiler_magic.findings.model_rules import can_cut_into_windows
from rnn_profiler_magic.findings.speedups import BASELINE
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.record.training import Training
from rnn_profiler_magic.seam import frameworks

AUTO = 0  # This value stands for batch=auto.
_FLAGS = ("cudnn", "generic", "cpu", "gpu", "xla", "mixed_float16")
_NUMBERED = ("batch", "steps_per_execution", "window")
_OPPOSITES = (("cudnn", "generic"), ("cpu", "gpu"), ("cudnn", "cpu"), ("cudnn", "xla"))

Variant = dict[str, int]  # such as {"xla": 1, "batch": 256}


def parse(text: str) -> Variant:
    """Parse a name such as `cudnn+batch=256`, or raise ValueError with a message for the user."""
    variant: Variant = {}
    for part in re.split(r"[+,]", text):
        name, equals, value = part.partition("=")
        if name in _FLAGS and not equals:
            variant[name] = 1
        elif name in _NUMBERED and value.isascii() and value.isdigit() and int(value) > 0:
            variant[name] = int(value)
        elif part == "batch=auto":
            variant[name] = AUTO
        elif name in _NUMBERED:
            raise ValueError(f"{name} needs a whole number above 0, as in {name}=64")
        else:
            close = difflib.get_close_matches(name, _FLAGS + _NUMBERED, 1)
            choices = ", ".join((*_FLAGS, *(f"{each}=N" for each in _NUMBERED), "batch=auto"))
            hint = f" Did you mean {close[0]}?" if close else ""
            raise ValueError(f"{part!r} is not a variant.{hint} Choose from {choices}, joined by +")
    for first, second in _OPPOSITES:
        if first in variant and second in variant:
            raise ValueError(f"{first} and {second} exclude each other")
    return variant


def name_of(variant: Variant) -> str:
    parts = (k if k in _FLAGS else f"{k}={v or 'auto'}" for k, v in variant.items())
    return "+".join(parts) or BASELINE


def suggested(findings: list[Finding], training: Training) -> list[str]:
    """Return the variants that this training's own findings suggest, the most important first."""
    names = [x.variant for x in sorted(findings, key=lambda x: -x.rank) if x.variant]
    if training.fit.gpus and {"tiny-model", "long-sequence"} & {each.id for each in findings}:
        names.append("cpu")
    return list(dict.fromkeys(names))


def why_not(variant: Variant, training: Training, summary: Summary) -> str | None:
    """Return the reason why a variant does not apply to this fit, or None if it does."""
    fit = training.fit
    on_gpu = bool(fit.gpus) or ("gpu" in variant and _only_hidden(summary))
    if not on_gpu and variant.keys() & {"gpu", "cudnn", "generic"}:
        return f"it needs a GPU, and {summary.found.problem or fit.why_no_gpu}"
    if "cudnn" in variant and not _cudnn_edit(training):
        return "no layer falls back for a reason that `fix` can edit"
    if training.is_stateful and variant.keys() & {"batch", "window"}:
        return "the model is stateful, so its batch size and the order of its samples are fixed"
    if "window" in variant:
        if not can_cut_into_windows(training):
            return "windows need a target for each timestep, and outputs as long as the inputs"
        if variant["window"] >= ((fit.input_shape or (0,))[0] or 0):
            return f"the sequences have only {(fit.input_shape or (0,))[0]} timesteps"
    elif fit.samples and variant.get("batch", 0) > fit.samples:
        return f"the data has only {fit.samples:,} samples"
    return None


def _only_hidden(summary: Summary) -> bool:
    """Return True if the machine has a GPU that `--device cpu` has hidden from this run."""
    return bool(summary.gpus) and summary.started is not None and summary.started.device == "cpu"


def changes_maths(variant: Variant, training: Training) -> bool:
    if variant.keys() & {"batch", "window", "mixed_float16"}:
        return True
    edit = _cudnn_edit(training) if "cudnn" in variant else None
    return edit is not None and edit.changes_maths


def source(variant: Variant, training: Training) -> str:
    """Return the code that makes a variant, or "" if this release does not know the framework."""
    replay = _replay_part(training)
    return replay.source(variant, training) if replay else ""


def _cudnn_edit(training: Training) -> Any:
    replay = _replay_part(training)
    return replay.cudnn_edit(training) if replay else None


def _replay_part(training: Training) -> Any:
    """Return the `replay` part of the framework that ran this fit, or None if it has none.

    Only a survey names the framework. Without one, use the first framework that can replay.
    """
    if training.survey is None:
        return next(filter(None, (x.part("replay") for x in frameworks.FRAMEWORKS)), None)
    framework = frameworks.of_flavour(training.survey.flavour)
    return framework.part("replay") if framework else None
