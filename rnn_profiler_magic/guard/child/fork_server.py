"""Imports the frameworks once, and then forks one child for each cell. It runs only on Linux.

When the child ends or the kernel dies, this server ends every process that the child started. It
has no other work, so it is never stuck behind the GIL at that moment.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import json
import os
import select
import signal
import socket
import struct
import sys
import time
import zlib
from collections.abc import Iterator
from typing import Any

import psutil

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.interrupts import PASSED_ON
from rnn_profiler_magic.common.raw_memory import uncollected

NUMBER = struct.Struct("<i")
FORK, IMPORT = b"f", b"i"
_UNSAFE = "--no-imports"
_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36
_POLL_SECONDS = 0.2


def main() -> None:
    control_fd, kernel_pid = int(sys.argv[1]), int(sys.argv[2])
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _prctl(_SET_CHILD_SUBREAPER, 1)
    control = socket.socket(fileno=control_fd)
    control.set_inheritable(True)
    ipython = None
    with contextlib.suppress(OSError):
        while _wait_for([control], kernel_pid):
            request, pipes, _, _ = socket.recv_fds(control, 1, 6)
            if request == IMPORT:
                (length,) = NUMBER.unpack(control.recv(NUMBER.size, socket.MSG_WAITALL))
                modules = json.loads(zlib.decompress(control.recv(length, socket.MSG_WAITALL)))
                with _importing(kernel_pid):
                    ipython = _prepare(modules) or ipython
                continue
            if not pipes:
                break
            from rnn_profiler_magic.guard.child import serving

            pid = os.fork()
            if pid == 0:
                _become_child(control, pipes[:3])
                serving.serve(ipython=ipython, streams=pipes[3:])
            for pipe in pipes:
                os.close(pipe)
            _supervise(pid, control, kernel_pid)
    os._exit(0)


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


@contextlib.contextmanager
def _importing(kernel_pid: int) -> Iterator[None]:
    # An import keeps us from polling for the kernel's death, so Linux is asked to kill us then. The
    # request is withdrawn afterwards, because it also fires when the thread that started us ends.
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() != kernel_pid:
        os._exit(0)
    with uncollected():
        yield
        gc.freeze()  # Otherwise each child's collector would touch, and so copy, every page.
    _prctl(_SET_PARENT_DEATH_SIGNAL, 0)


def _prepare(modules: list[str]) -> Any:
    """Import the modules. Return a new shell if IPython is among them."""
    if _UNSAFE not in sys.argv and not _preload(modules):
        # A fork is no longer safe, so start again and let each child do its own imports.
        os.execv(sys.executable, [*sys.orig_argv, _UNSAFE])
    from rnn_profiler_magic.guard.child import serving, shell  # noqa: F401

    return shell.create() if "IPython" in modules else None


def _preload(modules: list[str]) -> bool:
    """Import the modules, and return True if this process is still safe to fork."""
    from rnn_profiler_magic.crossing.libraries import patches
    from rnn_profiler_magic.seam import framework_objects, frameworks

    before = len(sys.modules)
    for module in modules:
        if module not in sys.modules:
            try:
                importlib.import_module(module)
            except Exception as error:  # The child will get the same error if it needs the module.
                faults.handle(error, is_expected=True)
                if module in frameworks.PACKAGES:
                    return False
    if len(sys.modules) == before:
        return True
    has_started = True
    with faults.expected():
        framework_objects.preload()
        patches.find()  # A child then has to check only what its cell has changed.
        has_started = framework_objects.has_started()
    return not (has_started or _has_started_cuda())


def _has_started_cuda() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    # This call fails until cuInit has been called.
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def _wait_for(sources: list[Any], kernel_pid: int) -> list[Any]:
    """Wait until a source is ready and return those that are. Return [] if the kernel dies."""
    while os.getppid() == kernel_pid:
        if ready := select.select(sources, [], [], _POLL_SECONDS)[0]:
            return ready
    return []


def _become_child(control: socket.socket, pipes: list[int]) -> None:
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    os.setpgid(0, 0)
    control.close()
    for target, pipe in enumerate(pipes):
        os.dup2(pipe, target)
        os.close(pipe)


def _supervise(pid: int, control: socket.socket, kernel_pid: int) -> None:
    """Send the child's pid, wait for it to end, end its descendants, and send its exit code."""
    wake_up, signalled = os.pipe()
    os.set_blocking(signalled, False)
    signal.set_wakeup_fd(signalled, warn_on_full_buffer=False)
    # A scheduler may signal every process of a job. If we died of that, so would the child.
    before = {x: signal.signal(x, lambda *_: None) for x in (signal.SIGCHLD, *PASSED_ON)}
    try:
        control.sendall(NUMBER.pack(pid))
        while (ended := os.waitpid(pid, os.WNOHANG))[0] == 0:
            if _wait_for([control, wake_up], kernel_pid) != [wake_up]:
                raise ConnectionError("the kernel has gone")
            os.read(wake_up, 4096)
    finally:
        signal.set_wakeup_fd(-1)
        os.close(wake_up)
        os.close(signalled)
        _end_descendants()
        for number, handler in before.items():
            signal.signal(number, handler)
    control.sendall(NUMBER.pack(os.waitstatus_to_exitcode(ended[1])))


def _end_descendants() -> None:
    deadline = time.monotonic() + 1.5  # A process that is stuck in a driver may never end.
    while time.monotonic() < deadline:
        try:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.005)
