"""Newer Keras seeds an epoch's order with a count that restarts at each fit, resumed or not."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from rnn_profiler_magic.common.patching import wrapped


@contextlib.contextmanager
def as_after(epochs: int) -> Iterator[None]:
    """The fit in this block shuffles its training data as if it had run these epochs already."""

    def begin_epoch(enumerate_steps: Any, iterator: Any, args: Any, options: Any) -> Any:
        nonlocal epochs
        adapter = getattr(iterator, "data_adapter", None)
        if adapter is not None and isinstance(getattr(adapter, "_epoch", None), int):
            adapter._epoch += epochs
        epochs = 0  # From here on Keras counts by itself.
        return enumerate_steps(*args, **options)

    # No earlier, since on TensorFlow the count is read once, as the iterator is made.
    owner = getattr(sys.modules.get("keras.src.trainers.epoch_iterator"), "EpochIterator", None)
    with contextlib.ExitStack() as stack:
        if epochs and hasattr(owner, "_enumerate_iterator"):
            stack.enter_context(wrapped(owner, "_enumerate_iterator", begin_epoch))
        yield
