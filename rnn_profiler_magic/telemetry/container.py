"""Tells how much RAM this process may use, taking its container's limit into account."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil


class _Files(NamedTuple):
    """The names of the files and counters in one version of Linux's control groups."""

    folder: str
    limit: str
    usage: str
    cache: tuple[str, ...]  # in memory.stat. It counts as used, but Linux frees it on demand
    events: str


_BY_CONTROLLER = {
    "memory": _Files(
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_inactive_file", "total_active_file"),
        "memory.oom_control",
    ),
    "": _Files(
        "", "memory.max", "memory.current", ("inactive_file", "active_file"), "memory.events"
    ),
}


class MemoryAllowance:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root, self._groups = root, list(_groups(root))
        total = psutil.virtual_memory().total
        self._limits = {
            (folder, files): int(text)
            for folder, files in self._groups
            if (text := _read(folder / files.limit).strip()).isdigit() and int(text) < total
        }

    @property
    def limit_bytes(self) -> int | None:
        """The container's limit, or None if only the host's memory limits this process."""
        return min(self._limits.values(), default=None)

    def free_bytes(self) -> int:
        free = [int(psutil.virtual_memory().available)]
        for (folder, files), limit in self._limits.items():
            stats = _counts(folder / "memory.stat")
            cache = sum(stats.get(name, 0) for name in files.cache)
            free.append(limit - int(_read(folder / files.usage) or 0) + cache)
        return max(0, min(free))

    def oom_kills(self) -> int:
        """Count the processes that Linux has killed for lack of memory.

        The count is that of this process's control group if it keeps one, and otherwise the whole
        machine's.
        """
        paths = [
            *(folder / files.events for folder, files in self._groups),
            self._root / "proc/vmstat",
        ]
        return next((x["oom_kill"] for x in map(_counts, paths) if "oom_kill" in x), 0)


def _groups(root: Path) -> Iterator[tuple[Path, _Files]]:
    """Yield this process's control group and those above it.

    All are needed, because a container mounts its own group as the top one.
    """
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        for controller in _BY_CONTROLLER.keys() & controllers.split(","):
            files, own = _BY_CONTROLLER[controller], PurePosixPath(name.lstrip("/"))
            for group in (own, *own.parents):
                yield root / "sys/fs/cgroup" / files.folder / group, files


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _counts(path: Path) -> dict[str, int]:
    return {name: int(count) for name, count in map(str.split, _read(path).splitlines())}
