"""A machine of stand-in cards: how to put a process on it, change it and see what it was asked."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil

from standin import build

MOST_CARDS = 8
# README.md says what each of these means.
SETTINGS = {
    *("gpus", "mib", "context_mib", "taken_mib", "exclusive", "compute_capability", "cuda"),
    *("kernel_us", "timestep_us", "hidden_pids", "host_pids", "pid", "other_pid"),
    *("utilisation", "no_utilisation", "throttle", "mig", "xid", "lost", "markup_in_name"),
    *("init_error", "hang", "segfault", "false_flags"),
}


@dataclass(frozen=True)
class Call:
    pid: int
    name: str
    details: dict[str, str]


class Standin:
    """Its whole state is in `folder`. Without a framework it has only NVML and `nvidia-smi`."""

    def __init__(self, folder, framework=None, **settings):
        self.folder, self._framework = Path(folder), framework
        self._built = build.build(framework) if framework else build.build_nvml()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.set(**settings)

    @property
    def environ(self):
        """What a process needs in its environment to run on this machine."""
        environ = {
            "STANDIN": str(self.folder),
            "LD_LIBRARY_PATH": _before("LD_LIBRARY_PATH", self._built),
            "PATH": _before("PATH", self._built / "bin"),
        }
        if self._framework:
            environ["XLA_FLAGS"] = build.xla_flags()
            environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"  # It lacks cuFFT and the like.
            if preloaded := build.FRAMEWORKS[self._framework]().preloaded:
                environ["LD_PRELOAD"] = _before("LD_PRELOAD", *preloaded)
        return environ

    def set(self, gpu=None, **settings):
        """Changes settings at once, for one card or for all. None restores the default."""
        for name, value in settings.items():
            if name not in SETTINGS:
                raise TypeError(f"the stand-in has no setting {name!r}")
            file = f"standin-{name}" if gpu is None else f"standin-{name}.{gpu}"
            self._write(file, "" if value is None else str(int(value)))

    def fail(self, function, nth, status, new_processes_only=False):
        """From its `nth` call after now, counted in each process, `function` returns `status`.

        This replaces any earlier failure.
        """
        spared = psutil.pids() if new_processes_only else []
        self._write("standin.fail", " ".join(map(str, [function, nth, status, *spared])))

    def heal(self):
        """Ends the failure. A process that has met a sticky error stays poisoned."""
        (self.folder / "standin.fail").unlink(missing_ok=True)

    def calls(self, name=None, pid=None):
        """The calls of all processes in their order, or those of one function or one process."""
        log = self.folder / "standin.calls"
        whole_lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [
            Call(int(caller), function, dict(detail.split("=") for detail in details))
            for caller, function, *details in map(str.split, whole_lines)
            if name in (None, function) and pid in (None, int(caller))
        ]

    def forget_calls(self):
        (self.folder / "standin.calls").write_text("")

    def nvidia_smi(self):
        """A line for each card: its index, UUID, total MiB and used MiB."""
        program, environ = self._built / "bin" / "nvidia-smi", {"STANDIN": str(self.folder)}
        return subprocess.check_output([program], env=environ, text=True)

    def used_mib(self, gpu=0):
        return int(self.nvidia_smi().splitlines()[gpu].split(", ")[-1])

    def _write(self, name, text):
        (self.folder / "standin.next").write_text(text)
        (self.folder / "standin.next").replace(self.folder / name)


def _before(variable, *entries):
    return os.pathsep.join(filter(None, [*map(str, entries), os.environ.get(variable)]))
