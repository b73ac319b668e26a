"""Installs the few hooks that stay in a framework between cells, while the extension is loaded.

Each notes a choice that the framework makes early and keeps no trace of.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import wrapt

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.seam import frameworks

_patches: contextlib.ExitStack | None = None


def install() -> None:
    """Hook the frameworks that are imported, and the others as they are imported."""
    global _patches
    if _patches is None:
        _patches = contextlib.ExitStack()
        for package in frameworks.PACKAGES:
            wrapt.register_post_import_hook(functools.partial(_hook, _patches), package)


def remove() -> None:
    global _patches
    if _patches is not None:
        _patches.close()
        _patches = None


def _hook(patches: contextlib.ExitStack, package: Any) -> None:
    if patches is not _patches:  # wrapt cannot take back a hook that waits for an import.
        return
    with faults.contained():  # A verdict or hand-over can do without the note.
        if hooks := frameworks.of_package(package.__name__).part("hooks"):
            hooks.install(package, patches)
