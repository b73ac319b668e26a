"""Advice about the way in which the model is called."""

from __future__ import annotations

from rnn_profiler_magic.common import words
from rnn_profiler_magic.findings import pasting
from rnn_profiler_magic.findings.finding import Finding
from rnn_profiler_magic.record.layers import ON_TENSORFLOW
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.record.training import Training

MANY_CALLS = 10
MANY_FITS, FEW_SAMPLES = 5, 4
OVERHEAD_SHARE = 0.5
WORTHWHILE_SHARE = 0.1  # of the cell's time, so that a few predictions after a fit draw no advice


def eager(summary: Summary, training: Training) -> Finding | None:
    survey, way, names = training.survey, training.fit.way, training.names
    # torch is built to run eagerly.
    if survey is None or not survey.run_eagerly or survey.flavour == "keras3-torch":
        return None
    if training.steps < MANY_CALLS and (way != "fit" or not training.steps):
        return None
    if training.spent_s < WORTHWHILE_SHARE * summary.own_s:
        return None
    compiler = "tf.function" if survey.flavour in ON_TENSORFLOW else "jax.jit"
    edits = {
        "eager step": (
            f"put the step, with its tape and its update, in a function under `@{compiler}`"
        ),
        "direct call": f"call `{names.model}.predict_on_batch(…)`, which is compiled"
        + (f", or {_compiled(training)}" if survey.flavour in ON_TENSORFLOW else ""),
    }
    usual = (
        "remove `run_eagerly=True` from `compile`, and any `tf.config.run_functions_eagerly(True)`"
    )
    took = training.median_step_s
    return Finding(
        "eager",
        "The model runs eagerly, one op at a time",
        f"Python starts each op of each of the {words.count(training.steps, 'step')}"
        + (f", which take {words.seconds(took)} each" if took else "")
        + ". A layer that is not on cuDNN has several for every timestep.",
        edits.get(way, usual),
        changes_maths=False,
        rank=8,
    )


def _compiled(training: Training) -> str:
    return f"`{pasting.IMPORT_TENSORFLOW}; compiled = tf.function({training.names.model})`"


def predict_loop(summary: Summary, training: Training) -> Finding | None:
    way, call_s, batch_s = training.fit.way, training.latency_s, training.median_step_s
    if (
        way not in ("predict", "evaluate")
        or training.calls < MANY_CALLS
        or not (call_s and batch_s)
    ):
        return None
    if training.spent_s < WORTHWHILE_SHARE * summary.own_s:
        return None
    work_s = batch_s * training.steps / training.calls
    if training.steps > 2 * training.calls or work_s > (1 - OVERHEAD_SHARE) * call_s:
        return None
    model, quick = training.names.model, "predict" if way == "predict" else "test"
    edit = (
        f"pass all the rows to one `{model}.{way}`; if each depends on the last, call "
        f"`{model}.{quick}_on_batch`"
    )
    if way == "predict" and training.survey and training.survey.flavour in ON_TENSORFLOW:
        edit += f", or {_compiled(training)}"
    return Finding(
        "predict-loop",
        f"`{way}` is called in a loop",
        f"Each of its {training.calls:,} calls takes {words.seconds(call_s)}, of which the model "
        f"takes {words.seconds(work_s)}. The rest is the fixed cost of setting up a call.",
        edit,
        changes_maths=False,
        rank=3 + sum(training.calls_s) / summary.own_s * 20,
    )


def tiny_fits(summary: Summary, training: Training) -> list[Training]:
    """The model's fits on a few rows each. Those of other lengths count as other trainings."""
    fit = training.fit
    own = [
        x
        for x in summary.fits
        if (x.fit.model, x.fit.model_number) == (fit.model, fit.model_number)
    ]
    tiny = [x for x in own if x.fit.samples and x.fit.samples <= FEW_SAMPLES]
    return (
        tiny if any(x is training for x in tiny) and sum(x.fits for x in tiny) >= MANY_FITS else []
    )


def fit_per_sample(summary: Summary, training: Training) -> Finding | None:
    tiny, names = tiny_fits(summary, training), training.names
    if not tiny:
        return None
    edit = (
        f"pad and mask the sequences, and call fit once: `{pasting.from_keras(training, 'utils')}; "
        'padded = utils.pad_sequences(YOUR_SEQUENCES, dtype="float32", padding="post"); '
        f"{names.model}.fit(padded, YOUR_TARGETS)`, with "
        "`keras.layers.Masking()` as the first layer (for tokens, `Embedding(…, mask_zero=True)`)"
    )
    if training.is_stateful:
        edit = f"call `{names.model}.train_on_batch`, which has none of fit's setting up"
    return Finding(
        "fit-per-sample",
        "fit is called for each sample",
        f"It was called {sum(x.fits for x in tiny):,} times, on "
        f"{words.count(training.fit.samples or 1, 'sample')} each. No `batch_size` can help that.",
        edit,
        changes_maths=not training.is_stateful,
        rank=40,
    )


RULES = (eager, predict_loop, fit_per_sample)
