"""A folder for each framework and each Keras. Only these touch the frameworks' private API.

Nothing here imports a framework that the process has not imported already.
"""

from __future__ import annotations

import functools
import importlib
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import wrapt

from rnn_profiler_magic.backends.flavour import Flavour
from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.common.recipe import CannotCross, Recipe, Rule, Setting

PACKAGES = ("tensorflow", "torch", "jax", "keras", "tf_keras")
KERAS_PACKAGES = ("keras", "tf_keras")


def rules(in_kernel: bool) -> list[tuple[type, Rule]]:
    """How the loaded frameworks' objects cross. Earlier rules win."""
    return [rule for adapter in reversed(list(_adapters())) for rule in adapter.rules(in_kernel)]


def settings() -> list[Setting]:
    return [setting for adapter in _adapters() for setting in adapter.settings()]


def startup_settings() -> list[Setting]:
    """Settings that hold plain data, and that must be applied before any tensor exists."""
    return [setting for adapter in _adapters() for setting in adapter.startup_settings()]


def uncarried_switch(package: str) -> str | None:
    """A mode that the framework is in, and that another process cannot be put in."""
    found: str | None = getattr(_adapter(package), "uncarried_switch", lambda: None)()
    return found


def unreadable_switches() -> set[str]:
    """Setters whose state would cross, if this version of the framework could tell it."""
    return {name for x in _adapters() for name in getattr(x, "unreadable_switches", set)()}


def seeds() -> list[int]:
    """Those that the user has given the frameworks."""
    return [seed for x in _adapters() if (seed := getattr(x, "seed", lambda: None)()) is not None]


def has_started() -> bool:
    """Whether a framework has set up its devices or threads, which makes a fork unsafe."""
    return any(adapter.has_started() for adapter in _adapters())


def preload() -> None:
    """Import what each child would otherwise import for itself."""
    rules(in_kernel=False)
    for package in loaded():
        for module in getattr(_adapter(package), "LAZY_MODULES", ()):
            with faults.expected():
                importlib.import_module(module)
        if package in KERAS_PACKAGES:
            with faults.expected():
                flavour_named(package)


def running() -> tuple[str, ...]:
    """Those whose devices are in use here, and are worth starting early in a child."""
    return tuple(x for x in loaded() if getattr(_adapter(x), "is_running", bool)())


def start(packages: Iterable[str]) -> None:
    for package in packages:
        with faults.expected():  # the cell will meet it again
            _adapter(package).start()


def loaded() -> list[str]:
    return [package for package in PACKAGES if hasattr(sys.modules.get(package), "__version__")]


def is_keras3(package: str) -> bool:
    return package == "keras" and not sys.modules[package].__version__.startswith("2.")


def _adapters() -> Iterator[Any]:
    return map(_adapter, loaded())


def _objects_module(package: str) -> Any:
    objects: Any
    if package == "tensorflow":
        from rnn_profiler_magic.backends.tensorflow import objects
    elif package == "torch":
        from rnn_profiler_magic.backends.torch import objects
    elif package == "jax":
        from rnn_profiler_magic.backends.jax import objects
    elif is_keras3(package):
        from rnn_profiler_magic.backends.keras3 import objects
    else:
        from rnn_profiler_magic.backends.keras2 import objects
    return objects


@functools.cache
def _adapter(package: str) -> Any:
    """One that doesn't fit the installed version refuses that package's objects, and no others."""
    try:
        adapter = _objects_module(package)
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


def import_environment() -> dict[str, str]:
    """Makes another process import the same flavour, whatever the environment says by now."""
    environ = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}  # or importing Keras would start CUDA
    if "keras" in loaded() and is_keras3("keras"):
        environ["KERAS_BACKEND"] = sys.modules["keras"].backend.backend()
    return environ


def become_child(on_failure: Callable[[str], object]) -> None:
    """`on_failure` is told if TensorFlow cannot be prepared, since results depend on that."""

    def prepare(_: Any) -> None:
        with faults.contained("TensorFlow could not be prepared for the guard", on_failure):
            _objects_module("tensorflow").become_child()

    wrapt.register_post_import_hook(prepare, "tensorflow")


def parting_notes() -> list[str]:
    """State that the cell has built up inside a framework, and that cannot go back."""
    with faults.contained():
        return [note for x in _adapters() for note in getattr(x, "parting_notes", list)()]
    return []


def flavour_named(package: str) -> Flavour:
    keras = sys.modules[package]
    backend = keras.backend.backend()
    try:
        if not is_keras3(package):
            from rnn_profiler_magic.backends.keras2.flavour import assemble
        elif backend == "tensorflow":
            from rnn_profiler_magic.backends.tensorflow.flavour import assemble
        elif backend == "jax":
            from rnn_profiler_magic.backends.jax.flavour import assemble
        elif backend == "torch":
            from rnn_profiler_magic.backends.torch.flavour import assemble
        else:
            raise Unsupported(f"Keras on {backend} is not supported")
        return assemble(keras)
    except (ImportError, AttributeError) as error:
        raise Unsupported(
            f"{package} {keras.__version__} on {backend} is not supported: {error}"
        ) from error


def is_plain_torch(model: Any) -> bool:
    if "torch" not in loaded():
        return False
    from rnn_profiler_magic.backends.plain_torch import modules

    return isinstance(model, sys.modules["torch"].nn.Module) and not modules.is_keras(model)


def flavour_of(model: Any, expected: str = "a Keras model") -> Flavour:
    for package in KERAS_PACKAGES:
        if package in loaded() and isinstance(model, sys.modules[package].layers.Layer):
            return flavour_named(package)
    if is_plain_torch(model):
        raise TypeError("expected a Keras model. For a torch module, `check` shows the edits")
    raise TypeError(f"expected {expected}, not {type(model).__name__}")
