"""Writes snapshots to the drive in a thread, so that a slow drive does not hold training up."""

from __future__ import annotations

import dataclasses
import functools
import threading
import time
from collections.abc import Callable

from rnn_profiler_magic.capture.recorder import Recorder
from rnn_profiler_magic.common import faults, interrupts, own_work
from rnn_profiler_magic.record.events import SnapshotSaved
from rnn_profiler_magic.snapshots.schedule import Schedule

# These are the names of the snapshots in a run's folder.
KERAS_FILE = "snapshot.weights.h5"
LIGHTNING_FILE = "snapshot.ckpt"
TORCH_FILE = "snapshot.pt"
FIT_FILES = (KERAS_FILE, LIGHTNING_FILE)  # --resume loads these into a call of fit.
LOADED_BY_HAND = (TORCH_FILE,)  # The user loads these, because their loop cannot be resumed.

_WRITING_SECONDS = 0.25  # Training waits this long for a write, and then goes on.
_LAST_WRITING_SECONDS = 15  # This is less than the time a cell gets to stop after its timeout.


def loop_file_name(digest: str) -> str:
    return f"snapshot.loop-{digest}.zip"


class Writer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self.schedule = recorder, Schedule(recorder.plan.snapshot_every_s)
        self._thread: threading.Thread | None = None

    def is_due(self, at_epoch_end: bool) -> bool:
        return self.schedule.is_due(at_epoch_end) and self.is_idle()

    def is_idle(self) -> bool:
        return not (self._thread and self._thread.is_alive())

    def write_or_hold(self, schedule: Schedule, take: Callable[[bool], None]) -> None:
        """At an epoch's end, call `take(True)` to write a snapshot or `take(False)` to hold one.

        A held snapshot stays in memory, and is written only if the cell fails.
        """
        if schedule.is_due(at_epoch_end=True) and self.is_idle():
            take(True)
        elif schedule.can_hold_one():
            take(False)

    def write(self, to_drive: Callable[[], object], saved: SnapshotSaved | None) -> None:
        """Run `to_drive` after any earlier write, and record `saved` if it succeeds."""
        self._thread = own_work.in_background(
            functools.partial(self._write, to_drive, saved, self._thread)
        )
        self._thread.join(_WRITING_SECONDS if self._recorder.plan.snapshot_every_s else None)

    def close(self) -> None:
        if self._thread is not None and not _waited_for(self._thread):
            self._recorder.note("The cell ended before its last snapshot had reached the drive.")

    def _write(
        self,
        to_drive: Callable[[], object],
        saved: SnapshotSaved | None,
        earlier: threading.Thread | None,
    ) -> None:
        if earlier is not None:
            earlier.join()
        try:
            to_drive()
        except Exception as error:
            cause = faults.handle(error, is_expected=isinstance(error, OSError))
            self._recorder.note(f"A snapshot could not be saved: {cause}")
            return
        if saved is not None:
            self._recorder.emit(dataclasses.replace(saved, time_s=self._recorder.now()))


def _waited_for(writer: threading.Thread) -> bool:
    """Wait for the thread, and return whether it has finished.

    An interrupt ends the wait, because a child that ignored it would be killed.
    """
    deadline, interrupted = time.monotonic() + _LAST_WRITING_SECONDS, threading.Event()
    with interrupts.handled_by(interrupted.set):
        while writer.is_alive() and not interrupted.is_set() and time.monotonic() < deadline:
            writer.join(0.05)
    return not writer.is_alive()
