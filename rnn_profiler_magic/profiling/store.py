"""Names and finds the folders in which runs keep their journals and snapshots."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import tempfile
import time
from pathlib import Path

import platformdirs
import psutil

from rnn_profiler_magic.common.ownership import working_folder
from rnn_profiler_magic.guard.parent.last_words import LOG_NAME

JOURNAL_NAME = "record.jsonl"
FAULT_LOG_NAME = "faults.log"
# Nothing else is named like this, so the two names together prove that a folder is a run's.
PLACE_NAME = re.compile(r"[0-9a-f]{12}(-[0-9a-f]{12})?")
FOLDER_NAME = re.compile(r"\d{16}-[0-9a-f]{12}-\d+-(([0-9a-f]{12})?\.)?[a-z0-9_]{8}")
_OTHER_NAMES = (JOURNAL_NAME, FAULT_LOG_NAME, LOG_NAME, "partial.weights.h5")


def home() -> Path:
    chosen = os.environ.get("RNNPROFILE_HOME")
    default = platformdirs.user_state_path("rnn_profiler_magic", appauthor=False)
    return (Path(chosen).expanduser().absolute() if chosen else default) / "runs"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def is_snapshot_name(name: str) -> bool:
    return name.startswith("snapshot.")


def is_own_name(name: str) -> bool:
    """Return True if a run writes a file of this name into its folder."""
    return is_snapshot_name(name) or name in _OTHER_NAMES or name.endswith(".partial")


def work_of(folder: Path) -> tuple[str, str]:
    """Return a key that is the same for all runs of one cell's text in one notebook."""
    return folder.parent.name, folder.name.split("-")[1]


def beacon_path(folder: Path) -> Path:
    """Return a path on the local disk, because a mounted drive may not map files into memory."""
    return Path(tempfile.gettempdir(), f"rnnprofile-{folder.name}.beacon")


class RunStore:
    """Manages the run folders of one notebook.

    Each is named <time>-<text>-<kernel's pid>-<id>.<random>, where <text> is a digest of the cell's
    text, and <id> is a digest of the id that some front ends give a cell.
    """

    def __init__(self, notebook: str | None, source: str, cell_id: str | None = None) -> None:
        self._id = _digest(cell_id) if cell_id else ""
        self._cell, self.is_named = _digest(source.strip()), notebook is not None
        # Without a notebook's name, only runs of the same code are known to be the same work.
        place = _digest(notebook or f"{working_folder()}\n{self._cell}")
        self._path = home() / (place if notebook else f"{self._cell}-{place}")
        self._places = [self._path.name, place]  # The first release's names left out the cell.

    def new_folder(self) -> Path:
        for folder in (home(), self._path):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        prefix = f"{time.time_ns() // 1000}-{self._cell}-{os.getpid()}-{self._id}."
        return Path(tempfile.mkdtemp(prefix=prefix, dir=self._path))

    def snapshots(self) -> list[Path]:
        """Return this cell's snapshots and then the notebook's others, each newest first."""
        name = "snapshot.*"
        found = self._snapshots_in(self._places, name)
        if not (found or self.is_named) and os.environ.get("RNNPROFILE_HOME"):
            # A new runtime may start in another working folder.
            found = self._snapshots_in([f"{self._cell}-*"], name)
        whole = (path for path in found if path.suffix != ".partial")
        return sorted(whole, key=lambda path: not self.is_own(path))

    def may_resume_from(self, folder: Path) -> bool:
        """Return True if `snapshots` might look in this run folder."""
        place = folder.parent.name
        return place in self._places or (not self.is_named and place.startswith(f"{self._cell}-"))

    def is_from_here(self, snapshot: Path) -> bool:
        return snapshot.parent.parent.name in self._places

    def is_own(self, snapshot: Path) -> bool:
        """Return True if this cell, the same text or the same script arguments made it."""
        return self.is_of_same_text(snapshot) or bool(self._id and self._id == _id_of(snapshot))

    def is_surely_own(self, snapshot: Path) -> bool:
        """Return True if the snapshot cannot come from another notebook with the same cell."""
        is_same_cell = bool(self._id) and self._id == _id_of(snapshot)
        return self.is_named or is_same_cell or _kernel_of(snapshot.parent) == psutil.Process()

    def is_of_same_text(self, snapshot: Path) -> bool:
        return f"-{self._cell}-" in snapshot.parent.name

    def is_another_cells(self, snapshot: Path) -> bool:
        """Return True if another cell surely made it, rather than this cell before an edit."""
        return bool(self._id and _id_of(snapshot)) and not self.is_own(snapshot)

    def _snapshots_in(self, places: list[str], name: str) -> list[Path]:
        found = {path for place in places for path in home().glob(f"{place}/*/{name}")}
        return sorted(found, key=lambda path: path.parent.name, reverse=True)


def _id_of(snapshot: Path) -> str:
    return snapshot.parent.name.split("-", 3)[-1].rpartition(".")[0]


def folders_with(name: str, notebook: str | None) -> list[Path]:
    """Return the notebook's run folders that hold this file, newest first.

    Without a notebook's name, return those of every cell that ran in this working folder.
    """

    def is_from_here(place: str) -> bool:
        cell, _, rest = place.partition("-")
        return rest == _digest(f"{working_folder()}\n{cell}")

    paths = home().glob(f"{_digest(notebook) if notebook else '*-*'}/*/{name}")
    found = [x.parent for x in paths if notebook or is_from_here(x.parent.parent.name)]
    return sorted(found, key=lambda folder: folder.name, reverse=True)


def is_running(folder: Path) -> bool:
    """Return True if the run is still going on this machine.

    The beacon alone does not prove that, because a killed kernel leaves its beacon behind.
    """
    return _kernel_of(folder) is not None and beacon_path(folder).exists()


def _kernel_of(folder: Path) -> psutil.Process | None:
    """Return the run's kernel, or None if it has ended, even if its pid has been reused."""
    with contextlib.suppress(ValueError, psutil.Error):
        began, _, pid, _ = folder.name.split("-", 3)
        process = psutil.Process(int(pid))
        if (
            process.create_time() < int(began) / 1e6 + 2
            and process.status() != psutil.STATUS_ZOMBIE
        ):
            return process
    return None
