"""The edits of findings, in Keras's words."""

from __future__ import annotations

from collections.abc import Collection

from rnn_profiler_magic.findings.wording import Offer, Wording
from rnn_profiler_magic.frameworks.keras import pasting, rules
from rnn_profiler_magic.frameworks.keras.fix import planning, source_lines
from rnn_profiler_magic.frameworks.keras.flavours.flavour import ON_TENSORFLOW
from rnn_profiler_magic.record.layers import Padding, Survey
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.record.training import Training


class KerasWording(Wording):
    rules = rules.RULES
    has_variants = True
    loop_limits = "A hand-written Keras loop gets no `--compare` and no time by layer."

    def offer(self, survey: Survey, paths: Collection[str]) -> Offer | None:
        return planning.offer(survey, paths)

    def offers(self, survey: Survey) -> list[Offer]:
        keeping = [x.path for x in survey.layers if not planning.needs_other_maths(survey, x)]
        others = [x.path for x in survey.layers if x.path not in keeping]
        return [offer for paths in (keeping, others) if (offer := planning.offer(survey, paths))]

    def export_hint(self, survey: Survey) -> str | None:
        if survey.flavour not in ON_TENSORFLOW:
            return None
        return (
            "The same weights predict on a CPU too. To export a model that was trained on a GPU, "
            f"make a copy that has no cuDNN op: `{source_lines.of_portable(survey.names.model)}`"
        )

    def nan_loss(self, training: Training, has_unbounded_activation: bool) -> str:
        if training.not_finite:
            places = dict(zip("xy", pasting.arrays(training), strict=True))
            filled = (places[part] for part in training.not_finite if part in places)
            lines = "; ".join(f"{x} = np.nan_to_num({x}, posinf=0, neginf=0)" for x in filled)
            return f"drop or fill those values, as `import numpy as np; {lines}` would"
        edit = (
            "scale the inputs and targets, lower the learning rate, and pass `clipnorm=1.0` to the "
            "optimizer"
        )
        if has_unbounded_activation:
            return f'use `activation="tanh"` there; if that is not enough, {edit}'
        if training.not_finite is None:
            return f"check the data with `np.isfinite`; {edit}"
        return edit

    def memory_growth(self, summary: Summary, has_many_models: bool) -> str:
        if has_many_models:
            return (
                "call `keras.backend.clear_session()` before building each model, and keep only "
                "its results"
            )
        if any(each.warm_ups >= rules.RETRACES for each in summary.trainings):
            return "stop the retracing, since each trace is kept"
        return super().memory_growth(summary, has_many_models)

    def padding(self, training: Training, found: Padding) -> str:
        edit = "bucket them by length, as `tf.data.Dataset.bucket_by_sequence_length` does"
        if training.fit.data_kind != "arrays" or not 0 < found.usual_length < found.timesteps:
            return edit
        cut = f"[:, -{found.usual_length}:]" if found.is_left else f"[:, :{found.usual_length}]"
        has_steps = training.survey is not None and training.survey.has_targets_per_step
        arrays = pasting.arrays(training)[: 2 if has_steps else 1]
        lines = "; ".join(f"{x} = {x}{cut}" for x in dict.fromkeys(arrays))
        return (
            f"trim the longest, with `{lines}` and an `Input` of that length or of `None`; or "
            f"{edit}"
        )

    def long_sequence(self, training: Training, window: int | None) -> str:
        if window is None:
            return (
                "shorten them first, for example with `Conv1D(…, strides=4)` or `AveragePooling1D`"
            )
        fit, (x, y) = training.fit, pasting.arrays(training)
        kept = (training.timesteps or 0) // window * window
        shape = (window, *(fit.input_shape or ())[1:])
        shapes = {x: shape, y: (window, *(fit.target_shape or ())[1:])}
        cuts = (f"{k} = {k}[:, :{kept}].reshape{(-1, *v)}" for k, v in shapes.items())
        return f"cut them into windows: `{'; '.join(cuts)}`, and `Input({shape})` in the model"

    def small_batch(self, training: Training, has_few_samples: bool) -> str:
        if has_few_samples:
            return "make more, shorter samples, as `keras.utils.timeseries_dataset_from_array` does"
        if training.fit.data_kind == "arrays":
            return "use `batch_size=64` or more"
        return super().small_batch(training, has_few_samples)

    def input_bound(self, training: Training) -> str:
        fit = training.fit
        if fit.data_kind == "dataset":
            edit = "add `num_parallel_calls=tf.data.AUTOTUNE` to `map`; "
            if not fit.prefetches:
                edit += "end the pipeline with `.prefetch(tf.data.AUTOTUNE)`; "
            return (
                f"{edit}put `.cache()` before the first step that shuffles, repeats or draws "
                "random numbers"
            )
        once = "if the batches are the same in every epoch, prepare them once, before fit"
        if fit.data_kind == "sequence":
            return f"pass `workers=4` to the PyDataset; {once}"
        return f"use a PyDataset with `workers=4`; {once}"

    def pause(self, training: Training) -> str | None:
        if rules.blames_autotuner(training):  # The finding `epoch-pause` reports it instead.
            return None
        return super().pause(training)

    def launch_bound(self) -> str:
        return (
            "give each launch more sequences, with a larger batch or by cutting long sequences "
            "into windows. For a small model, `--compare cpu` shows whether the CPU is quicker"
        )

    def mixed_precision(self, training: Training) -> str | None:
        if training.survey and training.survey.flavour == "keras3-jax":
            return None  # JAX's cuDNN LSTM fails on float16.
        return f"run `{pasting.mixed_precision(training)}` before building the model"


WORDING = KerasWording()
