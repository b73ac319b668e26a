"""Ends the record of a cell that ran in the kernel, and took that kernel along."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from rnn_profiler_magic.capture.beacon import Beacon
from rnn_profiler_magic.common import faults
from rnn_profiler_magic.guard.parent.last_words import LOG_NAME
from rnn_profiler_magic.guard.parent.native_log import NativeLog
from rnn_profiler_magic.profiling import store
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record import file as record_file
from rnn_profiler_magic.record.record import Record


def newest_untold(notebook: str | None) -> Record | None:
    """Each is returned at most once. Older ones get their ending, and are not shown."""
    found = []
    for folder in store.folders_with(LOG_NAME, notebook):
        with faults.expected():  # it has no journal, or another kernel has just taken it
            if not store.is_running(folder):
                found.append(_ended(folder))
    return found[0] if found else None


def _ended(folder: Path) -> Record:
    log = NativeLog(os.open(folder / LOG_NAME, os.O_RDONLY), pass_on=lambda text: None)
    log.thread.join()
    (folder / LOG_NAME).unlink()
    record = record_file.read(journal := folder / store.JOURNAL_NAME)
    position = e.Position("running the cell")
    with contextlib.suppress(OSError, ValueError):  # it was on a disk that went with its runtime
        with contextlib.closing(Beacon(str(store.beacon_path(folder)))) as beacon:
            position = beacon.read()
        store.beacon_path(folder).unlink()
    last_s = max(event.time_s for event in record)
    record.append(
        e.Ended(
            last_s,
            status="crashed",
            work_kept=False,
            position=position,
            log=log.text(),
            user_line=log.user_line(),
        )
    )
    record_file.add_to_journal(journal, record.all(e.Ended)[-1])
    return record
