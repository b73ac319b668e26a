"""One verdict for each recurrent layer."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Literal

from rnn_profiler_magic.frameworks.keras.cudnn import reasons as why
from rnn_profiler_magic.frameworks.keras.cudnn.reasons import Reason
from rnn_profiler_magic.frameworks.torch.cudnn import reasons as torch_reasons
from rnn_profiler_magic.record.events import Traced
from rnn_profiler_magic.record.layers import ON_TENSORFLOW, LayerCost, LayerFacts, Survey
from rnn_profiler_magic.record.training import Training

Kernel = Literal["cudnn", "generic", "mixed", "error", "unknown"]  # "mixed" is by batch


@dataclass(frozen=True)
class Verdict:
    """What one recurrent layer gets on an NVIDIA GPU."""

    path: str
    kernel: Kernel
    evidence: Literal["observed", "predicted"]  # observed in an op profile on a GPU
    reasons: tuple[Reason, ...]
    layer: str  # its class
    fell_back: bool  # False on cuDNN, and also where no cuDNN kernel exists
    device: str | None  # None unless a scope, pinned weights or an op profile tell
    dtype: str | None
    notes: tuple[str, ...] = ()
    time_share: float | None = None  # of the traced time, forward and backward

    @property
    def label(self) -> str:
        if self.kernel == "generic":
            return "generic (fell back)" if self.fell_back else "generic (no cuDNN kernel)"
        if any(reason.id == "cannot-run" for reason in self.reasons):
            return "error on any device"
        labels = {"cudnn": "cuDNN", "mixed": "mixed (by batch)", "error": "error on a GPU"}
        return labels.get(self.kernel, self.kernel)

    def __str__(self) -> str:
        head = f"{self.path} ({self.layer}): {self.label}, {self.evidence}"
        return "\n  ".join([head, *map(str, self.reasons), *self.notes])


def of_survey(survey: Survey, op_profile: Traced | None = None) -> list[Verdict]:
    predicted = _of_torch_module if survey.flavour == "torch" else _predicted
    found = (_observed(predicted(survey, layer), op_profile, survey) for layer in survey.layers)
    return [dataclasses.replace(x, time_share=_time_share(x.path, op_profile)) for x in found]


def _time_share(path: str, op_profile: Traced | None) -> float | None:
    cost = cost_of(path, op_profile)
    return op_profile.share(cost.seconds) if op_profile and cost else None


def of_training(training: Training) -> list[Verdict]:
    survey = training.survey
    if survey and survey.failure and training.steps:  # it has run after all
        survey = dataclasses.replace(survey, failure=None)
    return of_survey(survey, training.op_profile) if survey else []


def _predicted(survey: Survey, layer: LayerFacts) -> Verdict:
    no_kernel = why.has_no_kernel(survey, layer)
    kernel: Kernel
    if survey.failure:
        kernel, reasons = "error", [why.of_failure(survey)]
    elif no_kernel:
        own = why.of_arguments(survey, layer) if layer.family == "cell" else ()
        later = why.after_the_edits(survey, layer) if layer.has_standard_cells else ()
        kernel, reasons = "generic", [no_kernel, *own, *later]
    else:
        kernel, reasons = _kernel(survey, layer)
    return Verdict(
        path=layer.path,
        kernel=kernel,
        evidence="predicted",
        reasons=tuple(reasons),
        layer=layer.class_name,
        fell_back=kernel in ("generic", "mixed") and no_kernel is None,
        device=_device(survey, layer),
        dtype=layer.dtype,
        notes=tuple(_notes(survey, layer, kernel)),
    )


def _device(survey: Survey, layer: LayerFacts) -> str | None:
    if why.leaves_its_scope(survey, layer):
        return "GPU:0"
    return layer.device or ((place := weights_place(survey, layer)) and f"weights on {place}")


def _of_torch_module(survey: Survey, layer: LayerFacts) -> Verdict:
    kernel: Kernel
    fallbacks, errors = torch_reasons.fallbacks(layer), torch_reasons.errors(layer)
    if layer.family == "loop":
        kernel, reasons = "generic", [torch_reasons.of_cell(layer)]
    elif layer.reaches_cudnn is None:
        kernel, reasons = "unknown", []
    else:
        kernel = "error" if errors else "generic" if fallbacks else "cudnn"
        reasons = [*errors, *fallbacks, *torch_reasons.waste(layer)]
    return Verdict(
        path=layer.path,
        kernel=kernel,
        evidence="predicted",
        reasons=tuple(reasons),
        layer=layer.class_name,
        fell_back=kernel == "generic" and layer.family != "loop",
        device=None,
        dtype=layer.dtype,
        notes=tuple(torch_reasons.notes(survey, layer, kernel == "cudnn")),
    )


def _kernel(survey: Survey, layer: LayerFacts) -> tuple[Kernel, list[Reason]]:
    reasons = [*why.of_arguments(survey, layer), *why.of_context(survey, layer)]
    masks = list(why.of_masks(survey, layer))
    if layer.error:
        return "error", [why.of_error(survey, layer), *reasons]
    if layer.reaches_cudnn is None:
        return "unknown", reasons
    if not layer.reaches_cudnn:
        return "generic", [
            *(reasons or [why.unexplained(layer)]),
            *why.after_the_edits(survey, layer),
        ]
    if survey.xla_forbids_cudnn:
        return "error", [why.of_xla(survey, layer), *masks]
    # From here on the dispatch has reached cuDNN, so unusual arguments are no reason.
    context = [reason for reason in reasons if reason.id in ("jit_compile", "device")]
    if layer.family == "legacy":  # it has no other kernel to go to
        return ("error" if context else "cudnn"), context
    is_keras3_graph = why.rejects_masks_loudly(survey)
    if context and survey.flavour == "keras3-jax" and not survey.run_eagerly:
        return "error", context  # Keras sees the GPU, and the CPU has no code for cuDNN's op
    if context and layer.moves_on_cudnn is not None:
        context.append(why.of_zeros(layer))
    if context:
        return "generic", context + masks
    if not masks:
        return "cudnn", []
    if is_keras3_graph or layer.demands_cudnn:
        return "error", masks
    return ("generic" if all(s.in_every_batch for s in layer.mask_scans) else "mixed"), masks


def weights_place(survey: Survey, layer: LayerFacts) -> str | None:
    """On a machine with a GPU, unless that is where they go anyway."""
    is_pinned = survey.flavour in ON_TENSORFLOW and layer.built_under not in (None, "GPU:0")
    return layer.weights_device or (layer.built_under if is_pinned else None)


def _scope_note(survey: Survey, layer: LayerFacts) -> list[str]:
    scope = f'It was built under `tf.device("{layer.built_under}")`'
    if layer.device or layer.built_under in (None, "GPU:0"):
        return []
    if survey.flavour not in ON_TENSORFLOW:
        return [f"{scope}, which does nothing on this backend."]
    result = (
        "so XLA raises an error"
        if survey.xla_forbids_cudnn
        else "and copies them there in each step"
    )
    return [
        f"{scope}. That places only its weights: Keras does not keep the block. With a GPU the "
        f"layer still runs on the first GPU, {result}."
    ]


def _notes(survey: Survey, layer: LayerFacts, kernel: Kernel) -> list[str]:
    notes = _scope_note(survey, layer)
    if why.leaves_its_scope(survey, layer):
        notes.append(
            f"A scope asks for {layer.device}. cuDNN's op has no CPU kernel, so TensorFlow runs it "
            "on the GPU all the same."
        )
    if layer.masked is None and kernel in ("cudnn", "unknown"):
        cause = survey.problem or "the model's call did not reach it"
        notes.append(f"Checked on its own, without masks, because {cause.rstrip('.')}.")
    elif kernel == "cudnn" and layer.masked:
        if not layer.mask_scans:
            notes.append("It receives a mask, which was not checked. cuDNN needs right padding.")
        notes += [
            f"Masks were checked on a sample of {scan.rows:,} sequences of the {scan.data}."
            for scan in layer.mask_scans
            if scan.is_sample
        ]
    return notes


def cost_of(path: str, op_profile: Traced | None) -> LayerCost | None:
    return (
        next((cost for cost in op_profile.layers if cost.path == path), None)
        if op_profile
        else None
    )


def _observed(verdict: Verdict, op_profile: Traced | None, survey: Survey) -> Verdict:
    kernel = _seen_kernel(verdict, op_profile, survey) if op_profile else None
    if kernel is None or op_profile is None:
        return verdict
    notes = verdict.notes
    has_none = any(reason.id == "no-kernel" for reason in verdict.reasons)
    if kernel == "cudnn" and has_none and survey.flavour == "keras3-torch":
        return verdict  # Keras 3.14 calls cuDNN, discards the result and falls back
    if verdict.kernel in ("mixed", "error"):  # a few steps cannot speak for the other batches
        return dataclasses.replace(verdict, notes=(*notes, f"The traced steps ran on {kernel}."))
    if verdict.kernel not in (kernel, "unknown"):
        notes += (f"The prediction was {verdict.kernel}, and the trace disagrees.",)
    reasons = verdict.reasons if kernel in ("generic", verdict.kernel) else ()
    if kernel == "generic" and not reasons:
        text = (
            "It qualifies for cuDNN, but no cuDNN op ran. A call that failed can hide in this way."
        )
        edit = "run `rnnprofile doctor`, and check that cuDNN supports this dtype and length"
        reasons = (Reason("not-executed", text, edit, False),)
    fell_back = kernel == "generic" and (verdict.fell_back or verdict.kernel != "generic")
    return dataclasses.replace(
        verdict,
        kernel=kernel,
        evidence="observed",
        reasons=reasons,
        fell_back=fell_back,
        device=verdict.device or "GPU",
        notes=notes,
    )


def _seen_kernel(verdict: Verdict, op_profile: Traced, survey: Survey) -> Kernel | None:
    """Only executed ops count: a cuDNN op, or GPU kernels with no cuDNN op that could be its."""
    cost = cost_of(verdict.path, op_profile)
    wrapper_path = verdict.path.rpartition("/")[0]
    wrapper = cost_of(wrapper_path, op_profile)
    # Fused Bidirectional and TimeDistributed run their layers' ops under their own name.
    if cost is None and wrapper is not None and wrapper.ran_cudnn:
        return "cudnn"
    if cost is not None and cost.ran_cudnn:
        return "cudnn"
    if op_profile.unattributed_cudnn:
        return "cudnn" if len(survey.layers) == 1 else None
    if op_profile.on_gpu and op_profile.has_every_op and not op_profile.gpu_launches:
        # The host's ops name the layer. Under XLA they name none, and there is no cuDNN op.
        is_compiled = not any(cost_of(x.path, op_profile) for x in survey.layers)
        has_cudnn = any(x.ran_cudnn for x in op_profile.layers)
        return "generic" if cost is not None or (is_compiled and not has_cudnn) else None
    return "generic" if cost is not None and cost.on_gpu else None
