"""Chooses the snapshots that a run may resume from, and removes those that are no longer needed."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from rnn_profiler_magic.common.errors import ResumeRefused
from rnn_profiler_magic.guard.parent.job import Job
from rnn_profiler_magic.profiling import store
from rnn_profiler_magic.profiling.store import RunStore
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record import file as record_file
from rnn_profiler_magic.record.record import Record
from rnn_profiler_magic.report import snapshot_offers
from rnn_profiler_magic.snapshots import writer
from rnn_profiler_magic.snapshots.loops import rewriting


def candidates(runs: RunStore, job: Job) -> tuple[str, ...]:
    """Return the snapshots that --resume may use, or raise ResumeRefused with the reason."""
    found = [path for path in runs.snapshots() if job.resumes_after_edit or runs.is_own(path)]
    own = [path for path in found if not runs.is_another_cells(path)]
    ended = [path for path in own if not store.is_running(path.parent)]
    loops = {site.file_name for site in rewriting.sites_in(job.code.tree)}
    usable = [x for x in ended if x.name in {*writer.FIT_FILES, *loops}]
    if usable and job.rank:
        raise ResumeRefused(
            "each worker takes its snapshots at its own time, so they would resume out of step. "
            f"Have them all load one, such as `model.load_weights({str(usable[0])!r})`."
        )
    if usable:
        return tuple(map(str, usable))
    if own and not ended:
        why = f"the snapshot {own[0]} belongs to a run that is still going."
    elif offer := _other_way(filter(runs.is_own, ended)):
        why = f"{offer}\n"
    elif ended:
        why = f"the snapshot {ended[0]} is from a loop that this {job.terms.job} does not have."
    elif found:
        why = f"this cell has no snapshot. {found[0]} holds another cell's work."
    else:
        why = (
            f"there is no snapshot of {job.same_work} to resume from in {store.home()}. A run that "
            "finishes removes its own."
        )
    raise ResumeRefused(f"{why} Nothing has run; remove --resume to start afresh.")


def _other_way(snapshots: Iterable[Path]) -> str | None:
    """Explain how to load the newest snapshot that --resume cannot load by itself."""
    for path in (x for x in snapshots if x.name in writer.LOADED_BY_HAND):
        with contextlib.suppress(OSError, ValueError):
            record = record_file.read(path.with_name(store.JOURNAL_NAME))
            for saved in reversed(record.all(e.SnapshotSaved)):
                if saved.loading_source:
                    return (
                        f"{snapshot_offers.loading_by_hand(record, saved)}\n{saved.loading_source}"
                    )
    return None


def of_a_retry(record: Record) -> tuple[str, ...]:
    """Return the snapshots from which a retry can continue the attempt that crashed."""
    saved = [Path(each.path).parent for each in record.all(e.SnapshotSaved)]
    found = (path for folder in saved[-1:] for path in folder.glob("snapshot.*"))
    whole = (path for path in found if path.suffix != ".partial")
    return tuple(str(path) for path in whole if path.name not in writer.LOADED_BY_HAND)


def note_if_borrowed(runs: RunStore, record: Record) -> None:
    """Add a note if the run resumed from a snapshot of another folder or of other code."""
    resumed = [Path(each.path) for each in record.all(e.Resumed)]
    if not all(map(runs.is_from_here, resumed)):
        record.note("The snapshot was made by the same cell in another working folder.")
    if not all(map(runs.is_own, resumed)):
        record.note(
            "The snapshot was made by a cell with other text: this one before an edit, or "
            "another in this notebook. So it is not removed."
        )


def remove_spent(runs: RunStore, record: Record, folder: Path | None) -> None:
    """Remove the snapshots of a finished run, because they are older than its final weights."""
    resumed, saved = record.all(e.Resumed), record.all(e.SnapshotSaved)
    paths = [each.path for each in resumed] + [each.path for each in saved]
    last_fit = next((x for x in reversed(record.all(e.FitEnded)) if x.fit > 0), None)
    # Code that catches an interrupt ends without an error, although its training is unfinished.
    if paths and (
        (last_fit and not last_fit.is_finished) or (saved and saved[-1].is_after_failure)
    ):
        record.note(
            "Training was cut short without raising an error, so its snapshot is kept. "
            f"Add `--resume` to continue from {paths[-1]}."
        )
        return
    folders = {Path(each.path).parent for each in resumed if runs.is_own(Path(each.path))}
    for spent in filter(None, {folder, *folders}):
        for path in spent.glob("snapshot.*"):
            with contextlib.suppress(OSError):
                os.remove(path)
