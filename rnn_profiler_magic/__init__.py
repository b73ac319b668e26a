"""Guard and profile LSTM and GRU training: `%load_ext rnn_profiler_magic`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from rnn_profiler_magic.common.version import __version__

if TYPE_CHECKING:
    from rnn_profiler_magic.api.checking import assert_cudnn, check
    from rnn_profiler_magic.api.comparing import compare
    from rnn_profiler_magic.api.fixing import Fix, fix, pad_right
    from rnn_profiler_magic.api.porting import portable
    from rnn_profiler_magic.api.run import Run, last_run, load_run
    from rnn_profiler_magic.crashes.diagnosis import Diagnosis, diagnose
    from rnn_profiler_magic.cudnn.verdicts import Verdict
    from rnn_profiler_magic.findings.finding import Finding

__all__ = [
    "Diagnosis",
    "Finding",
    "Fix",
    "Run",
    "Verdict",
    "__version__",
    "assert_cudnn",
    "check",
    "compare",
    "diagnose",
    "fix",
    "last_run",
    "load_run",
    "pad_right",
    "portable",
]

# These are imported on first use, because every child process imports this package and needs none.
_HOMES = {
    "api.checking": ("assert_cudnn", "check"),
    "api.comparing": ("compare",),
    "api.fixing": ("Fix", "fix", "pad_right"),
    "api.porting": ("portable",),
    "api.run": ("Run", "last_run", "load_run"),
    "crashes.diagnosis": ("Diagnosis", "diagnose"),
    "cudnn.verdicts": ("Verdict",),
    "findings.finding": ("Finding",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f".{home}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)


def load_ipython_extension(shell: Any) -> None:
    from rnn_profiler_magic.frontends.notebook import magic

    magic.load(shell)


def unload_ipython_extension(shell: Any) -> None:
    from rnn_profiler_magic.frontends.notebook import magic

    magic.unload(shell)
