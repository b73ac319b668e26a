"""Advice about where a loop's time goes, other than into its layers."""

from __future__ import annotations

from rnn_profiler_magic.common import words
from rnn_profiler_magic.findings import pasting
from rnn_profiler_magic.findings.finding import Finding
from rnn_profiler_magic.record.layers import ON_TENSORFLOW, Names
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.record.training import Training

WAITING_SHARE = 0.3
PAUSE_SHARE = 0.2
VALIDATION_SHARE = 0.4
OTHER_CODE_SHARE = 0.5
RETRACES = 4
_VALIDATION_FREQUENCY = 5
_ENOUGH_STEPS, _ENOUGH_SECONDS = 10, 0.5


def _rank(summary: Summary, lost_s: float) -> float:
    """About the speed-up if that time were saved, above the advice that has measured nothing."""
    return 4 + 1 / max(0.01, 1 - lost_s / summary.own_s)


def _has_enough_steps(training: Training) -> bool:
    return training.steady_steps >= _ENOUGH_STEPS and training.steady_s >= _ENOUGH_SECONDS


def input_bound(summary: Summary, training: Training) -> Finding | None:
    part, fit = training.input_share, training.fit
    # With arrays, the wait is Keras's own slicing, and there is no pipeline to edit.
    if (
        part is None
        or part < WAITING_SHARE
        or fit.data_kind == "arrays"
        or not _has_enough_steps(training)
    ):
        return None
    once = "if the batches are the same in every epoch, prepare them once, before fit"
    edits = {
        "dataset": "add `num_parallel_calls=tf.data.AUTOTUNE` to `map`"
        + ("" if fit.prefetches else "; end the pipeline with `.prefetch(tf.data.AUTOTUNE)`")
        + "; put `.cache()` before the first step that shuffles, repeats or draws random numbers",
        "sequence": f"pass `workers=4` to the PyDataset; {once}",
    }
    edit = edits.get(fit.data_kind, f"use a PyDataset with `workers=4`; {once}")
    evidence = (
        f"{words.share(part)} of the time of steady steps was spent waiting for the next batch."
    )
    return Finding(
        "input-bound",
        "Training waits for its input",
        evidence,
        edit,
        changes_maths=False,
        rank=_rank(summary, part * training.steady_s),
    )


def slow_callbacks(summary: Summary, training: Training) -> Finding | None:
    spent = summary.seconds["callbacks"]
    total = spent + summary.seconds["steps"] + summary.seconds["waiting for input"]
    if spent < 1 or spent / total < WAITING_SHARE:
        return None
    evidence = (
        f"Callbacks took {words.seconds(spent)}, {words.share(spent / total)} of the training loop."
    )
    if sum(each.callbacks_s for each in summary.trainings) > spent / 2:
        edit = "do their work less often, such as once an epoch, and use `verbose=2`"
    else:
        edit = "do the work of `on_epoch_end` only every few epochs, or on less data"
    return Finding(
        "slow-callbacks",
        "Training waits for its callbacks",
        evidence,
        edit,
        changes_maths=False,
        rank=_rank(summary, spent),
    )


def pause(summary: Summary, training: Training) -> Finding | None:
    pauses, fit, names = training.pauses, training.fit, training.names
    paused_s = sum(each.seconds for each in pauses)
    loop_s = training.steady_s + sum(each.seconds for each in pauses if each.step is None)
    if paused_s < 1 or paused_s < PAUSE_SHARE * loop_s:
        return None
    longest = max(pauses, key=lambda each: each.seconds)
    where = f"at step {longest.step} of" if longest.step else "after the last step of"
    evidence = (
        f"{words.count(len(pauses), 'pause')} took {words.seconds(paused_s)}. The longest, of "
        f"{words.seconds(longest.seconds)}, came {where} epoch {longest.epoch}. A step takes "
        f"{words.seconds(training.median_step_s)}."
    )
    # Behind a fallback, since the autotuner stalls for longer after other slow work.
    rank = 3 + paused_s / summary.own_s
    uses_tf_data = fit.data_kind == "dataset" or _flavour(training) in ON_TENSORFLOW
    if longest.step not in (None, 1) or not uses_tf_data or fit.way != "fit":
        edit = "look for what runs only then, such as opening the next file or filling a buffer"
        return Finding("pause", "Training paused", evidence, edit, changes_maths=False, rank=rank)
    options = (
        f"{pasting.IMPORT_TENSORFLOW}; untuned = tf.data.Options(); "
        "untuned.autotune.enabled = False"
    )
    edit = f"turn it off: `{options}; {names.x} = {names.x}.with_options(untuned)`"
    if fit.data_kind == "arrays":
        x = Names().x if names.x.startswith("[") else names.x  # tf.data would stack a list
        rows = f"tf.data.Dataset.from_tensor_slices(({x}, {names.y}))"
        rows += "" if training.is_stateful else f".shuffle({fit.samples})"
        data = f"batches = {rows}.batch({fit.batch_size}).with_options(untuned)"
        edit = (
            f"fit on a dataset that has it turned off: `{options}; {data}`. It shuffles with other "
            "random numbers than `fit` does"
        )
    elif fit.data_kind != "dataset":
        edit = "look at the work of `on_epoch_end`, or feed a `tf.data.Dataset` with autotuning off"
    evidence += " TensorFlow's input autotuner can stall like this, and so can a shuffle buffer."
    title = "Training paused between epochs"
    return Finding("epoch-pause", title, evidence, edit, changes_maths=False, rank=rank)


