"""Asks Keras's own dispatch code which kernel a layer gets."""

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
        """Return the functions that count as tanh, and as sigmoid. Keras compares by identity."""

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
        """True if, with a GPU, the model's step is compiled in a way that fails on a cuDNN op."""
        return False

    def settings_against_cudnn(self) -> tuple[tuple[str, str], ...]:
        """Return the global settings that keep every layer off cuDNN, as (name, value in words)."""
        return ()

    def scope_device(self) -> str | None:
        """Return the device that a device scope asks for. Call it within a dry run."""
        return None

    def outer_device(self) -> str | None:
        """Return the device that a device scope asks for. Call it outside a dry run."""
        return self.scope_device()

    def weights_device(self, layer: Any) -> str | None:
        return None

    def built_shapes(self, model: Any) -> Any:
        """Return the input shape that a subclassed model was built with, if Keras kept it."""
        return next(iter((getattr(model, "_build_shapes_dict", None) or {}).values()), None)

    def is_shared_by_copies(self, obj: Any) -> bool:
        """True if a temporary copy may share this object, because a dry run will not change it."""
        tensorflow = sys.modules.get("tensorflow")
        return tensorflow is not None and issubclass(
            type(obj), tensorflow.data.Dataset | tensorflow.distribute.Strategy
        )
