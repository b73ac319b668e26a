"""Advice about the sizes of the model and its data. None of it needs a GPU."""

from __future__ import annotations

from rnn_profiler_magic.common import words
from rnn_profiler_magic.findings import pasting
from rnn_profiler_magic.findings.calling_rules import tiny_fits
from rnn_profiler_magic.findings.finding import Finding
from rnn_profiler_magic.record.layers import LayerFacts
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.record.training import Training

SMALL_BATCH = 16
LONG_SEQUENCE = 1000
TINY_STEP_MULTIPLICATIONS = 20_000
TINY_PARAMETERS = 10_000
PADDING_SHARE, PADDED_TIMESTEPS = 0.5, 20
_WINDOW, _STEPS_PER_EXECUTION = 100, 32


def padding(summary: Summary, training: Training) -> Finding | None:
    scans = [scan for layer in training.layers for scan in layer.mask_scans]
    found = scans[0].padding if scans else training.fit.padding
    if (
        not found
        or found.share < PADDING_SHARE
        or found.timesteps < PADDED_TIMESTEPS
        or not training.layers
    ):
        return None
    evidence = (
        f"{words.share(found.share)} of the timesteps are "
        f"{'masked' if scans else 'zeros at one end'}. "
        f"The sequences are padded to {found.timesteps:,}, and 95% of them have "
        f"{found.usual_length:,} or fewer."
    )
    edit = "bucket them by length, as `tf.data.Dataset.bucket_by_sequence_length` does"
    if training.fit.data_kind == "arrays" and 0 < found.usual_length < found.timesteps:
        cut = f"[:, -{found.usual_length}:]" if found.is_left else f"[:, :{found.usual_length}]"
        has_steps = training.survey is not None and training.survey.has_targets_per_step
        arrays = pasting.arrays(training)[: 2 if has_steps else 1]
        lines = "; ".join(f"{x} = {x}{cut}" for x in dict.fromkeys(arrays))
        edit = (
            f"trim the longest, with `{lines}` and an `Input` of that length or of `None`; or "
            f"{edit}"
        )
    title = "Most of the timesteps are padding"
    return Finding("padding", title, evidence, edit, True, rank=2 + 1 / max(0.05, 1 - found.share))


def long_sequence(summary: Summary, training: Training) -> Finding | None:
    timesteps, fit = training.timesteps, training.fit
    if not timesteps or timesteps < LONG_SEQUENCE:
        return None
    evidence = (
        f"Each sequence has {timesteps:,} timesteps. They run one after another, so a GPU has "
        "only one timestep of one batch to work on at a time."
    )
    title = "The sequences are very long"
    if not can_cut_into_windows(training):
        edit = "shorten them first, for example with `Conv1D(…, strides=4)` or `AveragePooling1D`"
        return Finding("long-sequence", title, evidence, edit, changes_maths=True, rank=2)
    kept = timesteps - timesteps % _WINDOW
    shape = (_WINDOW, *(fit.input_shape or ())[1:])
    (x, y), targets = pasting.arrays(training), (_WINDOW, *(fit.target_shape or ())[1:])
    cuts = (f"{k} = {k}[:, :{kept}].reshape{(-1, *v)}" for k, v in {x: shape, y: targets}.items())
    edit = f"cut them into windows: `{'; '.join(cuts)}`, and `Input({shape})` in the model"
    rank = 20 if (training.batch_size or SMALL_BATCH) < SMALL_BATCH else 2
    return Finding(
        "long-sequence",
        title,
        evidence,
        edit,
        changes_maths=True,
        variant=f"window={_WINDOW}",
        rank=rank,
    )


def can_cut_into_windows(training: Training) -> bool:
    """Only a model that keeps its timesteps from input to target works on any length."""
    inputs, targets = training.fit.input_shape, training.fit.target_shape
    if not (inputs and targets and inputs[0] and inputs[0] == targets[0]):
        return False
    return all(
        layer.return_sequences and not layer.stateful and layer.timesteps in (None, inputs[0])
        for layer in training.layers
    )


