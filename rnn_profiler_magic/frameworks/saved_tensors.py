"""The kinds of variable and tensor that several frameworks' `saved_kinds` share."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from rnn_profiler_magic.common import digests, nests
from rnn_profiler_magic.common.saved_kind import Dump, Kind


def package_of(value: Any, packages: tuple[str, ...], *classes: str) -> str | None:
    """Return the package, among these, in which the object has a base class of such a name."""
    homes = (str(x.__module__) for x in type(value).__mro__ if x.__name__ in classes)
    return next((x for home in homes if (x := home.partition(".")[0]) in packages), None)


def _copy_of(value: Any) -> Any:
    return np.array(nests.value_of(value))


class Variable(Kind):
    """An object with `assign`, whose base class has one of these names in one of these packages."""

    def __init__(self, packages: tuple[str, ...], classes: tuple[str, ...]) -> None:
        self._packages, self._classes = packages, classes

    def holds(self, value: Any) -> bool:
        return bool(package_of(value, self._packages, *self._classes))

    def form(self, value: Any) -> str:
        return str(tuple(value.shape))

    def digest(self, value: Any) -> str:
        return str(digests.of_array(nests.value_of(value)))

    def is_weight(self, value: Any) -> bool:
        return True

    def dump(self, value: Any, is_new: bool) -> Dump:
        return Dump(None, (_copy_of(value),))

    def load(self, value: Any, dump: Dump) -> None:
        value.assign(dump.arrays[0])


class FixedTensor(Kind):
    """A tensor of TensorFlow or JAX, which cannot be changed in place."""

    def holds(self, value: Any) -> bool:
        return bool(package_of(value, ("tensorflow", "jax", "jaxlib"), "EagerTensor", "ArrayImpl"))

    def digest(self, value: Any) -> str:
        rows = nests.spaced_rows(value) if len(value.shape) else nests.value_of(value)
        return f"{tuple(value.shape)} {digests.of_array(rows)}"

    def is_reused(self, value: Any) -> bool:
        return False

    def dump(self, value: Any, is_new: bool) -> Dump:
        return Dump("tensorflow" if hasattr(value, "numpy") else "jax", (_copy_of(value),))

    def make(self, cls: Any, dump: Dump) -> Any:
        framework = sys.modules[dump.facts]
        return (framework.numpy.asarray if dump.facts == "jax" else framework.constant)(
            *dump.arrays
        )
