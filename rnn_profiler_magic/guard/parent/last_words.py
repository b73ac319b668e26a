"""Keeps what native code writes to stderr while a cell runs in the kernel, in case it aborts.

A thread would die with the kernel before it had read the last lines. So they pass through a small
process, which hands them on as before, and writes the last of them to a file if the kernel dies.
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

LOG_NAME = "native.log"  # it exists while such a cell runs, and after one that ended its kernel
_STDERR = 2
_HANDING_ON_SECONDS = 0.1


@contextlib.contextmanager
def kept_in(folder: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with faults.expected():  # such as a full disk, which the snapshots will report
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
                start_new_session=True,  # Jupyter signals the kernel's whole group
            )
            stack.callback(_dismiss, keeper)
            original = os.dup(_STDERR)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, _STDERR)
            os.dup2(sink.fileno(), _STDERR)
        if not faulthandler.is_enabled():  # it names the signal, which nobody else can tell us
            faulthandler.enable(_STDERR)
            stack.callback(faulthandler.disable)
        yield


def _dismiss(keeper: subprocess.Popen[bytes]) -> None:
    """It lives on while a subprocess of the cell still writes through it."""
    with contextlib.suppress(subprocess.TimeoutExpired, OSError):
        keeper.communicate(b"the cell has ended", _HANDING_ON_SECONDS)
    if keeper.returncode is None:
        own_work.in_background(keeper.wait)
