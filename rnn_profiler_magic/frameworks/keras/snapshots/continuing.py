"""Makes a resumed fit log and shuffle as if it had never stopped."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rnn_profiler_magic.common.patching import wrapped


@contextlib.contextmanager
def csv_logs(keras: Any, callbacks: Sequence[Any], epochs_done: int) -> Iterator[None]:
    """Make each CSVLogger append to its file, which a new fit would empty.

    Use it around `on_train_begin`, which opens the files.
    """
    with contextlib.ExitStack() as stack:
        for logger in callbacks if epochs_done else ():
            if isinstance(logger, keras.callbacks.CSVLogger) and os.path.isfile(logger.filename):
                _drop_rows_from(epochs_done, Path(logger.filename), logger.sep)
                stack.callback(setattr, logger, "append", logger.append)
                logger.append = True
        yield


def _drop_rows_from(epoch: int, path: Path, separator: str) -> None:
    """Remove the rows of the epochs that ended after the snapshot, since they run again."""
    rows = path.read_bytes().splitlines(keepends=True)
    while (
        rows
        and (first := rows[-1].partition(separator.encode())[0]).isdigit()
        and int(first) >= epoch
    ):
        rows.pop()
    os.truncate(path, sum(map(len, rows)))


@contextlib.contextmanager
def shuffling_as_after(epochs: int) -> Iterator[None]:
    """Make the fit in this block shuffle its data as if it had run these epochs already.

    Newer Keras seeds each epoch's order with a count that restarts at every fit.
    """

    def begin_epoch(enumerate_steps: Any, iterator: Any, args: Any, options: Any) -> Any:
        nonlocal epochs
        adapter = getattr(iterator, "data_adapter", None)
        if adapter is not None and isinstance(getattr(adapter, "_epoch", None), int):
            adapter._epoch += epochs
        epochs = 0  # From here on Keras counts by itself.
        return enumerate_steps(*args, **options)

    # The count must not change earlier: on TensorFlow it is read once, as the iterator is made.
    owner = getattr(sys.modules.get("keras.src.trainers.epoch_iterator"), "EpochIterator", None)
    with contextlib.ExitStack() as stack:
        if epochs and hasattr(owner, "_enumerate_iterator"):
            stack.enter_context(wrapped(owner, "_enumerate_iterator", begin_epoch))
        yield
