"""Makes throwaway copies within one process, for work that must not change the originals."""

from __future__ import annotations

import contextlib
import io
import sys
import types
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.ownership import is_users
from rnn_profiler_magic.common.recipe import CannotCross, InKernel, Recipe
from rnn_profiler_magic.crossing import reach, settings
from rnn_profiler_magic.crossing.packing import Packer
from rnn_profiler_magic.crossing.parcel import ObjectTable
from rnn_profiler_magic.crossing.rules.finder import RecipeFinder
from rnn_profiler_magic.crossing.tools import all_tools
from rnn_profiler_magic.crossing.unpacking import Unpacker
from rnn_profiler_magic.seam import framework_objects

IsShared = Callable[[Any], bool]

_COPY_BYTES = 32 * 2**20


class _Sharing(RecipeFinder):
    """Finds recipes for a copy in the same process, which can share objects with the original."""

    def __init__(self, namespace: dict[str, Any], is_shared: IsShared, is_sealed: bool) -> None:
        super().__init__(namespace, in_kernel=True)
        self._is_shared, self._is_sealed = is_shared, is_sealed
        self.replacements: dict[int, Any] = {}
        self._tools = tuple(cls for cls, _ in all_tools.rules())

    def recipe(self, obj: Any) -> Recipe:
        if id(obj) in self.replacements:
            return Recipe(_same, (self.replacements[id(obj)],))
        shared = Recipe(_same, (InKernel(obj),))
        if obj is not _same and self._is_shared(obj):
            return shared
        if issubclass(type(obj), self._tools):
            if self._is_sealed:
                raise CannotCross("using it would show in the page, or in a tracker")
            return shared
        if not self._is_sealed:
            with faults.expected():
                return shared if issubclass(type(obj), Iterator) else super().recipe(obj)
            return shared
        if issubclass(type(obj), Iterator) and obj is not sys.stdout and obj is not sys.stderr:
            raise CannotCross("reading it would use up the original's items")
        if issubclass(type(obj), np.memmap):
            return Recipe(_read_only, (InKernel(obj),))
        return super().recipe(obj)


def _same(obj: Any) -> Any:
    return obj


def _read_only(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view


def _module_of(obj: Any) -> str | None:
    """Name the module of a class, of a function with no closure, or of a module itself.

    Such code is shared and not copied, because a copy of a module would replace the real one.
    """
    cls = type(obj)
    if issubclass(cls, types.ModuleType):
        return str(vars(obj).get("__name__"))
    if issubclass(cls, type) or (cls is types.FunctionType and obj.__closure__ is None):
        return str(obj.__module__)
    return None


def copy(value: Any, replacements: Iterable[tuple[Any, Any]] = ()) -> Any:
    """Return a deep copy, which shares the code and whatever cannot be copied.

    For each (old, new) pair of `replacements`, whatever held the old object holds a copy of the
    new.
    """
    namespace = vars(sys.modules["__main__"])
    recipes = _Sharing(namespace, lambda obj: _module_of(obj) is not None, is_sealed=False)
    recipes.replacements = {id(old): new for old, new in replacements}
    return _copy(value, recipes, ObjectTable(namespace), ObjectTable(namespace), float("inf"))


def sealed_copy(value: Any, is_shared: IsShared, may_use_local_modules: bool = True) -> Any:
    """Return a copy whose code can run without changing the original or the notebook.

    Large arrays are read-only in it, and iterators and files are missing from it.
    """

    def shares(obj: Any) -> bool:
        module = _module_of(obj)
        if module in (None, "__main__"):
            return is_shared(obj)
        if is_users(module) and not may_use_local_modules:
            raise CannotCross("code in a local module could change that module's variables")
        return True

    namespace = vars(sys.modules["__main__"])
    recipes = _Sharing(namespace, shares, is_sealed=True)
    return _copy(
        value, recipes, ObjectTable(namespace), ObjectTable({"__name__": "__main__"}), _COPY_BYTES
    )


def _copy(
    value: Any, recipes: RecipeFinder, source: ObjectTable, target: ObjectTable, most_bytes: float
) -> Any:
    namespace = source.namespace
    packer = Packer(source, recipes)
    packer.add(value)
    sent: set[str] = set()
    scanned = 0
    while target.namespace is not namespace and scanned < len(packer.new):
        obj, scanned = packer.new[scanned], scanned + 1
        if type(obj) is types.FunctionType and obj.__globals__ is namespace:
            for name in reach.of_code(obj.__code__).names & namespace.keys() - sent:
                sent.add(name)
                packer.add_variable(name, namespace[name])
    parcel = packer.finish(value)
    packer.release()
    for memory in (*parcel.memories.values(), *parcel.buffers):  # No pipe has copied these.
        root = memory.root
        memory.root = root.copy(order="K") if root.nbytes <= most_bytes else _read_only(root)
    return Unpacker(target, parcel, source.kernel_functions.__getitem__).load()


@contextlib.contextmanager
def leaving_no_trace() -> Iterator[None]:
    """Restore random generators and layer name counters afterwards. Hide warnings and output."""
    with (
        _keeping(("random", *framework_objects.name_counters())),
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        yield


def keeping_names() -> contextlib.AbstractContextManager[None]:
    """Restore only the counters from which new layers get their names.

    The counters belong to this thread, so a loader's threads may go on running meanwhile.
    """
    return _keeping(tuple(framework_objects.name_counters()))


@contextlib.contextmanager
def _keeping(endings: tuple[str, ...]) -> Iterator[None]:
    """Run the block on copies of the settings whose names have one of these endings."""
    chosen = [setting for setting in settings.current() if setting.name.endswith(endings)]
    originals = tuple(setting.read() for setting in chosen)
    try:
        for setting, state in zip(chosen, copy(originals), strict=True):
            setting.write(state)
        yield
    finally:
        for setting, state in zip(chosen, originals, strict=True):
            setting.write(state)