def small_batch(summary: Summary, training: Training) -> Finding | None:
    size, fit = training.batch_size, training.fit
    if size is None or size >= SMALL_BATCH or not training.layers or tiny_fits(summary, training):
        return None
    title = f"Each step trains on {words.count(size, 'sequence')}"
    if fit.samples is not None and fit.samples < (fit.batch_size or 0):
        evidence = (
            f"`batch_size={fit.batch_size}` has no effect: the data holds "
            f"{words.count(fit.samples, 'sample')} of shape {fit.input_shape}. The first axis "
            "counts samples."
        )
        edit = "make more, shorter samples, as `keras.utils.timeseries_dataset_from_array` does"
        return Finding("small-batch", title, evidence, edit, changes_maths=True, rank=10)
    evidence = f"The batch size is {size}. Small batches leave most of a GPU unused."
    if training.is_stateful:
        evidence += " The model is stateful, so each row of a batch must continue its own series."
        edit = "split the series into 64 parts, and give each part its own row of the batch"
        return Finding("small-batch", title, evidence, edit, changes_maths=True, rank=2)
    edit = (
        "use `batch_size=64` or more" if fit.data_kind == "arrays" else "make batches of 64 or more"
    )
    return Finding(
        "small-batch", title, evidence, edit, changes_maths=True, variant="batch=64", rank=6
    )


def tiny_model(summary: Summary, training: Training) -> Finding | None:
    layers, size, fit = training.layers, training.batch_size, training.fit
    if (
        not layers
        or not size
        or fit.steps_per_execution > 1
        or fit.way != "fit"
        or tiny_fits(summary, training)
        or (fit.parameters or 0) > TINY_PARAMETERS
    ):
        return None
    if not all(layer.units and layer.timesteps and layer.input_size for layer in layers):
        return None
    work = size * sum(_multiplications(layer) for layer in layers)
    if work > TINY_STEP_MULTIPLICATIONS:
        return None
    took = training.median_step_s
    return Finding(
        "tiny-model",
        "Each step is too small for its overhead",
        f"The recurrent layers do about {work:,} multiplications in a forward pass"
        + (f", yet a step takes {words.seconds(took)}" if took else "")
        + ". The time goes into starting each step, which no GPU or kernel can speed up.",
        f"add `steps_per_execution={_STEPS_PER_EXECUTION}` to your call of `compile`, and train on "
        "the CPU",
        changes_maths=False,
        variant=f"steps_per_execution={_STEPS_PER_EXECUTION}",
        rank=7,
    )


def _multiplications(layer: LayerFacts) -> int:
    gates = {"gru": 3, "simple": 1}.get(layer.family, 4)
    units = layer.units or 0
    return layer.calls * (layer.timesteps or 0) * gates * units * (units + (layer.input_size or 0))


def tensor_core_sizes(summary: Summary, training: Training) -> Finding | None:
    for layer in training.layers:
        multiple = 8 if (layer.dtype or "").endswith("float16") else 4
        sizes = {"units": layer.units or 0, "batch_size": training.batch_size or 0}
        odd = {name: size for name, size in sizes.items() if size % multiple}
        if odd and sizes["units"] >= 64 and sizes["batch_size"] >= SMALL_BATCH:
            return Finding(
                "tensor-core-sizes",
                "Some sizes miss the Tensor Cores",
                f"`{layer.path}` has {' and '.join(f'{k}={v}' for k, v in odd.items())}. In "
                f"{layer.dtype}, NVIDIA advises multiples of {multiple}.",
                "use " + " and ".join(f"`{k}={-(-v // 8) * 8}`" for k, v in odd.items()),
                changes_maths=True,
                severity="hint",
                rank=1.2,
            )
    return None


RULES = (padding,)
FOR_TRAINING = (long_sequence, small_batch, tiny_model, tensor_core_sizes)
