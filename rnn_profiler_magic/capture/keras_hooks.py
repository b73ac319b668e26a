"""Hooks Keras's fit, and its other ways of running a model, for the length of one cell.

It wraps CallbackList instead of adding a callback. A callback would be visible to the user's own,
would change whether Keras runs them on another thread, and could not time them.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from rnn_profiler_magic import backends
from rnn_profiler_magic.backends.flavour import Flavour
from rnn_profiler_magic.backends.patching import patched
from rnn_profiler_magic.capture.captured_fit import CapturedFit
from rnn_profiler_magic.capture.keras_calls import KerasCalls, Proceed
from rnn_profiler_magic.capture.keras_fit import Fit, Fits
from rnn_profiler_magic.capture.snapshots.cell_snapshots import CellSnapshots
from rnn_profiler_magic.common import faults, own_work
from rnn_profiler_magic.record.events import Environment, Way

_EVENTS = (
    *("on_train_begin", "on_epoch_begin", "on_epoch_end", "on_train_end"),
    *("on_train_batch_begin", "on_train_batch_end"),
    *("on_test_begin", "on_test_batch_begin", "on_test_end"),
)

_METHODS: tuple[Way, ...] = (
    "predict",
    "evaluate",
    "train_on_batch",
    "test_on_batch",
    "predict_on_batch",
)

Handler = Callable[[KerasCalls, Flavour, Proceed], Any]

# Module state, so that a hooked method that the cell keeps hold of refers to nothing of ours.
_active: KerasHooks | None = None
_fit: Fit | None = None


class KerasHooks:
    def __init__(
        self, snapshots: CellSnapshots, on_captured: Callable[[CapturedFit], None]
    ) -> None:
        recorder = snapshots.recorder
        self.fits = Fits(snapshots, on_captured)
        self.calls = KerasCalls(recorder, self.fits.surveys)
        self.flavours: dict[str, Flavour] = {}
        self._recorder = recorder
        self._hooks = contextlib.ExitStack()
        self.around_fit: Callable[[], Any] = contextlib.nullcontext

    def __enter__(self) -> KerasHooks:
        global _active
        _active = self
        return self

    def __exit__(self, *_: object) -> None:
        global _active
        _active = None
        with faults.contained("Some calls were not recorded", self._recorder.note):
            self.calls.close()
            self.fits.surveys.rename_models()
        self._hooks.close()
        self.fits.close()

    def hook(self, package: str) -> None:
        recorder = self._recorder
        flavour, keras = backends.flavour_named(package), sys.modules[package]
        self.flavours[package] = flavour
        recorder.emit(Environment(recorder.now(), flavour.versions()))
        enter = self._hooks.enter_context
        if recorder.plan.is_retry:
            enter(flavour.dispatch.without_cudnn())
        callbacks = keras.callbacks.CallbackList
        for name in _EVENTS:
            enter(patched(callbacks, name, _event_hook(name, getattr(callbacks, name))))
        enter(patched(keras.Model, "fit", _fit_hook(package, keras.Model.fit)))
        self._hook_calls(package, flavour)

    def _hook_calls(self, package: str, flavour: Flavour) -> None:
        def hook(owner: Any, name: str, handle: Handler) -> None:
            self._hooks.enter_context(
                patched(owner, name, _call_hook(package, getattr(owner, name), handle))
            )

        keras, signs = flavour.keras, flavour.calls
        hook(keras.layers.Layer, "__call__", KerasCalls.on_layer_call)
        if flavour.name == "keras3-jax":
            hook(keras.layers.Layer, "stateless_call", KerasCalls.on_stateless_call)
        for way in _METHODS:
            hook(keras.Model, way, functools.partial(KerasCalls.on_method, way=way))
        for kind in ("predict", "test"):
            hook(keras.callbacks.CallbackList, f"on_{kind}_batch_begin", KerasCalls.on_batch_begin)
            hook(keras.callbacks.CallbackList, f"on_{kind}_batch_end", KerasCalls.on_batch_end)
        for owner, name in signs.updates:
            hook(owner, name, KerasCalls.on_update)
        if len(self.flavours) == 1:  # two Kerases share one framework
            for owner, name in signs.gradients:
                hook(owner, name, KerasCalls.on_gradient)
            if signs.compiled is not None:
                hook(signs.compiled, "__call__", KerasCalls.on_compiled_call)
            self._hooks.enter_context(signs.watch_updates(self.calls.updated))


def _fit_hook(package: str, original: Any) -> Any:
    @functools.wraps(original)
    def fit(*args: Any, **options: Any) -> Any:
        global _fit
        if _active is None or _fit is not None:  # within a callback, or on another thread
            return original(*args, **options)
        try:
            call = inspect.signature(original).bind(*args, **options)
        except TypeError:
            call = None
        if call is None:
            return original(*args, **options)
        calls, lines = _active.calls, _active.fits.recorder.lines
        calls.flush()
        _fit = Fit(_active.fits, _active.flavours[package], call)
        was_off, calls.is_off, lines.is_paused = calls.is_off, True, True
        try:
            with _active.around_fit():
                return _fit.run(original)
        finally:
            _fit, calls.is_off, lines.is_paused = None, was_off, False

    return fit


def _event_hook(name: str, original: Any) -> Any:
    handler = getattr(Fit, name)

    @functools.wraps(original)
    def hook(callbacks: Any, *args: Any, **options: Any) -> Any:
        fit = _fit
        if fit is None or not fit.owns(callbacks, name):
            return original(callbacks, *args, **options)
        return handler(fit, lambda: original(callbacks, *args, **options), *args, **options)

    return hook


def _call_hook(package: str, original: Any, handle: Handler) -> Any:
    @functools.wraps(original)
    def hook(*args: Any, **options: Any) -> Any:
        if _active is None or _active.calls.is_off or own_work.is_under_way():
            return original(*args, **options)
        return handle(
            _active.calls, _active.flavours[package], functools.partial(original, *args, **options)
        )

    hook.autograph_info__ = None  # type: ignore[attr-defined]  # AutoGraph: leave this as it is
    return hook
