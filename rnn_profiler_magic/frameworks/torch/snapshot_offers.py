"""Words a report's offer of a Lightning checkpoint. It can be imported without PyTorch."""

from __future__ import annotations

from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.summary import Summary

SNAPSHOT_MAKER = "lightning"  # This is the `maker` in the record of a snapshot of `Trainer.fit`.
REPEATS_UNFINISHED_EPOCH = False


def snapshot_offer(
    summary: Summary, saved: e.SnapshotSaved | e.Resumed, when: str, resuming: str
) -> str:
    """Say `when` a snapshot was taken, and offer `resuming` or an argument that loads it."""
    return (
        f"A Lightning checkpoint was taken {when}. {resuming} "
        f"Or give `fit` the argument `ckpt_path={saved.path!r}`."
    )
