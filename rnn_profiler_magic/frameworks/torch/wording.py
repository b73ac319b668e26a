"""The edits of findings in PyTorch's words, and the rules that only PyTorch has."""

from __future__ import annotations

from rnn_profiler_magic.cudnn import verdicts
from rnn_profiler_magic.findings.finding import Finding
from rnn_profiler_magic.findings.wording import Wording
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.record.training import Training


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


class TorchWording(Wording):
    rules = (timestep_loop, scattered_weights)
    units = "hidden_size"

    def nan_loss(self, training: Training, has_unbounded_activation: bool) -> str:
        clip = f"torch.nn.utils.clip_grad_norm_({training.names.model}.parameters(), 1.0)"
        return (
            "check the data with `torch.isfinite`; scale the inputs and targets, lower the "
            f"learning rate, and call `{clip}` before each update"
        )

    def memory_growth(self, summary: Summary, has_many_models: bool) -> str:
        return (
            "keep `loss.item()` instead of `loss`, and `.detach()` what goes into a list or on to "
            "the next step; validate under `torch.no_grad()`"
        )

    def long_sequence(self, training: Training, window: int | None) -> str:
        return (
            "train on parts of about 100 timesteps, as from `x.split(100, dim)`, and carry the "
            "state over with `h.detach()`; or shorten the sequences first, with "
            "`nn.Conv1d(…, stride=4)`"
        )

    def small_batch(self, training: Training, has_few_samples: bool) -> str:
        return (
            "give the `DataLoader` `batch_size=64` or more, or put that many sequences in each "
            "call. For unequal lengths, use `pad_sequence` and `pack_padded_sequence`"
        )

    def input_bound(self, training: Training) -> str:
        workers = "more `num_workers`" if training.fit.prefetches else "`num_workers=4`"
        return (
            f"give the `DataLoader` {workers}, with `pin_memory=True`; move what is the same in "
            "every epoch out of `__getitem__`; slice tensors that are in memory yourself. Random "
            "augmentation then draws other numbers"
        )

    def gpu_not_used(self, training: Training) -> str:
        # A run that an earlier release has saved holds this fact only as text.
        is_stored_so = (training.fit.why_no_gpu or "").endswith("was never moved to it")
        if training.fit.is_left_on_cpu or is_stored_so:
            return f'call `{training.names.model}.to("cuda")`, and move each batch there too'
        return super().gpu_not_used(training)

    def mixed_precision(self, training: Training) -> str:
        return (
            'run the forward pass under `torch.autocast("cuda", torch.float16)`, and scale the '
            "loss with `torch.amp.GradScaler`"
        )


WORDING = TorchWording()
