"""Handles every exception that the package catches wholesale, so that none vanishes.

A fault is an exception that shows a bug in this package. Each traceback is appended to faults.log
in the run's folder, from the kernel and the child alike.
"""

from __future__ import annotations

import contextlib
import os
import re
import traceback
from collections import deque
from collections.abc import Callable, Iterator

from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.common.redaction import redact

_CUDA_ERROR = re.compile(r"CUDA error|CUDA_ERROR_|CUDNN_STATUS_|Failed to call \w+Rnn")

_path: str | None = None
_unwritten: deque[str] = deque(maxlen=20)  # from between runs, for the next run's folder
_seen: set[object] = set()


def log_to(path: str | None) -> None:
    global _path
    _path = path
    _seen.clear()


def handle(error: Exception, *, is_expected: bool = False) -> str:
    """Log a caught exception, and return it in words. Under RNNPROFILE_DEBUG=1, raise it instead.

    An expected exception is never raised. It comes from code that is allowed to fail, such as a
    class's own pickling or a reading that a driver lacks, and the caller can do without the result.
    """
    # A CUDA error is no bug of ours: it surfaces in whichever call comes next.
    is_from_gpu = bool(_CUDA_ERROR.search(str(error)))
    is_expected = is_expected or is_from_gpu or isinstance(error, Unsupported)
    frames = traceback.walk_tb(error.__traceback__)
    origin = (type(error), *((frame.f_code, line) for frame, line in frames))
    if origin not in _seen:  # A million objects may fail in the same way.
        _seen.add(origin)
        heading = f"{'Handled' if is_expected else 'FAULT'} in process {os.getpid()}:\n"
        _write(heading + redact("".join(traceback.format_exception(error))))
    if is_debugging() and not is_expected:
        raise error
    if isinstance(error, Unsupported):
        return str(error)
    words = redact(f"{type(error).__name__}: {error}")[:300]
    words = words.partition("\n")[0] if is_from_gpu else words
    return words if is_expected or _path is None else f"{words} (traceback in {_path})"


def telling_line(error: Exception) -> str:
    """Log an error in the user's model, and return the line of it that says the most."""
    handle(error, is_expected=True)
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    telling = (
        line for line in lines if not line.startswith(("Exception encountered", "in user code"))
    )
    return redact(next(telling, type(error).__name__))[:300]


def is_debugging() -> bool:
    return os.environ.get("RNNPROFILE_DEBUG") == "1"


@contextlib.contextmanager
def contained(consequence: str = "", note: Callable[[str], object] | None = None) -> Iterator[None]:
    """Keep a fault in our own code from reaching beyond the block.

    `note` is called with the consequence and the cause. Under RNNPROFILE_DEBUG=1 the fault is
    raised, so that it fails a test.
    """
    try:
        yield
    except Exception as error:
        cause = handle(error)
        if note is not None:
            note(f"{consequence}: {cause}")


@contextlib.contextmanager
def expected() -> Iterator[None]:
    """Log and swallow an exception from a block that may fail in normal use.

    This holds even under RNNPROFILE_DEBUG=1. So use it only around code that runs the user's
    objects, a library or a device, and use `contained` around code that should never fail.
    """
    try:
        yield
    except Exception as error:
        handle(error, is_expected=True)


def _write(entry: str) -> None:
    _unwritten.append(entry)
    if _path is not None:
        with (
            contextlib.suppress(OSError),
            open(_path, "a", encoding="utf-8", errors="replace") as file,
        ):
            while _unwritten:
                print(_unwritten.popleft(), file=file)
