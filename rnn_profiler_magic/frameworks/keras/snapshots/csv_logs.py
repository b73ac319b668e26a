"""A resumed CSVLogger goes on in its file, where a new fit would empty it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def continued(keras: Any, callbacks: Sequence[Any], epochs_done: int) -> Iterator[None]:
    """Around `on_train_begin`, which opens the files."""
    with contextlib.ExitStack() as stack:
        for logger in callbacks if epochs_done else ():
            if isinstance(logger, keras.callbacks.CSVLogger) and os.path.isfile(logger.filename):
                _drop_rows_from(epochs_done, Path(logger.filename), logger.sep)
                stack.callback(setattr, logger, "append", logger.append)
                logger.append = True
        yield


def _drop_rows_from(epoch: int, path: Path, separator: str) -> None:
    """Epochs that ended after the snapshot are about to run again."""
    rows = path.read_bytes().splitlines(keepends=True)
    while (
        rows
        and (first := rows[-1].partition(separator.encode())[0]).isdigit()
        and int(first) >= epoch
    ):
        rows.pop()
    os.truncate(path, sum(map(len, rows)))
