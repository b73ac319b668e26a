"""A script runs in a session of its own, so the command's signals have to be passed on to it."""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from rnn_profiler_magic.common.interrupts import PASSED_ON


@contextlib.contextmanager
def passed_on(
    send: Callable[[int], None], members: Callable[[], list[psutil.Process]]
) -> Iterator[None]:
    handlers: dict[int, Any] = dict.fromkeys(PASSED_ON, lambda number, _: send(number))
    if sys.platform != "win32":
        handlers[signal.SIGTSTP] = lambda number, _: _pause(number, members())
    with contextlib.ExitStack() as stack:
        for number, handler in handlers.items():
            is_ignored = signal.getsignal(number) == signal.SIG_IGN  # under nohup, say
            if not is_ignored and threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _pause(number: int, processes: list[psutil.Process]) -> None:
    """Ctrl-Z: stop them and then this process, until the shell continues it."""
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.suspend()
    handler = signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.signal(number, handler)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.resume()
