"""Runs a script for the command line: lends it streams, passes on signals, and awaits its exit."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import psutil

from rnn_profiler_magic.capture.plan import Plan
from rnn_profiler_magic.common.interrupts import PASSED_ON
from rnn_profiler_magic.common.job_terms import SCRIPT, JobTerms
from rnn_profiler_magic.crossing.settings import Surroundings
from rnn_profiler_magic.guard import messages as m
from rnn_profiler_magic.guard.parent.guard import Conditions, Guard
from rnn_profiler_magic.guard.parent.job import Job, JobResult, ended_by
from rnn_profiler_magic.guard.parent.launch import Preparation
from rnn_profiler_magic.telemetry.host import ProcessTree


@dataclass(kw_only=True)
class ScriptJob(Job):
    descriptors: Sequence[int]  # its standard input, output and error
    stdout: m.StreamInfo
    stderr: m.StreamInfo

    @property
    def terms(self) -> JobTerms:
        return SCRIPT

    @property
    def same_work(self) -> str:
        return "this script with these arguments"

    @property
    def facts(self) -> dict[str, str]:
        return {"script": os.path.basename(self.code.filename)}

    async def attempt(self, plan: Plan, conditions: Conditions) -> JobResult:
        conditions.warn_of_the_guard()
        said, captured = m.Outcome(), None

        def handle(message: m.ForJob) -> None:
            nonlocal said, captured
            match message:
                case m.Outcome():  # The script has yet to close its files and exit.
                    said = message
                case m.CapturedFit():
                    captured = message
                case m.Question(request=m.Prompt(text, is_secret)):
                    guard.answer(message, functools.partial(self.frontend.ask, text, is_secret))
                case m.Written():
                    self.frontend.output(message)

        surroundings = Surroundings.read().on_devices(conditions.devices)
        order = m.RunScript(
            code=self.code,
            plan=plan,
            stdout=self.stdout,
            stderr=self.stderr,
            surroundings=surroundings,
        )
        # Nothing is imported ahead, because a script may set variables before its imports.
        preparation = Preparation.bare(conditions.devices)
        with Guard(conditions, preparation, plan.beacon_path, self.descriptors) as guard:
            supervisor = guard.start(order)
            guard.enter_context(
                _passing_signals_on(supervisor.pass_on, guard.child.process.members)
            )
            supervisor.wait(handle, _has_written(supervisor.tree))
            code, stopped_for = supervisor.own_exit_code(), supervisor.stopped_for()
            # A library that fails may call exit(1). That is a crash, unlike os._exit(0).
            if code is None or (code and not said.error_text and not stopped_for):
                return JobResult(supervisor.ending(), captured=captured)
            outcome = dataclasses.replace(said, value=code)
            ended = ended_by(outcome, stopped_for, conditions.record.now(), guard.child.log.text())
            return JobResult(ended, outcome, captured)


def _has_written(tree: ProcessTree) -> Callable[[], bool]:
    """Return a function that says whether the script has written anything since the last check.

    A script's output bypasses the supervisor, but it still shows that the script has not stalled.
    """
    writes, checked_at = 0, time.monotonic()

    def check() -> bool:
        nonlocal writes, checked_at
        before = writes
        if time.monotonic() - checked_at >= 1:
            checked_at = time.monotonic()
            with contextlib.suppress(psutil.Error, AttributeError):  # macOS does not count writes.
                writes = sum(x.io_counters().write_count for x in tree.processes(max_age_s=1))
        return writes != before

    return check


@contextlib.contextmanager
def _passing_signals_on(
    send: Callable[[int], None], members: Callable[[], list[psutil.Process]]
) -> Iterator[None]:
    """Pass the command's signals on to the script, which runs in a session of its own."""
    handlers: dict[int, Any] = dict.fromkeys(PASSED_ON, lambda number, _: send(number))
    if sys.platform != "win32":
        handlers[signal.SIGTSTP] = lambda number, _: _pause(number, members())
    with contextlib.ExitStack() as stack:
        for number, handler in handlers.items():
            # nohup ignores SIGHUP, for example.
            is_ignored = signal.getsignal(number) == signal.SIG_IGN
            if not is_ignored and threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _pause(number: int, processes: list[psutil.Process]) -> None:
    """Handle Ctrl-Z: stop the processes and then this one, until the shell continues it."""
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.suspend()
    handler = signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.signal(number, handler)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.resume()
