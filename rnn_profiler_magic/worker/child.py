"""The guarded process. Its standard input and output are the channel; its stderr is the log."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import functools
import gc
import importlib
import io
import logging
import os
import signal
import sys
import threading
import traceback
import types
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import frameworks
from ..record.events import Note, PhaseBegan
from ..transfer import calls
from ..transfer.child_end import ChildEnd
from . import beacon, interrupts, replay, shell
from .channel import Channel
from .execution import execute, script_ending
from .link import Link, StandardInput, Stream, forward_descriptor
from .protocol import CellJob, Failed
from .watching import Watcher


def main() -> NoReturn:
    """As a fresh interpreter, whose arguments are the modules that a template would have."""
    serve(sys.argv[1:])


def serve(imports: Sequence[str] = (), ipython: Any = None) -> NoReturn:
    link = None
    try:
        channel = Channel(os.dup(0), os.dup(1))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        link = Link(channel)
        _prepare_process()
        job = channel.receive()
        link.listen()
        for module in imports:
            importlib.import_module(module)
        frameworks.become_child()
        if isinstance(job, CellJob):
            _run_cell(job, link, ipython)
        else:
            replay.run(job, link)
    except EOFError:
        pass
    except BaseException:
        if link is not None:
            link.send(Failed(traceback.format_exc()))
    finally:
        # No atexit: it would clean up, say, a temporary folder that the notebook now owns.
        os._exit(0)


def _prepare_process() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "SIGBREAK"):  # the only interrupt that Windows can aim at one process
        signal.signal(signal.SIGBREAK, lambda *_: signal.raise_signal(signal.SIGINT))
    faulthandler.enable(2)
    if hasattr(signal, "SIGUSR1"):
        faulthandler.register(signal.SIGUSR1, 2)
    # When memory runs out, Linux should end this process and not the kernel.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def _run_cell(job: CellJob, link: Link, ipython: Any) -> None:
    watcher = Watcher(job.plan, link.send, link.interrupts)

    def begin(phase: int) -> None:
        watcher.beacon.set(phase)
        link.send(PhaseBegan(watcher.now(), beacon.PHASES[phase]))

    begin(beacon.LOADING)
    notes = job.shipment.surroundings.write()
    sys.stdout, sys.stderr = (Stream(link, name, job.is_terminal) for name in ("stdout", "stderr"))
    link.take_over_input()
    native_output = forward_descriptor(1, sys.stdout)
    with contextlib.ExitStack() as stack:
        namespace = _namespace(job, link, ipython, stack)
        end = ChildEnd(namespace)
        failures, _ = end.receive(
            job.shipment.parcel, functools.partial(_kernel_function, end, link)
        )
        if failures:
            link.ask("not rebuilt", failures)  # no answer comes if the cell needs one of them
        for note in (*notes, *end.notes):
            link.send(Note(watcher.now(), note))
        del job.shipment

        begin(beacon.RUNNING)
        with watcher, interrupts.handled_by(link.interrupts.request):
            outcome = execute(job.cell, namespace, _display)
        if link.is_forked_copy:
            return
        begin(beacon.RETURNING)
        if job.look is None:
            reply: Any = script_ending(outcome)
            del outcome
            _finalise(namespace)
        else:
            shell.finish(link, outcome)
            reply = end.reply(outcome, job.cell.tree)
    _flush_output(native_output)
    link.send(reply)


def _namespace(job: CellJob, link: Link, ipython: Any, stack: contextlib.ExitStack) -> Any:
    if job.look is None:
        sys.modules["__main__"] = module = types.ModuleType("__main__")
        sys.stdin = StandardInput()
        module.__file__ = job.cell.filename
        sys.path.insert(0, os.path.dirname(os.path.realpath(job.cell.filename)))
        return vars(module)
    ipython = ipython or shell.create()
    shell.connect(ipython, link, job.look)
    stack.enter_context(ipython.builtin_trap)
    return ipython.user_ns


def _kernel_function(end: ChildEnd, link: Link, position: int) -> Any:
    functions = end.table.kernel_functions
    while len(functions) <= position:
        functions.append(
            calls.caller(end.table, len(functions), functools.partial(link.ask, "call"))
        )
    return functions[position]


def _display(value: Any) -> None:
    from IPython.display import display

    display(value)


def _finalise(namespace: dict[str, Any]) -> None:
    """What Python does after a script: wait for threads, run atexit, and close open files."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for obj in gc.get_objects():
        if type(obj) is io.TextIOWrapper:
            with contextlib.suppress(Exception):
                obj.flush()
    namespace.clear()
    gc.collect()


def _flush_output(native_output: Any) -> None:
    for handler in logging.getLogger().handlers:
        with contextlib.suppress(Exception):
            handler.flush()
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    os.dup2(2, 1)
    native_output.join(timeout=0.2)  # a subprocess that lives on keeps the pipe open
