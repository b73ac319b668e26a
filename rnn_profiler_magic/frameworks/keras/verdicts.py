"""Predicts which kernel a recurrent Keras layer gets, from its survey alone."""

from __future__ import annotations

from rnn_profiler_magic.cudnn.verdicts import Kernel, Reason, Verdict
from rnn_profiler_magic.frameworks.keras.cudnn import reasons as why
from rnn_profiler_magic.frameworks.keras.flavours.flavour import ON_TENSORFLOW
from rnn_profiler_magic.record.layers import LayerFacts, Survey


def predicted(survey: Survey, layer: LayerFacts) -> Verdict:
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


def discards_cudnn_result(survey: Survey, verdict: Verdict) -> bool:
    """Return True if a cuDNN op in the trace does not prove that the layer runs on cuDNN.

    On torch, Keras 3.14 calls cuDNN, discards the result and falls back.
    """
    return survey.flavour == "keras3-torch" and any(x.id == "no-kernel" for x in verdict.reasons)


def _device(survey: Survey, layer: LayerFacts) -> str | None:
    if why.leaves_its_scope(survey, layer):
        return "GPU:0"
    return layer.device or ((place := weights_place(survey, layer)) and f"weights on {place}")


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
    if layer.family == "legacy":  # It has no generic kernel to fall back to.
        return ("error" if context else "cudnn"), context
    if context and survey.flavour == "keras3-jax" and not survey.run_eagerly:
        return "error", context  # Keras sees the GPU and asks for cuDNN, which the CPU cannot run.
    if context and layer.moves_on_cudnn is not None:
        context.append(why.of_zeros(layer))
    if context:
        return "generic", context + masks
    if not masks:
        return "cudnn", []
    if why.raises_for_bad_masks(survey) or layer.demands_cudnn:
        return "error", masks
    return ("generic" if all(s.in_every_batch for s in layer.mask_scans) else "mixed"), masks


def weights_place(survey: Survey, layer: LayerFacts) -> str | None:
    """Return the device that holds the weights on a GPU machine, or None for the default."""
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
