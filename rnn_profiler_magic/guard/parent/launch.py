"""Starts child processes, from a fork server on Linux and as fresh interpreters elsewhere."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import psutil

from rnn_profiler_magic.common.ownership import working_folder
from rnn_profiler_magic.guard.child.fork_server import FORK, IMPORT, NUMBER
from rnn_profiler_magic.seam import framework_objects, frameworks
from rnn_profiler_magic.telemetry.host import with_descendants

# Libraries read the variables with these prefixes while they are being imported.
_IMPORT_TIME = (
    *("KERAS_", "TF_", "CUDA_", "CUDNN_", "NVIDIA_", "XLA_", "JAX_", "TORCH", "PYTORCH_"),
    *("OMP_", "MKL_", "OPENBLAS_", "ONEDNN_", "KMP_", "NPY_", "LD_", "PYTHON"),
)
# Libraries set these themselves, as they are imported.
_SET_BY_IMPORTS = ("KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK", "TORCHINDUCTOR_CACHE_DIR")
_SHELL = ("IPython", "ipykernel.zmqshell")
# These are slow to import and safe to fork. The server imports each of their modules that the
# kernel has imported.
_FOLLOWED = {"pandas", "h5py", "scipy", "sklearn", "matplotlib", "PIL", "torch", "torchvision"}
_PACKAGE_PARENT = str(Path(__file__).absolute().parents[3])
USES_FORK_SERVER = sys.platform == "linux"


@dataclass(frozen=True)
class Preparation:
    """Lists the modules that a fork server imports, and the variables that it imports them with."""

    modules: tuple[str, ...]
    environ: tuple[tuple[str, str], ...]

    @classmethod
    def bare(cls, overrides: dict[str, str]) -> Preparation:
        """Return a preparation with this process's variables and no modules."""
        names = {name for name in os.environ if name.startswith(_IMPORT_TIME)}
        environ = {name: os.environ[name] for name in names.difference(_SET_BY_IMPORTS)}
        return cls((), tuple(sorted({**environ, **overrides}.items())))

    @classmethod
    def like_this_process(cls, overrides: dict[str, str], *importing: str) -> Preparation:
        imported = [name for name, module in sys.modules.copy().items() if module is not None]
        modules = (
            *(name for name in _SHELL if name in imported),
            *importing,
            *frameworks.loaded(),
            *(name for name in imported if name.partition(".")[0] in _FOLLOWED),
        )
        return cls(modules, cls.bare(framework_objects.import_environment() | overrides).environ)

    def with_frameworks(self, packages: Iterable[str], variables: dict[str, str]) -> Preparation:
        """Return a copy that also sets these variables and imports these packages."""
        modules = tuple(dict.fromkeys([*self.modules, *packages]))
        return Preparation(modules, tuple(sorted((dict(self.environ) | variables).items())))

    def serves(self, wanted: Preparation) -> bool:
        """Return True if this fork server can be reused, after it imports any missing modules."""
        imported = set(frameworks.PACKAGES).intersection(self.modules)
        is_alike = self.environ == wanted.environ and imported <= set(wanted.modules)
        return is_alike and (_SHELL[0] in self.modules) == (_SHELL[0] in wanted.modules)


class Process(Protocol):
    pid: int | None

    def poll(self) -> int | None:
        """Return the exit code once the child and all that it started have ended, or else None."""

    def members(self) -> list[psutil.Process]: ...

    def kill(self) -> None: ...


def _start(
    module: str, arguments: list[str], preparation: Preparation, **options: object
) -> subprocess.Popen[bytes]:
    # -P: a `random.py` in the notebook's folder must not shadow anything while we start.
    path = [entry for entry in sys.path if entry and entry != working_folder()] + [_PACKAGE_PARENT]
    start = f"import sys; sys.path[:] = {path!r}; from {module} import main; main()"
    if os.name == "nt":
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP  # type: ignore[attr-defined]
    # The process gets a session of its own, because Jupyter interrupts the kernel's whole group.
    return subprocess.Popen(  # type: ignore[call-overload]
        [sys.executable, "-P", "-c", start, *arguments],
        env={**os.environ, **dict(preparation.environ)},
        start_new_session=True,
        cwd=working_folder() or os.sep,
        **options,
    )


class _ForkServer:
    def __init__(self, preparation: Preparation) -> None:
        self.preparation = Preparation((), preparation.environ)
        self.has_child = False  # It stays True until the child's exit code has been read.
        self.control, theirs = socket.socketpair()
        with theirs:
            arguments = [str(theirs.fileno()), str(os.getpid())]
            quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            module = "rnn_profiler_magic.guard.child.fork_server"
            self.process = _start(
                module, arguments, preparation, pass_fds=[theirs.fileno()], **quiet
            )

    def preload(self, modules: Iterable[str]) -> None:
        known = set(self.preparation.modules)
        if new := [name for name in modules if name not in known]:
            self.preparation = replace(self.preparation, modules=(*known, *new))
            # The list is compressed so that it fits in the socket's buffer while the server is
            # busy.
            packed = zlib.compress(json.dumps(new).encode())
            with contextlib.suppress(OSError):  # If the server has died, the next launch finds out.
                self.control.sendall(IMPORT + NUMBER.pack(len(packed)) + packed)

    def close(self) -> None:
        with contextlib.suppress(psutil.Error):
            for process in with_descendants(self.process.pid) if self.is_alive() else ():
                with contextlib.suppress(psutil.Error):
                    process.kill()
        self.control.close()
        self.process.wait()

    def is_alive(self) -> bool:
        return self.process.poll() is None


