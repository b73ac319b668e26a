"""The few hooks that stay in Keras and TensorFlow between cells, while the extension is loaded.

Each notes a choice that the framework makes early and keeps no trace of.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import wrapt

from rnn_profiler_magic import backends
from rnn_profiler_magic.backends import build_scopes
from rnn_profiler_magic.common import faults

_patches: contextlib.ExitStack | None = None


def install() -> None:
    """Hook the frameworks that are imported, and the others as they are imported."""
    global _patches
    if _patches is None:
        _patches = contextlib.ExitStack()
        for package in ("tensorflow", *backends.KERAS_PACKAGES):
            wrapt.register_post_import_hook(functools.partial(_hook, _patches), package)


def remove() -> None:
    global _patches
    if _patches is not None:
        _patches.close()
        _patches = None


def _hook(patches: contextlib.ExitStack, package: Any) -> None:
    if patches is not _patches:  # wrapt cannot take back a hook that waits for an import
        return
    with faults.expected():  # the verdict or the hand-over that needs the note does without it
        if package.__name__ == "tensorflow":
            from rnn_profiler_magic.backends.tensorflow import summaries

            patches.enter_context(summaries.remembering_folders())
            return
        build_scopes.watch(package, patches)
        if backends.is_keras3(package.__name__) and package.backend.backend() == "tensorflow":
            from rnn_profiler_magic.backends.tensorflow import auto_xla

            patches.enter_context(auto_xla.watch_compile())
