"""The rules find the same faults in plain torch. This gives their edits in torch's words."""

from __future__ import annotations

import dataclasses

from rnn_profiler_magic.cudnn import verdicts
from rnn_profiler_magic.findings.finding import Finding
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.record.training import Training

_LARGER = "give the `DataLoader` `batch_size=64` or more, or put that many sequences in each call"
_EDITS = {
    "small-batch": f"{_LARGER}. For unequal lengths, use `pad_sequence` and `pack_padded_sequence`",
    "long-sequence": (
        "train on parts of about 100 timesteps, as from `x.split(100, dim)`, and carry the state "
        "over with `h.detach()`; or shorten the sequences first, with `nn.Conv1d(…, stride=4)`"
    ),
    "memory-growth": (
        "keep `loss.item()` instead of `loss`, and `.detach()` what goes into a list or on to the "
        "next step; validate under `torch.no_grad()`"
    ),
    "nan-loss": (
        "check the data with `torch.isfinite`; scale the inputs and targets, lower the learning "
        "rate, and call `torch.nn.utils.clip_grad_norm_({model}.parameters(), 1.0)` before each "
        "update"
    ),
    "mixed-precision": (
        'run the forward pass under `torch.autocast("cuda", torch.float16)`, and scale the loss '
        "with `torch.amp.GradScaler`"
    ),
    "launch-bound": "give each launch more sequences, with a larger batch or shorter windows",
}


def reworded(finding: Finding, training: Training) -> Finding:
    edit = _EDITS.get(finding.id, "").format(model=training.names.model) or finding.edit
    if finding.id == "input-bound":
        edit = _for_loader(bool(training.fit.prefetches))
    elif finding.id == "gpu-not-used" and "never moved" in finding.evidence:
        edit = f'call `{training.names.model}.to("cuda")`, and move each batch there too'
    words = {"edit": edit, "evidence": finding.evidence}
    renamed = {name: text.replace("units=", "hidden_size=") for name, text in words.items()}
    return dataclasses.replace(
        finding, variant=None, edit=renamed["edit"], evidence=renamed["evidence"]
    )


def _for_loader(has_workers: bool) -> str:
    workers = "more `num_workers`" if has_workers else "`num_workers=4`"
    return (
        f"give the `DataLoader` {workers}, with `pin_memory=True`; move "
        "what is the same in every epoch out of `__getitem__`; slice tensors that are in memory "
        "yourself. Random augmentation then draws other numbers"
    )


def timestep_loop(summary: Summary, training: Training) -> Finding | None:
    title = "A recurrent module is called once for each timestep"
    return _of_reason(training, "per-timestep", "timestep-loop", title, rank=4)


def scattered_weights(summary: Summary, training: Training) -> Finding | None:
    title = "cuDNN copies a module's weights at each call"
    return _of_reason(training, "scattered-weights", "scattered-weights", title, rank=1.5)


def _of_reason(
    training: Training, reason_id: str, name: str, title: str, rank: float
) -> Finding | None:
    for verdict in verdicts.of_training(training):
        for reason in verdict.reasons:
            if reason.id == reason_id:
                evidence = f"`{verdict.path}`: {reason.text}"
                return Finding(name, title, evidence, reason.edit, reason.changes_maths, rank=rank)
    return None


RULES = (timestep_loop, scattered_weights)