def slow_validation(summary: Summary, training: Training) -> Finding | None:
    spent_s, fit = training.validation_s, training.fit
    loop_s = spent_s + training.steady_s + training.profiled_s
    if spent_s < 1 or spent_s < VALIDATION_SHARE * loop_s or not training.steady_steps:
        return None
    evidence = (
        f"Validation took {words.seconds(spent_s)}, {words.share(spent_s / loop_s)} of the loop: "
        f"{words.count(training.validation_steps, 'batch', 'batches')} against "
        f"{words.number(training.steps / max(1, training.epochs))} training steps in an epoch."
    )
    edit = "validate in larger batches, as `validation_batch_size` does for arrays"
    if (fit.epochs or 0) >= 2 * _VALIDATION_FREQUENCY:  # a shorter fit might never validate
        edit += (
            f". `validation_freq={_VALIDATION_FREQUENCY}` saves more, unless a callback such as "
            "`EarlyStopping` needs each epoch's result"
        )
    if (steps := fit.validation_steps) and (size := training.batch_size):
        edit = (
            f"`validation_steps` counts batches, not samples. If you meant {steps:,} samples, "
            f"use `validation_steps={-(-steps // size)}`; otherwise {edit}"
        )
    rank = _rank(summary, spent_s)
    title = "Validation takes much of the time"
    return Finding("slow-validation", title, evidence, edit, changes_maths=False, rank=rank)


def retracing(summary: Summary, training: Training) -> Finding | None:
    if training.warm_ups < RETRACES:
        return None
    fit, lengths = training.fit, sorted(set(training.lengths))
    if fit.way in ("predict", "evaluate") and len(lengths) < 2:  # only the last batches differ
        return None
    step = (
        f"`{fit.function}`"
        if fit.function
        else "The training step"
        if fit.trains
        else f"`{fit.way}`"
    )
    uses_xla = training.survey is not None and training.survey.jit_compile
    within = (
        words.count(training.fits, "fit")
        if fit.way == "fit"
        else words.count(training.calls, "call")
    )
    evidence = (
        f"{step} was {'compiled by XLA' if uses_xla else 'traced'} {training.warm_ups} times in "
        f"{within}, which took {words.seconds(training.warm_up_s)} against "
        f"{words.seconds(training.steady_s)} of steady steps."
    )
    edit, changes_maths = "pad the batches to one length, or to a few", True
    if len(lengths) > 1:
        listed = ", ".join(map(str, lengths[:12])) + ", …" * (len(lengths) > 12)
        evidence += f" That was once for each length of sequence: {listed}."
    if fit.way == "fit" and training.fits >= training.warm_ups / 2:
        edit = "call `compile` once, before the loop"
    elif uses_xla and _flavour(training) in ON_TENSORFLOW:
        edit += ", or use `jit_compile=False`"
    elif fit.way.startswith("compiled"):
        edit, changes_maths = "use `@tf.function(reduce_retracing=True)`", False
        if len(lengths) < 2:
            edit += "; make the function once, and pass it tensors instead of Python numbers"
    title = f"The {'training step' if fit.trains else 'model'} is traced again and again"
    rank = _rank(summary, training.warm_up_s)
    return Finding("retracing", title, evidence, edit, changes_maths, rank=rank)


def other_code(summary: Summary, training: Training) -> Finding | None:
    spent_s = summary.seconds["rest of the cell"]
    if spent_s < 2 or spent_s < OTHER_CODE_SHARE * summary.own_s or not summary.lines:
        return None
    lines = "; ".join(f"{words.seconds(took)} at `{line}`" for line, took in summary.lines[:3])
    return Finding(
        "other-code",
        f"Most of the time went to {summary.lines[0][0].partition(':')[0]}, outside the model",
        f"{words.share(spent_s / summary.own_s)} of the time was neither training nor inference. "
        f"By sampling: {lines}.",
        "do that work once and keep its result, or do it on whole arrays instead of in a loop",
        changes_maths=False,
        rank=_rank(summary, spent_s),
    )


def _flavour(training: Training) -> str | None:
    return training.survey.flavour if training.survey else None


RULES = (input_bound, slow_callbacks, pause, slow_validation, retracing, other_code)
