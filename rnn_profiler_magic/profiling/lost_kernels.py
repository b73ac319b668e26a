"""Completes the record of a cell that crashed the kernel in which it ran."""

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
    """Return the newest run that crashed its kernel and has not been reported yet.

    A run is returned at most once. Older ones have their records completed, but are not shown.
    """
    found = []
    for folder in store.folders_with(LOG_NAME, notebook):
        # The folder may have no journal, or another kernel may have just taken it.
        with faults.expected():
            if not store.is_running(folder):
                found.append(_ended(folder))
    return found[0] if found else None


def _ended(folder: Path) -> Record:
    log = NativeLog(os.open(folder / LOG_NAME, os.O_RDONLY), pass_on=lambda text: None)
    log.thread.join()
    (folder / LOG_NAME).unlink()
    record = record_file.read(journal := folder / store.JOURNAL_NAME)
    position = e.Position("running the cell")
    # The beacon's disk may have been lost along with the runtime.
    with contextlib.suppress(OSError, ValueError):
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
