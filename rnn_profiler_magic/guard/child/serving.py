"""Starts the guarded process, which receives one order and carries it out.

Its standard input and output are the channel to the parent, and its standard error is the log.
"""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import json
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

from rnn_profiler_magic.common import interrupts, redaction
from rnn_profiler_magic.guard.channel import Channel
from rnn_profiler_magic.guard.child import run_cell, run_script
from rnn_profiler_magic.guard.child.link import Link
from rnn_profiler_magic.guard.messages import (
    Failed,
    FromChild,
    GetReady,
    RunCell,
    RunReplay,
    RunScript,
    SecretSet,
    ToChild,
)
from rnn_profiler_magic.seam import framework_objects, standing_hooks


def main() -> NoReturn:
    """Serve as a fresh interpreter. The command line holds what a fork server would pass."""
    imports, streams = json.loads(sys.argv[1])
    if sys.platform == "win32":
        import msvcrt

        streams = [msvcrt.open_osfhandle(handle, 0) for handle in streams]
    serve(imports, streams=streams)


def serve(
    imports: Sequence[str] = (), ipython: Any = None, streams: Sequence[int] = ()
) -> NoReturn:
    """Carry out one order and exit. `streams` are a script's standard input, output and error."""
    link = exit_code = None
    try:
        channel: Channel[FromChild, ToChild] = Channel(os.dup(0), os.dup(1))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        link = Link(channel)
        _prepare_process()
        order = channel.receive()
        for module in imports:
            importlib.import_module(module)
        problems: list[str] = []
        standing_hooks.install()
        framework_objects.become_child(problems.append)
        if isinstance(order, GetReady):
            ready = run_cell.get_ready(order)
            order = channel.receive()
        link.listen()
        redaction.watch_environment(lambda value: link.send(SecretSet(value)))
        match order:
            case RunCell():
                run_cell.run(order, ready, link, ipython, problems)
            case RunScript():
                exit_code = run_script.run(order, link, streams)
            case RunReplay():
                order.replay_part().run(order, link.send)
    except EOFError:
        pass
    except BaseException:  # The parent shows this error in the crash report.
        if link is not None:
            link.send(Failed(traceback.format_exc()))
    finally:
        # Skip the atexit handlers. They might remove a temporary folder that the notebook now uses.
        if exit_code is None:
            os._exit(0)
    # Only Python's own shutdown closes every file, in every module and native library.
    sys.exit(exit_code)


def _prepare_process() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # This is the only interrupt that Windows can send to a single process.
    if hasattr(signal, "SIGBREAK"):
        signal.signal(signal.SIGBREAK, lambda *_: signal.raise_signal(signal.SIGINT))
    faulthandler.enable(2)
    if interrupts.STACK_SIGNAL is not None:
        faulthandler.register(interrupts.STACK_SIGNAL, 2)
    # When memory runs out, Linux should end this process and not the kernel.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
