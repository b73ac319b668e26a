"""A pipe for a script's output, which the command copies to one of its own streams."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable

from rnn_profiler_magic.guard.channel import read_chunks


class Relay:
    """Once `write` returns False the pipe is closed, so the script meets that failure itself."""

    def __init__(self, write: Callable[[bytes], bool]) -> None:
        outlet, self.inlet = os.pipe()
        self._reads, self._is_writing = 0, False
        self._thread = threading.Thread(target=self._copy, args=(outlet, write), daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Wait for the rest of the output, but not for a silent process that has the pipe open."""
        os.close(self.inlet)
        reads = None
        while self._thread.is_alive() and (self._is_writing or reads != self._reads):
            reads = self._reads
            self._thread.join(timeout=1)

    def _copy(self, outlet: int, write: Callable[[bytes], bool]) -> None:
        with contextlib.closing(read_chunks(outlet)) as chunks:
            for data in chunks:
                self._is_writing = True
                if not write(data):
                    return
                self._reads += 1
                self._is_writing = False
