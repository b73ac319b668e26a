"""Finds the recipe for any object."""

from __future__ import annotations

import pickle
import types
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.entries import ATOMS, Entries
from rnn_profiler_magic.common.recipe import Address, ByValue, InKernel, Recipe, Rule, fetched
from rnn_profiler_magic.crossing.libraries import tested
from rnn_profiler_magic.crossing.libraries.sites import package_of
from rnn_profiler_magic.crossing.memory import ArraySpan
from rnn_profiler_magic.crossing.rules import (
    arrays,
    caches,
    code,
    containers,
    names,
    objects,
    resources,
)
from rnn_profiler_magic.crossing.tools import all_tools
from rnn_profiler_magic.seam import framework_objects

_NOT_LOOKED_INTO = (
    *(Address, ArraySpan, ByValue, pickle.PickleBuffer, np.generic, np.dtype),
    *(type, types.ModuleType, range, slice, type(...)),
)


class Untested(Exception):
    """The object belongs to a library that is not tested under the guard."""

    def __init__(self, library: str) -> None:
        self.library = library


class RecipeFinder:
    """Tries the rules in order, and falls back on the object's own pickling."""

    def __init__(
        self,
        namespace: dict[str, Any],
        *,
        in_kernel: bool,
        only_tested: bool = False,
        stops_at: Collection[str] = (),
    ) -> None:
        # Only in the kernel can an object stay behind and be called by the other process.
        self.in_kernel = in_kernel
        self._only_tested = only_tested  # If true, no untested library's pickling code runs.
        self._stops_at = stops_at  # The objects of these packages are left behind too.
        self._names = names.LibraryNames()
        self._rules = [
            *all_tools.rules(),
            *framework_objects.rules(in_kernel),
            *arrays.rules(),
            *caches.rules(),
            *code.rules(namespace),
            *resources.rules(in_kernel),
            *containers.rules(),
        ]
        self._by_type: dict[type, Rule] = {}

    def recipe(self, obj: Any) -> Recipe:
        cls = type(obj)  # `isinstance` would not do, since a proxy answers for what it wraps.
        if cls not in self._by_type:
            matches = (rule for base, rule in self._rules if issubclass(cls, base))
            self._by_type[cls] = next(matches, self._other)
        if cls is list or cls is dict or cls is np.ndarray:
            return self._by_type[cls](obj)
        if plain := containers.of_exact_type(obj):
            return plain
        if self._stops_at:
            homes = (tested.home_of(obj), *(str(base.__module__) for base in cls.__mro__))
            for package in map(package_of, homes):
                # A native half, such as jaxlib, counts as its package.
                if (package := package.removesuffix("lib")) in self._stops_at:
                    raise Untested(package)
        named = self._names.recipe(obj)
        if self._only_tested:
            home = named.args[0] if named else tested.home_of(obj)
            if library := tested.untested(home, allows_parts=True):
                raise Untested(library)
        return named or self._by_type[cls](obj)

    def _other(self, obj: Any) -> Recipe:
        if objects.has_untested_pickling(obj):
            return objects.whole(obj, self._can_cross)
        try:
            return objects.recipe(obj)
        except TypeError:
            if isinstance(obj, Iterator) and not hasattr(obj, "close"):  # Examples are zip and map.
                return fetched(obj)
            raise

    def _can_cross(self, value: Any) -> bool:
        """Return whether the value and all that it holds can be copied.

        Objects with untested pickling are not looked into, because each is judged when it is
        packed.
        """
        seen: dict[int, Any] = {}
        waiting = [value]
        while waiting:
            obj = waiting.pop()
            cls = type(obj)
            if cls is InKernel:
                return False
            if cls in ATOMS or id(obj) in seen or issubclass(cls, _NOT_LOOKED_INTO):
                continue
            seen[id(obj)] = obj
            if cls is tuple or cls is Entries:
                waiting += obj
            elif not objects.has_untested_pickling(obj):
                try:
                    recipe = self.recipe(obj)
                except Untested:  # The packer will meet it too, and name its library.
                    continue
                except Exception as error:  # Any class's own pickling code may raise it.
                    faults.handle(error, is_expected=True)
                    return False
                waiting += (recipe.args, recipe.state)
        return True
