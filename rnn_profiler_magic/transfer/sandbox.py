"""Throwaway copies within one process, for work that must leave no trace on the originals."""

from __future__ import annotations

import contextlib
import io
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from ..ownership import is_users
from ..recipe import InKernel, Recipe
from . import reach, settings
from .packing import Cookbook, Packer
from .parcel import Table
from .unpacking import Unpacker

_ISOLATED = ("random", "keras.state", "keras.names")


class _Sharing(Cookbook):
    """Copies what it can, and shares the rest with the original."""

    def __init__(self, namespace: dict[str, Any], is_shared: Callable[[Any], bool]) -> None:
        super().__init__(namespace)
        self._is_shared = is_shared

    def recipe(self, obj: Any) -> Recipe:
        if obj is _same or not (self._is_shared(obj) or _is_module_level(obj)):
            with contextlib.suppress(Exception):
                return super().recipe(obj)
        return Recipe(_same, (InKernel(obj),))


def _same(obj: Any) -> Any:
    return obj


def _is_module_level(obj: Any) -> bool:
    cls = type(obj)
    if issubclass(cls, type):
        return bool(obj.__module__ != "__main__")
    if cls is types.FunctionType:
        return obj.__closure__ is None and obj.__module__ != "__main__"
    return issubclass(cls, types.ModuleType | io.IOBase) or (
        not is_users(cls.__module__) and cls.__module__.startswith("pandas")
    )


def copy(
    value: Any, is_shared: Callable[[Any], bool] = lambda _: False, isolate: bool = True
) -> Any:
    """A deep copy. With `isolate`, notebook code in it gets copies of the globals that it uses."""
    namespace = vars(sys.modules["__main__"])
    source = Table(namespace)
    target = Table({"__name__": "__main__"} if isolate else namespace)
    cookbook = _Sharing(namespace, lambda obj: is_shared(obj) or (not isolate and _is_code(obj)))
    packer = Packer(source, cookbook, in_kernel=True)
    packer.add(value)
    sent: set[str] = set()
    scanned = 0
    while isolate and scanned < len(packer.new):
        obj, scanned = packer.new[scanned], scanned + 1
        if type(obj) is types.FunctionType and obj.__globals__ is namespace:
            for name in reach.of_code(obj.__code__).names & namespace.keys() - sent:
                sent.add(name)
                packer.add_variable(name, namespace[name])
    parcel = packer.finish(value)
    packer.release()
    return Unpacker(target, parcel, source.kernel_functions.__getitem__).load()


def _is_code(obj: Any) -> bool:
    return issubclass(type(obj), type) or (type(obj) is types.FunctionType and not obj.__closure__)


@contextlib.contextmanager
def leaving_no_trace() -> Iterator[None]:
    """Random generators, Keras's name counters, warnings and output stay as they were."""
    chosen = [setting for setting in settings.current() if setting.name.endswith(_ISOLATED)]
    originals = tuple(setting.read() for setting in chosen)
    try:
        for setting, state in zip(chosen, copy(originals, isolate=False), strict=True):
            setting.write(state)
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        for setting, state in zip(chosen, originals, strict=True):
            setting.write(state)
