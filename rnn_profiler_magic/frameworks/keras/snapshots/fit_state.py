"""Tracks what a snapshot holds besides the weights: the history and the callbacks' state."""

from __future__ import annotations

import contextlib
import numbers
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from rnn_profiler_magic.common import digests, nests
from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.frameworks.keras.snapshots import continuing
from rnn_profiler_magic.frameworks.keras.snapshots.work import Work
from rnn_profiler_magic.snapshots import randomness
from rnn_profiler_magic.snapshots.origin import Origin

History = dict[str, Any]  # {"epoch": [...], "history": {metric: [...]}, "params": {...}}
_CALLBACK_STATE = ("best", "best_epoch", "wait", "cooldown_counter", "stopped_epoch")


class FitState:
    def __init__(self, flavour: Flavour, model: Any, number: int) -> None:
        self.flavour, self.model, self.number = flavour, model, number
        self.history: History = {"epoch": [], "history": {}}
        self.saved_callbacks: dict[str, dict[str, Any]] = {}  # from the snapshot, to restore
        self.saved_generators: dict[str, Any] = {}  # from the snapshot, to restore
        self.work: Work | None = None
        self.origins: list[Origin] = []  # how the model's first fit began, in each run so far
        self._earlier: History | None = None  # the epochs from before the snapshot
        self._callbacks: dict[str, Any] = {}

    def continue_from(self, earlier: History) -> None:
        self._earlier = earlier
        self.history["epoch"] += earlier["epoch"]
        self.history["params"] = earlier.get("params")
        self.history["history"] = {name: list(x) for name, x in earlier["history"].items()}

    def note_params(self, params: dict[str, Any]) -> None:
        self.history["params"] = {
            k: v if v is None or isinstance(v, str) else int(v) for k, v in params.items()
        }

    def add_epoch(self, epoch: int, metrics: dict[str, float]) -> None:
        self.history["epoch"].append(int(epoch) - 1)  # Keras counts epochs from 0.
        for name, value in metrics.items():
            self.history["history"].setdefault(name, []).append(value)

    def last_resumed_metrics(self) -> dict[str, float]:
        """Return the metrics of the snapshot's last epoch, if this fit was resumed."""
        earlier = self._earlier["history"] if self._earlier else {}
        return {name: values[-1] for name, values in earlier.items()}

    def with_full_history(self, history: Any) -> Any:
        """Put the epochs from before the snapshot in front of those just trained."""
        if self._earlier is None:
            return history
        if history is None:
            history = self.model.history = self.flavour.keras.callbacks.History()
            history.set_model(self.model)
            history.set_params(self._earlier.get("params"))
        history.epoch = [*self._earlier["epoch"], *getattr(history, "epoch", [])]
        for name, values in self._earlier["history"].items():
            history.history[name] = [*values, *history.history.get(name, [])]
        return history

    def last_weight(self) -> int | None:
        weights = self.model.trainable_weights
        return digests.of_array(nests.value_of(weights[-1])) if weights else None

    def logs_continued(self, callbacks: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
        epochs_done = max(self.history["epoch"], default=-1) + 1
        return continuing.csv_logs(self.flavour.keras, callbacks, epochs_done)

    def restore_generators(self) -> None:
        """Restore the random states. Do it last, since setting up a fit may draw from them."""
        randomness.write_generators(self.saved_generators)

    def adopt_callbacks(self, callbacks: Sequence[Any]) -> None:
        """Keep track of the fit's callbacks, and restore their saved state.

        A resumed ModelCheckpoint would otherwise write a worse epoch over its best one.
        """
        self._callbacks = {}
        seen: Counter[str] = Counter()
        for callback in callbacks:
            # They are counted by class, because the user may have removed the callback that
            # crashed.
            name = type(callback).__name__
            seen[name] += 1
            self._callbacks[key := f"{name} {seen[name]}"] = callback
            vars(callback).update(self.saved_callbacks.get(key, {}))

    def best_weights(self) -> dict[str, list[Any]]:
        return {
            key: weights
            for key, callback in self._callbacks.items()
            if isinstance(weights := vars(callback).get("best_weights"), list)
            and all(isinstance(each, np.ndarray | np.generic) for each in weights)
        }

    def callback_counts(self) -> dict[str, dict[str, float]]:
        return {
            key: {
                name: value if isinstance(value, int) else float(value)
                for name in _CALLBACK_STATE
                if isinstance(value := vars(callback).get(name), numbers.Real)
            }
            for key, callback in self._callbacks.items()
        }
