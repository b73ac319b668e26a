"""The variants of --compare: what they are, and when they apply."""

from __future__ import annotations

import difflib
import re

from rnn_profiler_magic.findings import pasting
from rnn_profiler_magic.findings.finding import Finding
from rnn_profiler_magic.findings.model_rules import can_cut_into_windows
from rnn_profiler_magic.findings.speedups import BASELINE
from rnn_profiler_magic.frameworks.keras.fix import planning, source_lines
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.record.training import Training

AUTO = 0  # batch=auto
_FLAGS = ("cudnn", "generic", "cpu", "gpu", "xla", "mixed_float16")
_NUMBERED = ("batch", "steps_per_execution", "window")
_OPPOSITES = (("cudnn", "generic"), ("cpu", "gpu"), ("cudnn", "cpu"), ("cudnn", "xla"))

Variant = dict[str, int]  # such as {"xla": 1, "batch": 256}


def parse(text: str) -> Variant:
    """`cudnn+batch=256` has two parts. Raises ValueError with a message for the user."""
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
    """`findings` are those of this training alone."""
    names = [x.variant for x in sorted(findings, key=lambda x: -x.rank) if x.variant]
    if training.fit.gpus and {"tiny-model", "long-sequence"} & {each.id for each in findings}:
        names.append("cpu")
    return list(dict.fromkeys(names))


def why_not(variant: Variant, training: Training, summary: Summary) -> str | None:
    """Why a variant does not apply to this fit."""
    fit = training.fit
    on_gpu = bool(fit.gpus) or ("gpu" in variant and _only_hidden(summary))
    if not on_gpu and variant.keys() & {"gpu", "cudnn", "generic"}:
        return f"it needs a GPU, and {summary.found.problem or fit.why_no_gpu}"
    if "cudnn" in variant and not (training.survey and planning.offer(training.survey)):
        return "no layer falls back for a reason that `fix` can edit"
    if training.is_stateful and variant.keys() & {"batch", "window"}:
        return "the model is stateful, so its rows and their order are fixed"
    if "window" in variant:
        if not can_cut_into_windows(training):
            return "windows need a target for each timestep, and one length from input to output"
        if variant["window"] >= ((fit.input_shape or (0,))[0] or 0):
            return f"the sequences have only {(fit.input_shape or (0,))[0]} timesteps"
    elif fit.samples and variant.get("batch", 0) > fit.samples:
        return f"the data has only {fit.samples:,} samples"
    return None


def _only_hidden(summary: Summary) -> bool:
    return bool(summary.gpus) and summary.started is not None and summary.started.device == "cpu"


def changes_maths(variant: Variant, training: Training) -> bool:
    if variant.keys() & {"batch", "window", "mixed_float16"}:
        return True
    offer = planning.offer(training.survey) if "cudnn" in variant and training.survey else None
    return offer is not None and offer.changes_maths


def source(variant: Variant, training: Training) -> str:
    """The code that makes a variant, a line for each of its parts."""
    model, window = training.names.model, variant.get("window", 1)
    kept = ((training.fit.input_shape or (0,))[0] or 0) // window * window
    cuts = [
        f"{x} = {x}[:, :{kept}].reshape(-1, {window}, *{x}.shape[2:])"
        for x in dict.fromkeys(pasting.arrays(training))
    ]
    offer = planning.offer(training.survey) if training.survey else None
    generic = source_lines.of_portable(model, target=model)
    xla = pasting.setting(model, "jit_compile", True)
    lines = {
        "cpu": "%%rnnprofile --device cpu",
        "gpu": "%%rnnprofile --device gpu",
        "cudnn": offer.line if offer else "",
        "generic": generic,
        "xla": f"{generic}\n{xla}" if training.fit.gpus or "gpu" in variant else xla,
        "mixed_float16": f"{pasting.mixed_precision(training)}  # then build the model again",
        "steps_per_execution": pasting.setting(
            model, "steps_per_execution", variant.get("steps_per_execution")
        ),
        "window": "\n".join(cuts) + "  # and this length in Input",
        "batch": f"# in your call of fit, pass batch_size={variant.get('batch')}"
        if training.fit.data_kind == "arrays"
        else f"# make batches of {variant.get('batch')}",
    }
    return "\n".join(line for name, line in lines.items() if name in variant)
