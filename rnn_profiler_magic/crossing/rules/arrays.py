"""Makes the recipes for NumPy arrays and pandas objects."""

from __future__ import annotations

import operator
import os
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnn_profiler_magic.common.entries import Contents, Entries
from rnn_profiler_magic.common.recipe import ByValue, Recipe, Rule, blank
from rnn_profiler_magic.crossing import memory
from rnn_profiler_magic.seam import framework_objects


def rules() -> list[tuple[type, Rule]]:
    found: list[tuple[type, Rule]] = [(np.ma.MaskedArray, _masked), (np.ndarray, _array)]
    if pandas := sys.modules.get("pandas"):
        found += [(pandas.DataFrame, _frame), (pandas.Series, _frame), (pandas.Index, _index)]
    return found


def _array(array: NDArray[Any]) -> Recipe:
    if type(array) is np.ndarray and array.dtype == object:
        state: Any = (array.shape, Entries(None, tuple(array.flat)))
        return Recipe(np.empty, (array.shape, object), _fill_objects, state, fixed=array.size)
    if _is_view_of_tensor(array):
        return Recipe(operator.methodcaller("numpy"), (array.base,))
    place = None if array.dtype.hasobject else memory.locate(array)
    if place is None:
        state = ByValue(np.asarray(array))
        return Recipe(_empty, (type(array), array.shape, array.dtype), _fill_values, state)
    reach, offset = place
    holder: Any = reach
    if _is_shared_file(reach.root):
        if reach.root is array:
            return _mapped_file(array)
        holder = reach.root
    elif _is_view_of_tensor(reach.root):
        holder = reach.root
    layout = (array.shape, array.dtype, offset, array.strides)
    args = (type(array), holder, None if reach.root is array else layout)
    state = (array.shape, array.flags.writeable, _subclass_attributes(array))
    return Recipe(_view, args, _fill_view, state, fixed=(array.size, array.dtype))


def _view(cls: type, root: NDArray[Any], layout: Any) -> Any:
    array = root
    if layout is not None:
        shape, dtype, offset, strides = layout
        array = np.ndarray(shape, dtype, memory.raw_bytes(root).data, offset, strides)
    return array if type(array) is cls else array.view(cls)


def _subclass_attributes(array: NDArray[Any]) -> tuple[Any, ...]:
    found = getattr(array, "__dict__", {})
    return tuple(item for item in found.items() if item[0] != "_mmap")


def _fill_view(array: NDArray[Any], state: tuple[Any, ...]) -> None:
    shape, writeable, extra = state
    _reshape(array, shape)
    if array.flags.writeable != writeable:
        array.flags.writeable = writeable
    if extra:
        vars(array).update(extra)


def _reshape(array: NDArray[Any], shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        array.shape = shape


def _is_view_of_tensor(array: NDArray[Any]) -> bool:
    """Return whether `tensor.numpy()` has made the array, so that it shares the tensor's memory."""
    if array.base is None or isinstance(array.base, np.ndarray):  # This is the common, fast case.
        return False
    return framework_objects.backs_array(array)


def _is_shared_file(root: Any) -> bool:
    return (
        isinstance(root, np.memmap)
        and root.mode != "c"
        and root.filename is not None
        and os.path.exists(root.filename)
    )


def _mapped_file(array: Any) -> Recipe:
    """Map the same file again: it may be larger than memory, and writes must reach it."""
    mode = "r" if array.mode == "r" else "r+"  # "w+" would wipe the file.
    order = "C" if array.flags.c_contiguous else "F"
    return Recipe(np.memmap, (array.filename, array.dtype, mode, array.offset, array.shape, order))


def _empty(cls: type, shape: tuple[int, ...], dtype: Any) -> Any:
    array = np.empty(shape, dtype)
    return array if cls is np.ndarray else array.view(cls)


def _fill_values(array: NDArray[Any], values: NDArray[Any]) -> None:
    array[...] = values


def _fill_objects(array: NDArray[Any], state: tuple[tuple[int, ...], Contents]) -> None:
    shape, contents = state
    _reshape(array, shape)
    values = contents.merged_into(array.flat)
    array[...] = np.fromiter(values, object, len(values)).reshape(array.shape)


def _masked(array: Any) -> Recipe:
    return Recipe(
        _make_masked, (array.data,), _fill_masked, ByValue((array.mask, array.fill_value))
    )


def _make_masked(data: NDArray[Any]) -> Any:
    return np.ma.MaskedArray(data)


def _fill_masked(array: Any, state: tuple[Any, Any]) -> None:
    array.mask, array.fill_value = state


def arrays_in(frame: Any) -> list[NDArray[Any]]:
    """Return the NumPy arrays that hold a DataFrame's or a Series's values."""
    return [x.values for x in frame._mgr.blocks if isinstance(x.values, np.ndarray)]


def _frame(frame: Any) -> Recipe:
    # A frame crosses by value, because pandas decides when to copy on write from references that it
    # does not pickle. Frames that still shared memory on arrival would change each other.
    return Recipe(blank, (type(frame),), _fill_frame, ByValue(frame.__getstate__(), in_pieces=True))


def _fill_frame(frame: Any, state: dict[str, Any]) -> None:
    frame.__setstate__(state)


def _index(index: Any) -> Recipe:
    return Recipe(_same, (ByValue(index),), _fill_index, tuple(index.names))


def _same(value: Any) -> Any:
    return value


def _fill_index(index: Any, names: tuple[Any, ...]) -> None:
    index.names = names
