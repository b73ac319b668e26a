"""Words how to go on from a run's snapshots, and which snapshot a run was resumed from."""

from __future__ import annotations

from typing import Any

from rnn_profiler_magic.common import words
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.record import Record
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.seam import frameworks


def of_run(summary: Summary) -> list[str]:
    """Return the ways to go on after a run that did not finish."""
    record, ended = summary.record, summary.ended
    found: list[e.Resumed | e.SnapshotSaved] = [
        *record.all(e.Resumed),
        *record.all(e.SnapshotSaved),
    ]
    if ended is not None and (ended.status == "ok" or (ended.status == "error" and not found)):
        return []
    if not found:
        is_lost = any(x.fit.trains for x in summary.trainings) and not (
            ended and ended.work_kept and not ended.gpu_failed
        )
        why = "".join(f" {_why_not(x)}" for x in record.all(e.NotResumable)[-1:])
        return [f"No snapshot had been taken yet, so training starts over.{why}"] if is_lost else []
    latest = max(found, key=lambda each: each.time_s)
    loops = [each for each in found if each.maker == "loop"]
    if not (isinstance(latest, e.SnapshotSaved) and latest.loading_source):
        return [_resuming(summary, latest)]
    by_hand = f"{loading_by_hand(record, latest)} `{latest.loading_source}`"
    return [*(_resuming(summary, each) for each in loops[-1:]), by_hand]


def _resuming(summary: Summary, saved: e.SnapshotSaved | e.Resumed) -> str:
    job, command = summary.terms.job, summary.terms.command
    resuming = f"To continue from it, run the {job} again with `{command} --resume`."
    if saved.maker == "loop":
        when = f"before {saved.turn}" if saved.turn else "after the loop's last turn"
        return (
            f"A snapshot of the loop's models, optimizers and variables was taken {when}. "
            f"{resuming}"
        )
    when = f"after {_epochs_and_steps(saved)}"
    if part := _part_for(saved):
        return part.snapshot_offer(summary, saved, when, resuming)
    return f"A snapshot was taken {when}. {resuming}"


def _part_for(saved: e.SnapshotSaved | e.Resumed) -> Any:
    """Return the part of the framework whose fit took this snapshot, or None."""
    parts = frameworks.all_parts("snapshot_offers")
    return next((part for part in parts if saved.maker == part.SNAPSHOT_MAKER), None)


def _epochs_and_steps(saved: e.SnapshotSaved | e.Resumed) -> str:
    epochs = words.count(saved.epochs_done, "epoch")
    return f"{epochs} and {words.count(saved.step, 'step')}" if saved.step else epochs


def loading_by_hand(record: Record, saved: e.SnapshotSaved) -> str:
    """Return the sentences that introduce the line which loads a snapshot by hand."""
    held = (
        "the modules and optimizers"
        if saved.turn is None
        else "the modules, optimizers, schedulers and random state"
    )
    why = record.last(e.NotResumable)
    said = [
        f"A snapshot of {held} was taken after {words.count(saved.step, 'step')}.",
        _why_not(why)
        if why
        else "`--resume` can enter a loop only between its turns, and only outside any function.",
    ]
    if saved.turn:
        steps = words.count(saved.steps_into_turn or 0, "step")
        repeated = f", whose first {steps} it has had already" if saved.steps_into_turn else ""
        said.append(f"Start your loop from {saved.turn}{repeated}.")
    where = f"in `{saved.function}`, above its loop" if saved.function else "first"
    return " ".join([*said, f"Load it {where}, with:"])


def _why_not(event: e.NotResumable) -> str:
    return f"`--resume` cannot enter {event.what} again, because {event.why}."


def of_resuming(resumed: e.Resumed) -> str:
    """Say from which point a run was resumed."""
    if resumed.maker == "loop":
        where = f"at {resumed.turn}" if resumed.turn else "after its loop"
        return f"Resumed from a snapshot, {where}."
    if resumed.step and (part := _part_for(resumed)) and part.REPEATS_UNFINISHED_EPOCH:
        return (
            f"Resumed from a snapshot, after {words.count(resumed.epochs_done, 'epoch')}. "
            f"The {resumed.step} steps of the unfinished epoch ran again."
        )
    return f"Resumed from a snapshot, after {_epochs_and_steps(resumed)}."
