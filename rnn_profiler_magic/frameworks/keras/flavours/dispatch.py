"""Asks a framework's own dispatch which kernel a layer gets."""

from __future__ import annotations

import abc
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

MaskReader = Callable[[Any], list[Any]]


class Dispatch(abc.ABC):
    keeps_open_sizes = False  # whether a dry run can do without making up a sequence length

    def __init__(self, keras: Any) -> None:
        self.keras = keras

    @abc.abstractmethod
    def pretend_gpu(self, on_cudnn: Callable[[], None], model: Any) -> AbstractContextManager[Any]:
        """Tell Keras that a GPU exists, and report each arrival at the cuDNN entry point."""

    @abc.abstractmethod
    def dry_run(
        self, model: Any, inputs: Any, masks: list[Any], is_training: bool
    ) -> MaskReader | None:
        """Call the model once, on `inputs`, a nest of Spec.

        Returns a function that computes, for real inputs, the masks appended to `masks` meanwhile.
        """

    @abc.abstractmethod
    def standard_activations(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The functions that count as tanh, and as sigmoid. Keras compares by identity."""

    @abc.abstractmethod
    def without_cudnn(self) -> AbstractContextManager[Any]: ...

    @abc.abstractmethod
    def build(self, model: Any, inputs: Any) -> None: ...

    def tensor(self, array: Any) -> Any:
        return self.keras.ops.convert_to_tensor(array)

    def call_briefly(self, layer: Any, call: Any, args: Any, options: dict[str, Any]) -> Any:
        """Call a recurrent layer in a dry run, which needs the dispatch and not the result."""
        return call(*args, **options)

    def xla_forbids_cudnn(self, model: Any) -> bool:
        """Whether, with a GPU, the model's step is compiled in a way that fails on a cuDNN op."""
        return False

    def settings_against_cudnn(self) -> tuple[tuple[str, str], ...]:
        """Global settings that keep every layer off cuDNN, as (name, value in words)."""
        return ()

    def scope_device(self) -> str | None:
        """The device that a scope asks for, from within a dry run."""
        return None

    def outer_device(self) -> str | None:
        """The same, from outside one."""
        return self.scope_device()

    def weights_device(self, layer: Any) -> str | None:
        return None

    def built_shapes(self, model: Any) -> Any:
        """The input shape that a subclassed model was built with, if Keras kept it."""
        return next(iter((getattr(model, "_build_shapes_dict", None) or {}).values()), None)

    def is_shared_by_copies(self, obj: Any) -> bool:
        """Whether a throwaway copy may use this very object: a dry run won't change it."""
        tensorflow = sys.modules.get("tensorflow")
        return tensorflow is not None and issubclass(
            type(obj), tensorflow.data.Dataset | tensorflow.distribute.Strategy
        )
