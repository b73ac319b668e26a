"""Captures a Keras fit, replays it for --compare, and writes the code that makes each variant.

Saved runs use this part too, so it must not import Keras.
"""

from __future__ import annotations

from collections.abc import Callable

from rnn_profiler_magic.comparing.variants import Variant
from rnn_profiler_magic.findings.wording import Offer
from rnn_profiler_magic.frameworks.keras import pasting
from rnn_profiler_magic.frameworks.keras.fix import planning, source_lines
from rnn_profiler_magic.guard.messages import Replayed, RunReplay
from rnn_profiler_magic.record.training import Training


def run(order: RunReplay, send: Callable[[Replayed], object]) -> None:
    """Replay the captured fit in this process, and send back what was measured."""
    from rnn_profiler_magic.frameworks.keras.replay import run_replay  # Only a child needs it.

    run_replay.run(order, send)


def import_environment(flavour: str) -> dict[str, str]:
    """Return the variables that make a new process import this flavour of Keras."""
    if flavour.startswith("keras3-"):
        return {"KERAS_BACKEND": flavour.removeprefix("keras3-")}
    return {}


def cudnn_edit(training: Training) -> Offer | None:
    """Return the edit that the variant `cudnn` makes, or None if no layer can be edited."""
    return planning.offer(training.survey) if training.survey else None


def source(variant: Variant, training: Training) -> str:
    """Return the code that makes a variant, with a line for each of its parts."""
    model, window = training.names.model, variant.get("window", 1)
    kept = ((training.fit.input_shape or (0,))[0] or 0) // window * window
    cuts = [
        f"{x} = {x}[:, :{kept}].reshape(-1, {window}, *{x}.shape[2:])"
        for x in dict.fromkeys(pasting.arrays(training))
    ]
    offer = cudnn_edit(training)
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
        "window": "\n".join(cuts) + "  # and give Input this length",
        "batch": f"# in your call of fit, pass batch_size={variant.get('batch')}"
        if training.fit.data_kind == "arrays"
        else f"# make batches of {variant.get('batch')}",
    }
    return "\n".join(line for name, line in lines.items() if name in variant)
