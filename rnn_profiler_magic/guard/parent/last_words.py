"""Keeps what native code writes to stderr while a cell runs in the kernel, in case it aborts.

A thread would die with the kernel before it had read the last lines. So the lines pass through a
small process, which copies them to the real stderr and saves the last of them if the kernel dies.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from rnn_profiler_magic.common import faults, own_work

# This file exists while a cell runs in the kernel, and it remains if the kernel dies.
LOG_NAME = "native.log"
_STDERR = 2
_HANDING_ON_SECONDS = 0.1


@contextlib.contextmanager
def kept_in(folder: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with faults.expected():  # The disk may be full, which the snapshots will report.
            path = Path(folder, LOG_NAME)
            path.touch(mode=0o600)
            stack.callback(path.unlink, missing_ok=True)
            if os.name == "posix":
                stack.enter_context(_through_the_keeper(path))
        yield


@contextlib.contextmanager
def _through_the_keeper(path: Path) -> Iterator[None]:
    program = Path(__file__).with_name("log_keeper.py")
    with contextlib.ExitStack() as stack:
        reading, writing = os.pipe()
        with open(reading, "rb") as source, open(writing, "wb") as sink:
            keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", program, path, str(os.getpid()), str(reading)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[source.fileno()],
                start_new_session=True,  # Jupyter signals the kernel's whole process group.
            )
            stack.callback(_dismiss, keeper)
            original = os.dup(_STDERR)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, _STDERR)
            os.dup2(sink.fileno(), _STDERR)
        # Only faulthandler can tell us which signal ended the kernel.
        if not faulthandler.is_enabled():
            faulthandler.enable(_STDERR)
            stack.callback(faulthandler.disable)
        yield


def _dismiss(keeper: subprocess.Popen[bytes]) -> None:
    """Tell the keeper that the cell has ended. It stays while a subprocess still writes to it."""
    with contextlib.suppress(subprocess.TimeoutExpired, OSError):
        keeper.communicate(b"the cell has ended", _HANDING_ON_SECONDS)
    if keeper.returncode is None:
        own_work.in_background(keeper.wait)
