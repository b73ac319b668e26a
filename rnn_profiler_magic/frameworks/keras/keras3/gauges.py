"""What Keras 3 tells about a running fit."""

from __future__ import annotations

from typing import Any

from rnn_profiler_magic.common import nests
from rnn_profiler_magic.seam.gauges import Gauges


class Keras3Gauges(Gauges):
    def __init__(self, model: Any) -> None:
        self._model = model

    def is_awaited_by(self, callbacks: Any) -> bool:
        return not getattr(callbacks, "_async_train", False)

    def steps_per_call(self) -> int:
        return int(getattr(self._model, "steps_per_execution", 1) or 1)

    def samples_seen(self) -> int | None:
        count = getattr(getattr(self._model, "_loss_tracker", None), "count", None)
        return None if count is None else int(nests.to_numpy(count.value))
