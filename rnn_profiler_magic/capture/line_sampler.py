"""Finds the user's lines that take time outside any model, by looking at the stack now and then."""

from __future__ import annotations

import sys
import threading
from collections import Counter, deque
from time import perf_counter

from rnn_profiler_magic.common.ownership import is_users
from rnn_profiler_magic.common.users_code import describe_line

_INTERVAL_SECONDS = 0.02
_LINES, _LEAST_SECONDS = 5, 0.1
_CLAIMABLE_SAMPLES = 50_000


class LineSampler:
    """Keeps recent samples apart, since only a step's end shows which of them belonged to it."""

    def __init__(self) -> None:
        self.is_paused = False
        self._thread_id, self._stopped = threading.get_ident(), threading.Event()
        self._recent: deque[tuple[float, tuple[str, int], float]] = deque()
        self._seconds: Counter[tuple[str, int]] = Counter()
        self._thread = threading.Thread(target=self._run, name="rnnprofile-lines", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def claim(self, since: float) -> None:
        """Drop the samples from `since` until now, whose time is already counted elsewhere."""
        while self._recent and self._recent[-1][0] >= since:
            self._recent.pop()

    def stop(self) -> tuple[tuple[str, float], ...]:
        self._stopped.set()
        self._thread.join(1)
        self._settle(keep=0)
        return tuple(
            (describe_line(*line)[:200], round(seconds, 2))
            for line, seconds in self._seconds.most_common(_LINES)
            if seconds >= _LEAST_SECONDS
        )

    def _run(self) -> None:
        before = perf_counter()
        while not self._stopped.wait(_INTERVAL_SECONDS):
            line, now = None if self.is_paused else self._users_line(), perf_counter()
            if line is not None:  # Native code may delay a sample, so the whole gap counts.
                self._recent.append((now, line, now - before))
                self._settle(keep=_CLAIMABLE_SAMPLES)
            before = now

    def _settle(self, keep: int) -> None:
        while len(self._recent) > keep:
            _, line, seconds = self._recent.popleft()
            self._seconds[line] += seconds  # type: ignore[assignment]

    def _users_line(self) -> tuple[str, int] | None:
        frame = sys._current_frames().get(self._thread_id)
        while frame is not None:
            name = frame.f_globals.get("__name__")
            if name == "rnn_profiler_magic.guard.execution":
                return None
            if is_users(name):
                return frame.f_code.co_filename, frame.f_lineno or 0
            frame = frame.f_back
        return None
