"""How to go on from a run's snapshots, and from which one a run went on."""

from __future__ import annotations

from rnn_profiler_magic.common import words
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.layers import Names
from rnn_profiler_magic.record.record import Record
from rnn_profiler_magic.record.summary import Summary

# For a run of an earlier release, which did not note what its optimizer needs.
_USUAL_PREPARING = ("{}.optimizer.build({}.trainable_variables)",)


def of_run(summary: Summary) -> list[str]:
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
    again = f"run the {summary.terms.job} again with `{summary.terms.command} --resume`."
    if saved.maker == "loop":
        where = f"before {saved.turn}" if saved.turn else "after the loop's last turn"
        return (
            f"A snapshot of the loop's models, optimizers and variables was taken {where}. "
            f"To continue from it, {again}"
        )
    where = f"after {words.count(saved.epochs_done, 'epoch')}"
    where += f" and {words.count(saved.step, 'step')}" if saved.step else ""
    if saved.maker == "lightning":
        return (
            f"A Lightning checkpoint was taken {where}. To continue from it, {again} "
            f"Or give `fit` the argument `ckpt_path={saved.path!r}`."
        )
    training = summary.training_of(saved.fit)
    model = (training.names if training else Names()).model
    where += f" of fit {saved.fit}" * (saved.fit > 1)
    taken = f"A snapshot of `{model}`'s weights and optimizer was taken {where}."
    preparing = getattr(saved, "preparing", ()) or _USUAL_PREPARING
    lines = [
        *(each.replace("{}", model) for each in preparing),
        f"{model}.load_weights({saved.path!r})",
    ]
    loading = f"`{'; '.join(lines)}`"
    if summary.record.last(e.Ranked):
        return f"{taken} Have every worker load the same one, as with {loading}."
    return f"{taken} To continue from it, {again} Or load it with {loading}."


def loading_by_hand(record: Record, saved: e.SnapshotSaved) -> str:
    """The sentences that lead up to its line."""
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
    if resumed.maker == "loop":
        where = f"at {resumed.turn}" if resumed.turn else "after its loop"
        return f"Resumed from a snapshot, {where}."
    said = f"Resumed from a snapshot, after {words.count(resumed.epochs_done, 'epoch')}"
    if resumed.step and resumed.maker == "lightning":
        return f"{said} and {words.count(resumed.step, 'step')}."
    return f"{said}." + f" The {resumed.step} steps of the unfinished epoch ran again." * bool(
        resumed.step
    )
