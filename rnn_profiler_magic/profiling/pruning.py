"""Removes old run folders. RNNPROFILE_HOME may be any folder, so it touches only what runs made."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rnn_profiler_magic.common import faults, own_work, words
from rnn_profiler_magic.profiling import store

KEEP_BYTES = 10 * 2**30
# These two apply only to folders without a snapshot.
KEEP_DAYS = 30
KEEP_PER_NOTEBOOK = 10
_WAITING_SECONDS = 0.5
_MOST_NAMED = 3


@dataclass(frozen=True)
class _Folder:
    path: Path
    changed_at: float
    files: tuple[str, ...]  # only those that the run wrote
    size_bytes: int

    @property
    def has_snapshot(self) -> bool:
        return any(map(store.is_snapshot_name, self.files))


class Pruning:
    """Removes old folders on a thread of its own, so that a slow drive does not delay the run.

    `note` is told which snapshots are removed. `is_resuming` keeps all that the run might load.
    """

    def __init__(
        self, runs: store.RunStore, note: Callable[[str], object], is_resuming: bool = False
    ) -> None:
        self._runs, self._note, self._is_resuming = runs, note, is_resuming
        self._home = store.home()
        self._lock = threading.Lock()
        self._is_finished = False
        self._thread = own_work.in_background(self._prune)

    def finish(self) -> None:
        """Stop adding notes. Call this before the record closes.

        After this call no more snapshots are chosen for removal, because the user could not be
        told.
        """
        if not self._is_finished:
            self._thread.join(_WAITING_SECONDS)
        with self._lock:
            self._is_finished = True

    @faults.contained()
    def _prune(self) -> None:
        folders = list(_run_folders(self._home))
        expired = set(_expired(folders))
        wanted = self._wanted(folders)
        surplus = _beyond_the_size([x for x in folders if x not in expired and x not in wanted])
        going = [x for x in (*expired, *surplus) if not store.is_running(x.path)]
        snapshots = [x for x in going if x.has_snapshot]
        if snapshots and self._say(_announcement(snapshots)):
            stuck = [x for x in snapshots if not _remove(x)]
            if stuck:
                self._say(f"These old snapshots could not be removed: {_listed(stuck)}.")
        for folder in going:
            if not folder.has_snapshot:
                _remove(folder)

    def _wanted(self, folders: list[_Folder]) -> set[_Folder]:
        """Return the snapshots that someone may be about to load. They stay whatever their size."""
        snapshots = _newest_first(x for x in folders if x.has_snapshot)
        ours = [x for x in snapshots if self._runs.may_resume_from(x.path)]
        return {*snapshots[:1], *(ours if self._is_resuming else ours[:1])}

    def _say(self, text: str) -> bool:
        """Add a note, and return True if it was in time for the run's report."""
        with self._lock:
            if not self._is_finished:
                self._note(text)
            return not self._is_finished


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return [entry for entry in entries if not entry.is_symlink()]
    return []


def _run_folders(home: Path) -> Iterator[_Folder]:
    places = [x for x in _entries(home) if store.PLACE_NAME.fullmatch(x.name)]
    for folder in (x for place in places for x in _entries(place.path)):
        with contextlib.suppress(OSError):  # Another kernel may be pruning too.
            if store.FOLDER_NAME.fullmatch(folder.name) and folder.is_dir():
                files = [x for x in _entries(folder.path) if store.is_own_name(x.name)]
                sizes = {x.name: x.stat().st_size for x in files if x.is_file()}
                changed_at = folder.stat().st_mtime
                yield _Folder(Path(folder.path), changed_at, tuple(sizes), sum(sizes.values()))


def _newest_first(folders: Iterable[_Folder]) -> list[_Folder]:
    return sorted(folders, key=lambda x: (x.changed_at, x.path.name), reverse=True)


def _expired(folders: list[_Folder]) -> Iterator[_Folder]:
    counts: Counter[Path] = Counter()
    for folder in sorted(folders, key=lambda x: x.path.name, reverse=True):
        if not folder.has_snapshot:
            counts[folder.path.parent] += 1
            is_old = time.time() - folder.changed_at > KEEP_DAYS * 86400
            if is_old or counts[folder.path.parent] > KEEP_PER_NOTEBOOK:
                yield folder


def _beyond_the_size(folders: list[_Folder]) -> Iterator[_Folder]:
    """Yield the folders that do not fit within KEEP_BYTES.

    The space goes first to each cell's newest snapshot, then to older ones, and then to the rest.
    """
    by_age = _newest_first(folders)
    latest = {store.work_of(x.path): x for x in reversed(by_age) if x.has_snapshot}
    first = set(latest.values())
    room_bytes = KEEP_BYTES
    for folder in sorted(by_age, key=lambda x: (x not in first, not x.has_snapshot)):
        if folder.size_bytes <= room_bytes:
            room_bytes -= folder.size_bytes
        else:
            yield folder


def _remove(folder: _Folder) -> bool:
    """Remove the run's files, and return True on success. A folder with other files stays."""
    try:
        for name in folder.files:
            (folder.path / name).unlink(missing_ok=True)
    except OSError:
        return False
    with contextlib.suppress(OSError):
        folder.path.rmdir()
        folder.path.parent.rmdir()
    return True


def _announcement(snapshots: list[_Folder]) -> str:
    return (
        f"Old run folders hold more than {words.size(KEEP_BYTES)}, so the snapshots of "
        f"{words.count(len(snapshots), 'earlier run')} are being removed: {_listed(snapshots)}."
    )


def _listed(folders: list[_Folder]) -> str:
    named = [
        f"{x.path} ({words.size(x.size_bytes)}, from "
        f"{time.strftime('%Y-%m-%d', time.localtime(x.changed_at))})"
        for x in folders[:_MOST_NAMED]
    ]
    if more := len(folders) - len(named):
        named.append(f"and {more} more")
    return ", ".join(named)
