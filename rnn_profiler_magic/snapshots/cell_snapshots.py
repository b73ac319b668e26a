"""Holds what all the snapshots of one cell share: the writer, and the run to resume."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from rnn_profiler_magic.capture.recorder import Recorder
from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.atomic_files import write_whole
from rnn_profiler_magic.common.errors import ResumeRefused
from rnn_profiler_magic.record.events import Resumed
from rnn_profiler_magic.snapshots import origin
from rnn_profiler_magic.snapshots.writer import Writer

T = TypeVar("T")
_AFTER_A_REFUSAL = " Nothing was loaded. Remove --resume to train without it"


def refusal(path: str, why: str, other_way: str = "") -> ResumeRefused:
    """Return the error for a snapshot that cannot be used. `why` follows "the snapshot PATH"."""
    return ResumeRefused(f"the snapshot {path} {why}.{_AFTER_A_REFUSAL}{other_way}.")


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn the errors that a damaged snapshot raises in this block into ResumeRefused."""
    try:
        yield
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, zipfile.BadZipFile) as error:
        raise ResumeRefused(f"the snapshot {path} cannot be read: {error}.") from None


def check_version(saved: int, newest: int) -> None:
    """Refuse a format that this release does not know. Call it within `reading`."""
    if saved > newest:
        raise ValueError("a newer release wrote it")


class CellSnapshots:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.writer = recorder, Writer(recorder)
        self.is_in_a_loop = False  # A loop of the cell is running, and takes its own snapshots.
        self.is_in_a_trainer = False  # Lightning's fit is running, and takes its own snapshots.
        self.has_kept_a_failure = False
        self.resumed_folder: Path | None = None
        self.used: set[str] = set()  # These files have been resumed, and are not loaded again.
        self._has_refused = False

    @property
    def are_taken(self) -> bool:
        return self.recorder.plan.run_folder is not None

    @property
    def may_start_over(self) -> bool:
        """True if a snapshot that does not fit is ignored, instead of ending the cell."""
        return self.recorder.plan.is_retry or self.resumed_folder is not None

    def path_of(self, name: str) -> str:
        return str(Path(self.recorder.plan.run_folder or "", name))

    def candidates(self, names: Sequence[str]) -> list[list[str]]:
        """Return the paths of the snapshots with these names, grouped by run.

        Once a run has been resumed, only that run's snapshots are returned.
        """
        runs: dict[Path, list[str]] = {}
        for path in map(Path, self.recorder.plan.resume_from):
            is_wanted = path.name in names and path.name not in self.used
            if is_wanted and self.resumed_folder in (None, path.parent):
                runs.setdefault(path.parent, []).append(str(path))
        return [sorted(each, key=lambda x: names.index(Path(x).name)) for each in runs.values()]

    def first_that_fits(self, names: Sequence[str], attempt: Callable[[list[str]], T]) -> T | None:
        """Call `attempt` with each run's snapshots, and return the first result.

        `attempt` raises ResumeRefused for snapshots that come from a different training run.
        """
        refusals: list[ResumeRefused] = []
        for paths in self.candidates(names):
            try:
                found = attempt(paths)
            except ResumeRefused as refused:
                refusals.append(refused)
            else:
                if refusals:
                    self.pass_over(refusals[0])
                return found
        if refusals:
            self.refuse(refusals[0])
        return None

    def refuse(self, refused: ResumeRefused) -> None:
        self._has_refused = True
        if not self.may_start_over:
            raise refused
        self.pass_over(refused)

    def pass_over(self, refused: ResumeRefused) -> None:
        self.recorder.note(f"A snapshot was ignored: {refused}".partition(_AFTER_A_REFUSAL)[0])

    def objection(
        self, path: str, saved: Sequence[origin.Origin], own: origin.Origin
    ) -> str | None:
        """Say why the snapshot does not fit a run that starts in `own`, or return None."""
        if Path(path).parent == self.resumed_folder:
            return None
        return origin.objection(saved, own, path in self.recorder.plan.surely_own)

    def resumed(self, event: Resumed) -> None:
        self.resumed_folder = Path(event.path).parent
        self.recorder.emit(dataclasses.replace(event, time_s=self.recorder.now()))

    def carry_over(self, snapshot: Path) -> None:
        """Copy a resumed snapshot into this run's folder, so that this run can be resumed too."""
        if self.are_taken and (own := self.path_of(snapshot.name)) != str(snapshot):
            with faults.expected():
                copy = functools.partial(write_whole, own, snapshot.read_bytes())
                self.writer.write(copy, None)

    @contextlib.contextmanager
    def own_work(self) -> Iterator[None]:
        """Wrap the taking of a snapshot between two steps. An error in it becomes a note."""
        recorder, began = self.recorder, time.perf_counter()
        consequence = "A snapshot could not be saved"
        if (loop := recorder.open_series) is not None:
            loop.report_steps()
        recorder.beacon.set("writing a snapshot")
        with loop.own_work(consequence) if loop else faults.contained(consequence, recorder.note):
            yield
        recorder.lines.claim(began)
        recorder.beacon.set("running the cell")

    @contextlib.contextmanager
    def keeping_a_failure(self) -> Iterator[None]:
        """Wrap the writing of held snapshots after the cell has failed."""
        with self.own_work():
            yield
            self.has_kept_a_failure = True

    def close(self, error: BaseException | None) -> None:
        self.writer.close()
        paths, is_settled = self.recorder.plan.resume_from, self.resumed_folder or self._has_refused
        if paths and not is_settled and not isinstance(error, ResumeRefused):
            self.recorder.note(
                f"The snapshot {paths[0]} was not used: the cell never reached its fit or loop."
            )
