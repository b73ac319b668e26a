"""What TensorFlow's and JAX's traces have in common."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from rnn_profiler_magic.seam.op_session import Op

T = TypeVar("T")


def xla_op(name: str, seconds: float, launches: int, on_gpu: bool) -> Op:
    """Make an Op from the `op_name` that XLA keeps for an instruction, on either framework."""
    return Op(
        re.sub(r"\w+\(|\)", "", name),  # transpose(jvp(lstm)) is the layer lstm
        seconds,
        launches,
        is_backward="transpose(" in name or "gradient" in name,
        is_cudnn=name.endswith(("/rnn_fwd", "/rnn_bwd")),
        on_gpu=on_gpu,
    )


def new_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="rnnprofile-trace-", ignore_cleanup_errors=True)


def file_in(folder: str) -> Path:
    return next(Path(folder).rglob("*.xplane.pb"))


def own_times(events: Iterable[tuple[float, float, T]]) -> Iterator[tuple[float, T]]:
    """Given one thread's (start, duration, what), yield each one's time without its children."""
    open_events: list[tuple[float, list[float], T]] = []
    for start, duration, what in sorted(events, key=lambda event: (event[0], -event[1])):
        while open_events and open_events[-1][0] <= start:
            _, (own,), finished = open_events.pop()
            yield max(own, 0.0), finished
        if open_events:
            open_events[-1][1][0] -= duration
        open_events.append((start + duration, [duration], what))
    for _, (own,), finished in open_events:
        yield max(own, 0.0), finished
