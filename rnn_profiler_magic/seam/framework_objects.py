"""Asks the loaded frameworks how their objects and settings cross to another process."""

from __future__ import annotations

import functools
import importlib
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import wrapt

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.recipe import CannotCross, Recipe, Rule, Setting
from rnn_profiler_magic.seam import frameworks


def rules(in_kernel: bool) -> list[tuple[type, Rule]]:
    """Return the rule for each type. Earlier rules win."""
    return [rule for adapter in reversed(list(_adapters())) for rule in adapter.rules(in_kernel)]


def settings() -> list[Setting]:
    return [setting for adapter in _adapters() for setting in adapter.settings()]


def startup_settings() -> list[Setting]:
    """Return the settings that hold plain data, and must be applied before any tensor exists."""
    return [setting for adapter in _adapters() for setting in adapter.startup_settings()]


def uncarried_switch(package: str) -> str | None:
    """Name a mode that the framework is in, and that another process cannot be put in."""
    found: str | None = _optional(_adapter(package), "uncarried_switch")
    return found


def unreadable_switches() -> set[str]:
    """Name the setters whose state would cross, if this version of the framework could tell it."""
    return {name for x in _adapters() for name in _optional(x, "unreadable_switches") or ()}


def name_counters() -> list[str]:
    """Name the settings that hold the counters from which new layers get their names."""
    return [name for x in _adapters() for name in getattr(x, "NAME_COUNTERS", ())]


def backs_array(array: Any) -> bool:
    """Say whether the array's base is a tensor whose `numpy()` gives the same array again."""
    return any(x.backs_array(array) for x in _adapters() if hasattr(x, "backs_array"))


def seeds() -> list[int]:
    """Return the seeds that the user has given the frameworks."""
    return [seed for x in _adapters() if (seed := _optional(x, "seed")) is not None]


def has_started() -> bool:
    """Say whether a framework has set up its devices or threads, which makes a fork unsafe."""
    return any(adapter.has_started() for adapter in _adapters())


def preload() -> None:
    """Import what each child would otherwise import for itself."""
    rules(in_kernel=False)
    for adapter in _adapters():
        for module in getattr(adapter, "LAZY_MODULES", ()):
            with faults.expected():
                importlib.import_module(module)
    for package in frameworks.loaded():
        with faults.expected():
            watching = frameworks.of_package(package).part("watching")
            if hasattr(watching, "preload"):
                watching.preload(package)


def running() -> tuple[str, ...]:
    """Name the packages whose devices are in use here, and are worth starting early in a child."""
    return tuple(x for x in frameworks.loaded() if _optional(_adapter(x), "is_running"))


def start(packages: Iterable[str]) -> None:
    for package in packages:
        with faults.expected():  # The cell will meet the same error, and report it.
            _adapter(package).start()


def import_environment() -> dict[str, str]:
    """Return the variables with which another process imports the frameworks as this one has."""
    environ = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}  # Otherwise importing Keras starts CUDA.
    for adapter in _adapters():
        environ |= _optional(adapter, "import_environment") or {}
    return environ


def become_child(on_failure: Callable[[str], object]) -> None:
    """Prepare each framework for the guard. `on_failure` is told if that fails."""

    def prepare(package: Any) -> None:
        title = frameworks.of_package(package.__name__).title
        with faults.contained(f"{title} could not be prepared for the guard", on_failure):
            _optional(_adapter(package.__name__), "become_child")

    for package in frameworks.PACKAGES:
        wrapt.register_post_import_hook(prepare, package)


def parting_notes() -> list[str]:
    """Describe the state that the cell has built up inside a framework, and that cannot go back."""
    with faults.contained():
        return [note for x in _adapters() for note in _optional(x, "parting_notes") or ()]
    return []


def _optional(adapter: Any, function: str) -> Any:
    return getattr(adapter, function, lambda: None)()


def _adapters() -> Iterator[Any]:
    return map(_adapter, frameworks.loaded())


@functools.cache
def _adapter(package: str) -> Any:
    """If it does not fit the installed version, that package's objects are refused."""
    try:
        adapter = frameworks.of_package(package).part("objects")
        if hasattr(adapter, "of_package"):  # The framework has several packages, which differ.
            adapter = adapter.of_package(package)
        adapter.rules(True), adapter.settings(), adapter.startup_settings()
        return adapter
    except (ImportError, AttributeError) as error:
        faults.handle(error, is_expected=True)
        reason = f"{package} {sys.modules[package].__version__} is not supported ({error})"

    class Match(type):
        def __subclasscheck__(cls, other: type) -> bool:
            return any(str(base.__module__).startswith(package) for base in other.__mro__)

    def refuse(obj: Any) -> Recipe:
        raise CannotCross(reason)

    return types.SimpleNamespace(
        rules=lambda in_kernel: [(Match("Any", (), {}), refuse)],
        settings=list,
        startup_settings=list,
        has_started=lambda: True,
    )
