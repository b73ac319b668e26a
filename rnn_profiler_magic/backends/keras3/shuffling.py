"""Newer Keras seeds an epoch's order with a count that restarts at each fit, resumed or not."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from rnn_profiler_magic.backends.patching import wrapped


@contextlib.contextmanager
def as_after(epochs: int) -> Iterator[None]:
    """The fit in this block shuffles its training data as if it had run these epochs already."""

    def start(init: Any, iterator: Any, args: Any, options: Any) -> None:
        nonlocal epochs
        init(*args, **options)
        adapter = getattr(iterator, "data_adapter", None)
        if adapter is not None and isinstance(getattr(adapter, "_epoch", None), int):
            adapter._epoch += epochs
        epochs = 0  # Later iterators are for validation.

    owner = getattr(sys.modules.get("keras.src.trainers.epoch_iterator"), "EpochIterator", None)
    with wrapped(owner, "__init__", start) if owner and epochs else contextlib.nullcontext():
        yield
