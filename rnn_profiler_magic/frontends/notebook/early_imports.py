"""Has the fork server import a framework while the kernel does, and not afterwards."""

from __future__ import annotations

import sys
import threading
import traceback
from typing import Any

import wrapt

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.guard.parent import launch
from rnn_profiler_magic.seam import frameworks


class _Finder:
    """It finds nothing. It only hears which module is being looked for."""

    def __init__(self) -> None:
        self._begun: set[str] = set()

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name not in frameworks.PACKAGES or name in self._begun:
            return
        importing = _under_way()
        # Libraries also look for a framework without importing it.
        if importing == [name] and threading.current_thread() is threading.main_thread():
            self._begun.add(name)
            with faults.contained():
                has_finished = launch.import_alongside(name)
                wrapt.register_post_import_hook(lambda _: has_finished(), name)


def _under_way() -> list[str]:
    frames = (frame for frame, _ in traceback.walk_stack(None))
    names = (x.f_locals["name"] for x in frames if x.f_code.co_name == "_find_and_load_unlocked")
    return [name for name in names if name in frameworks.PACKAGES]


def start() -> None:
    stop()
    sys.meta_path.insert(0, _Finder())


def stop() -> None:
    sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, _Finder)]
