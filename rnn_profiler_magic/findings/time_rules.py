"""Rules about where a loop's time goes, other than into its layers."""

from __future__ import annotations

from rnn_profiler_magic.common import words
from rnn_profiler_magic.common.users_code import place_and_code
from rnn_profiler_magic.findings import wording
from rnn_profiler_magic.findings.finding import Finding
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.record.training import Training

WAITING_SHARE = 0.3
PAUSE_SHARE = 0.2
OTHER_CODE_SHARE = 0.5
_ENOUGH_STEPS, _ENOUGH_SECONDS = 10, 0.5


def rank_by_time(summary: Summary, lost_s: float) -> float:
    """Rank a finding by the speed-up from saving `lost_s`, above those that measured nothing."""
    return 4 + 1 / max(0.01, 1 - lost_s / summary.own_s)


def _has_enough_steps(training: Training) -> bool:
    return training.steady_steps >= _ENOUGH_STEPS and training.steady_s >= _ENOUGH_SECONDS


def input_bound(summary: Summary, training: Training) -> Finding | None:
    part, fit = training.input_share, training.fit
    # With arrays, the wait is the framework's own slicing, and there is no pipeline to edit.
    if (
        part is None
        or part < WAITING_SHARE
        or fit.data_kind == "arrays"
        or not _has_enough_steps(training)
    ):
        return None
    edit = wording.of(training.survey).input_bound(training)
    evidence = (
        f"{words.share(part)} of the time of steady steps was spent waiting for the next batch."
    )
    return Finding(
        "input-bound",
        "Training waits for its input",
        evidence,
        edit,
        changes_maths=False,
        rank=rank_by_time(summary, part * training.steady_s),
    )


def pause(summary: Summary, training: Training) -> Finding | None:
    evidence, edit = pause_evidence(training), wording.of(training.survey).pause(training)
    if evidence is None or edit is None:
        return None
    rank = pause_rank(summary, training)
    return Finding("pause", "Training paused", evidence, edit, changes_maths=False, rank=rank)


def pause_evidence(training: Training) -> str | None:
    """Describe the pauses, or return None if they are too short to matter."""
    pauses = training.pauses
    paused_s = sum(each.seconds for each in pauses)
    loop_s = training.steady_s + sum(each.seconds for each in pauses if each.step is None)
    if paused_s < 1 or paused_s < PAUSE_SHARE * loop_s:
        return None
    longest = max(pauses, key=lambda each: each.seconds)
    where = f"at step {longest.step} of" if longest.step else "after the last step of"
    return (
        f"{words.count(len(pauses), 'pause')} took {words.seconds(paused_s)}. The longest, of "
        f"{words.seconds(longest.seconds)}, came {where} epoch {longest.epoch}. A step takes "
        f"{words.seconds(training.median_step_s)}."
    )


def pause_rank(summary: Summary, training: Training) -> float:
    """Rank a pause below a fallback, since an autotuner stalls for longer after other slow work."""
    return 3 + sum(each.seconds for each in training.pauses) / summary.own_s


def other_code(summary: Summary, training: Training) -> Finding | None:
    spent_s = summary.seconds["rest of the cell"]
    if spent_s < 2 or spent_s < OTHER_CODE_SHARE * summary.own_s or not summary.lines:
        return None
    lines = "; ".join(f"{words.seconds(took)} at `{line}`" for line, took in summary.lines[:3])
    return Finding(
        "other-code",
        f"Most of the time went to {place_and_code(summary.lines[0][0])[0]}, outside the model",
        f"{words.share(spent_s / summary.own_s)} of the time was neither training nor inference. "
        f"By sampling: {lines}.",
        "do that work once and keep its result, or do it on whole arrays instead of in a loop",
        changes_maths=False,
        rank=rank_by_time(summary, spent_s),
    )


RULES = (input_bound, pause, other_code)
