"""Watches the calls that a cell makes into a framework. The framework supplies the handlers.

Only the outermost call counts, and only on the cell's own thread.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from rnn_profiler_magic.capture.recorder import Recorder
from rnn_profiler_magic.common import faults, own_work
from rnn_profiler_magic.common.patching import patched

Proceed = functools.partial[Any]  # It makes the framework's own call, and has its arguments.
Model = TypeVar("Model")

# A cell may keep a hook, as `from torch.autograd import grad` does. So a hook holds only a number,
# which leads to its watcher and handler for as long as the hook is in place.
_hooked: dict[int, tuple[CallWatcher[Any], Callable[[Proceed], Any]]] = {}
_hook_numbers = itertools.count()
_model_numbers = itertools.count(1)


def new_model_number() -> int:
    """Return a number that tells a model from all others. Names and `id` values repeat."""
    return next(_model_numbers)


class CallWatcher(Generic[Model]):
    def __init__(self, recorder: Recorder, after_a_fault: str) -> None:
        """`after_a_fault` is the note that the user gets if watching has to stop."""
        self.depth = 0  # It counts the watched calls that are under way.
        self.is_off = False  # It is off during our own work, and after a fault.
        self._recorder, self._after_a_fault = recorder, after_a_fault
        self._thread = threading.get_ident()
        self._models: dict[int, tuple[weakref.ref[Any], Model]] = {}

    def is_watching(self) -> bool:
        is_paused = self.is_off or own_work.is_under_way()
        return not is_paused and threading.get_ident() == self._thread

    def is_outermost(self) -> bool:
        return not self.depth and self.is_watching()

    def hook(
        self,
        hooks: contextlib.ExitStack,
        owner: Any,
        name: str,
        handle: Callable[[Proceed], Any],
        is_bypassed: Callable[[], bool] = bool,
    ) -> None:
        """Put `handle` in front of a framework's function, until `hooks` is closed.

        It is called on any thread, since a distribution strategy traces on threads of its own.
        """
        number = next(_hook_numbers)
        _hooked[number] = (self, handle)
        hooks.callback(_hooked.pop, number)
        hooks.enter_context(patched(owner, name, _hook(getattr(owner, name), number, is_bypassed)))

    def within(self, proceed: Proceed) -> Any:
        """Make the call. Whatever it calls in turn is not an outermost call."""
        self.depth += 1
        try:
            return proceed()
        finally:
            self.depth -= 1

    def safely(self, action: Callable[..., Any], *args: Any) -> Any:
        """Do our own work, unwatched. A fault in it ends the watching, and not the cell."""
        was_off, self.is_off = self.is_off, True
        try:
            return action(*args)
        except Exception as error:
            was_off = True
            self._recorder.note(f"{self._after_a_fault}: {faults.handle(error)}")
        finally:
            self.is_off = was_off

    def known(self, model: Any) -> Model | None:
        reference, found = self._models.get(id(model), (None, None))
        return found if reference is not None and reference() is model else None

    def remember(self, model: Any, found: Model) -> Model:
        """The model is held weakly, so that a loop of models frees each of them."""
        models, key = self._models, id(model)
        models[key] = (weakref.ref(model, lambda _: models.pop(key, None)), found)
        return found


def _hook(original: Any, number: int, is_bypassed: Callable[[], bool]) -> Any:
    @functools.wraps(original)
    def hook(*args: Any, **options: Any) -> Any:
        if is_bypassed() or number not in _hooked:
            return original(*args, **options)
        watcher, handle = _hooked[number]
        if watcher.is_off or own_work.is_under_way():
            return original(*args, **options)
        return handle(functools.partial(original, *args, **options))

    hook.autograph_info__ = None  # type: ignore[attr-defined]  # AutoGraph leaves it as it is.
    return hook