class _Forked:
    def __init__(self, server: _ForkServer, pipes: list[int]) -> None:
        self._server = server
        self._returncode: int | None = None
        self.pid: int | None = None
        server.has_child = True
        socket.send_fds(server.control, [FORK], pipes)

    def poll(self) -> int | None:
        control = self._server.control
        while self._returncode is None and _is_readable(control):
            try:
                (number,) = NUMBER.unpack(control.recv(NUMBER.size, socket.MSG_WAITALL))
            except (OSError, struct.error):  # The fork server has died, and its child with it.
                self._returncode = self._server.process.wait() or -signal.SIGKILL
                if self.pid is not None:
                    with contextlib.suppress(OSError):
                        os.killpg(self.pid, signal.SIGKILL)
                break
            if self.pid is None:
                self.pid = number
            else:
                self._returncode = number
                self._server.has_child = False
        return self._returncode

    def members(self) -> list[psutil.Process]:
        # The fork server adopts orphans, so its descendants are all that the cell has started.
        return with_descendants(self._server.process.pid)[1:]

    def kill(self) -> None:
        if self.poll() is not None:
            return
        if self.pid is None:  # The server is still importing, and has not forked yet.
            self._server.process.kill()
        else:
            with contextlib.suppress(OSError):
                os.kill(self.pid, signal.SIGKILL)


def _is_readable(connection: socket.socket) -> bool:
    poller = select.poll()  # select() fails on descriptors above 1023.
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(0))


class _Fresh:
    def __init__(self, preparation: Preparation, pipes: list[int]) -> None:
        options: dict[str, object] = dict(zip(("stdin", "stdout", "stderr"), pipes, strict=False))
        streams = pipes[3:]
        if sys.platform == "win32":  # On Windows a child inherits handles, not descriptors.
            import msvcrt

            streams = [msvcrt.get_osfhandle(fd) for fd in streams]
            for handle in streams:
                os.set_handle_inheritable(handle, True)
            options["startupinfo"] = subprocess.STARTUPINFO(
                lpAttributeList={"handle_list": streams}
            )
        else:
            options["pass_fds"] = streams
        needed = [x for x in preparation.modules if x in (*_SHELL, *frameworks.PACKAGES)]
        arguments = [json.dumps([needed, streams])]
        self._process = _start(
            "rnn_profiler_magic.guard.child.serving", arguments, preparation, **options
        )
        self._seen: set[psutil.Process] = set()
        self.pid: int | None = self._process.pid

    def poll(self) -> int | None:
        if self._process.poll() is not None:
            while self._seen:
                with contextlib.suppress(psutil.Error):
                    self._seen.pop().kill()
        return self._process.returncode

    def members(self) -> list[psutil.Process]:
        members = with_descendants(self._process.pid)
        self._seen.update(members)  # They cannot be found after the child has ended.
        return members

    def kill(self) -> None:
        with contextlib.suppress(psutil.Error):
            self.members()
        self._process.kill()


_server: _ForkServer | None = None
_last_devices: dict[str, str] = {}


def warm_up(preparation: Preparation) -> _ForkServer | None:
    """Have a fork server import in the background, so that the next child starts at once."""
    global _server
    if _server and not (_server.is_alive() and _server.preparation.serves(preparation)):
        shut_down()
    if _server is None and USES_FORK_SERVER:
        _server = _ForkServer(preparation)
    if _server is not None:
        _server.preload(preparation.modules)
    return _server


def warm_up_like_last_time() -> None:
    """Warm up with the kernel's current imports and variables, and the last cell's --device."""
    warm_up(Preparation.like_this_process(_last_devices))


def import_alongside(package: str) -> Callable[[], None]:
    """Have the fork server import a framework while the kernel imports it.

    Call the returned function when the kernel's import has finished.
    """
    server = warm_up(Preparation.like_this_process(_last_devices, package))

    def has_finished() -> None:
        """Note the variables that the import has set here, because it sets them there too."""
        if server is not None and server is _server:
            environ = Preparation.like_this_process(_last_devices).environ
            server.preparation = replace(server.preparation, environ=environ)

    return has_finished


def fork_server_pid() -> int | None:
    return _server.process.pid if _server else None


def launch(preparation: Preparation, pipes: list[int]) -> Process:
    """Start a child. The first three pipes become its standard streams, and any more a script's."""
    # An interrupt can cut a clean-up short. The unread exit code would then be mistaken for a pid.
    if _server and _server.has_child:
        shut_down()
    server = warm_up(preparation)
    return _Forked(server, pipes) if server else _Fresh(preparation, pipes)


def for_cell(devices: dict[str, str]) -> Preparation:
    global _last_devices
    _last_devices = devices
    return Preparation.like_this_process(devices)


def shut_down() -> None:
    global _server
    if _server is not None:
        _server.close()
        _server = None
