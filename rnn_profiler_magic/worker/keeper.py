"""Keeps a cell's training safe across its fits: when to take a snapshot, and where to resume."""

from __future__ import annotations

import contextlib
import inspect
import numbers
import time
import weakref
from collections.abc import Callable
from typing import Any

from ..errors import ResumeRefused
from ..frameworks import layers, probe
from ..frameworks.feeds import Feed
from ..frameworks.flavour import Flavour
from ..record.events import Event, Resumed, SnapshotSaved
from . import snapshots
from .protocol import Plan
from .snapshots import Description

History = dict[str, Any]  # {"epoch": [...], "history": {metric: [...]}}
_CALLBACK_STATE = ("best", "best_epoch", "wait", "cooldown_counter")


class Keeper:
    def __init__(self, plan: Plan, emit: Callable[[Event], None], now: Callable[[], float]) -> None:
        self._plan, self._emit, self._now = plan, emit, now
        self._schedule = snapshots.Schedule(plan.snapshot_every_s)
        self._histories: weakref.WeakKeyDictionary[Any, dict[str, History]]
        self._histories = weakref.WeakKeyDictionary()
        self._history: History = {}
        self._earlier: History | None = None  # this fit's epochs, from the snapshot
        self._fit = 0
        self._callbacks: dict[str, Any] = {}
        self._chosen: tuple[str, Description] | None = None
        self._is_loaded = False

    def resume(
        self,
        flavour: Flavour,
        model: Any,
        fit: int,
        call: inspect.BoundArguments,
        feed: Feed | None,
    ) -> bool:
        """Begin a fit. True if the snapshot already holds all of its work."""
        self._fit, self._earlier = fit, None
        self._history = {"epoch": [], "history": {}}
        self._histories.setdefault(model, {})[str(fit)] = self._history
        with contextlib.suppress(Exception):  # not built yet, so the first snapshot will tell
            self._schedule.expect(layers.parameter_count(model))
        if not self._plan.resume_from:
            return False
        if self._chosen is None:
            self._chosen = snapshots.choose(
                self._plan.resume_from, _signature(flavour, model, feed)
            )
        path, saved = self._chosen
        if str(fit) not in saved.histories:
            return False
        if not self._is_loaded:
            snapshots.require_same(saved, _signature(flavour, model, feed), path)
            snapshots.load(flavour, model, path)
            self._is_loaded = True
            self._emit(Resumed(self._now(), path, saved.fit, saved.epochs_done, saved.step))
        self._earlier = earlier = saved.histories[str(fit)]
        self._history["epoch"] += earlier["epoch"]
        self._history["history"] = {
            name: list(values) for name, values in earlier["history"].items()
        }
        # A finished fit may have been stopped early by a callback, and must not train on.
        if (
            fit < saved.fit
            or saved.is_finished
            or saved.epochs_done >= call.arguments.get("epochs", 1)
        ):
            return True
        call.arguments["initial_epoch"] = saved.epochs_done
        return False

    def with_full_history(self, flavour: Flavour, model: Any, history: Any) -> Any:
        """Put the epochs from before the snapshot in front of those just trained."""
        if self._earlier is None:
            return history
        if history is None:
            history = model.history = flavour.keras.callbacks.History()
            history.set_model(model)
        history.epoch = [*self._earlier["epoch"], *getattr(history, "epoch", [])]
        for name, values in self._earlier["history"].items():
            history.history[name] = [*values, *history.history.get(name, [])]
        return history

    def unused_snapshot(self) -> str | None:
        if self._is_loaded or not self._plan.resume_from:
            return None
        return self._chosen[0] if self._chosen else self._plan.resume_from[0]

    def training_began(self, callbacks: list[Any]) -> None:
        """Or a resumed ModelCheckpoint would write a worse epoch over its best one."""
        self._callbacks = {f"{n} {type(each).__name__}": each for n, each in enumerate(callbacks)}
        if self._chosen and self._earlier is not None and self._chosen[1].fit == self._fit:
            for key, state in self._chosen[1].callbacks.items():
                if key in self._callbacks:
                    vars(self._callbacks[key]).update(state)

    def _callback_states(self) -> dict[str, dict[str, float]]:
        return {
            key: {
                name: value if isinstance(value, int) else float(value)
                for name in _CALLBACK_STATE
                if isinstance(value := vars(callback).get(name), numbers.Real)
            }
            for key, callback in self._callbacks.items()
        }

    def epoch_ended(self, epoch: int, metrics: dict[str, float]) -> None:
        self._history["epoch"].append(int(epoch))
        for name, value in metrics.items():
            self._history["history"].setdefault(name, []).append(value)

    def is_due(self, at_epoch_end: bool) -> bool:
        return self._plan.snapshot_path is not None and self._schedule.is_due(at_epoch_end)

    def wants_last(self, is_finished: bool) -> bool:
        """The cell may still crash after a fit, and --resume may follow one that was stopped."""
        if self._plan.snapshot_path is None:
            return False
        return not is_finished or self._schedule.can_afford_one()

    def save(
        self, flavour: Flavour, model: Any, epochs_done: int, step: int, is_finished: bool
    ) -> None:
        path, began = self._plan.snapshot_path, time.monotonic()
        assert path is not None
        try:
            flavour.sync(model)
            signature = snapshots.signature(flavour, model)
            histories = self._histories[model]
            saved = Description(
                signature,
                self._fit,
                epochs_done,
                step,
                is_finished,
                histories,
                self._callback_states(),
            )
            snapshots.save(flavour, model, path, saved)
        finally:
            self._schedule.done(time.monotonic() - began)
        self._emit(SnapshotSaved(self._now(), path, self._fit, epochs_done, step))


def _signature(flavour: Flavour, model: Any, feed: Feed | None) -> list[str]:
    if not all(layer.built for _, layer in layers.walk(flavour, model)):
        specs = probe.input_specs(flavour, model, feed)
        if specs is None:
            raise ResumeRefused("the model has no weights yet. Build it before fit to resume.")
        flavour.build(model, specs)
    return snapshots.signature(flavour, model)
