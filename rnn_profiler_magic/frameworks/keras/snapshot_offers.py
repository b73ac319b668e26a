"""Words a report's offer of a snapshot of `fit`. It can be imported without Keras."""

from __future__ import annotations

from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.layers import Names
from rnn_profiler_magic.record.summary import Summary

SNAPSHOT_MAKER = None  # This is the `maker` in the record of a snapshot of `fit`.
REPEATS_UNFINISHED_EPOCH = True

# A run of an earlier release did not record what its optimizer needs before `load_weights`.
_USUAL_PREPARING = ("{}.optimizer.build({}.trainable_variables)",)


def snapshot_offer(
    summary: Summary, saved: e.SnapshotSaved | e.Resumed, when: str, resuming: str
) -> str:
    """Say `when` a snapshot was taken, and offer `resuming` or a line that loads it."""
    training = summary.training_of(saved.fit)
    model = (training.names if training else Names()).model
    if saved.fit > 1:
        when += f" of fit {saved.fit}"
    taken = f"A snapshot of `{model}`'s weights and optimizer was taken {when}."
    preparing = getattr(saved, "preparing", ()) or _USUAL_PREPARING
    lines = [
        *(each.replace("{}", model) for each in preparing),
        f"{model}.load_weights({saved.path!r})",
    ]
    loading = f"`{'; '.join(lines)}`"
    if summary.record.last(e.Ranked):
        return f"{taken} Have every worker load the same one, as with {loading}."
    return f"{taken} {resuming} Or load it with {loading}."
