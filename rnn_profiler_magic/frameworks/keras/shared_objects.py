"""Holds the rules and settings for crossing that Keras 2 and Keras 3 have in common."""

from __future__ import annotations

from typing import Any

from rnn_profiler_magic.common.ownership import is_users
from rnn_profiler_magic.common.recipe import Recipe, Rule, Setting, structure

# These attributes hold traced graphs and half-read iterators. They are dropped, and Keras makes
# them again when it needs them.
CACHES = dict.fromkeys(
    (
        *("train_function", "test_function", "predict_function", "train_tf_function"),
        *("_eval_epoch_iterator", "_eval_data_handler", "_adapt_function"),
    )
)


def rules(keras: Any) -> list[tuple[type, Rule]]:
    return [(keras.callbacks.TensorBoard, _tensorboard)]


def settings(keras: Any, package: str) -> list[Setting]:
    backend = keras.backend
    objects = keras.utils.get_custom_objects()
    return [
        Setting(f"{package}.floatx", backend.floatx, backend.set_floatx),
        Setting(f"{package}.epsilon", backend.epsilon, backend.set_epsilon),
        Setting(f"{package}.format", backend.image_data_format, backend.set_image_data_format),
        registry(f"{package}.custom_objects", objects),
    ]


def registry(name: str, entries: dict[Any, Any]) -> Setting:
    """Return a setting for the user's entries. Libraries register their own on being imported."""

    def own() -> tuple[Any, ...]:
        return tuple(
            pair
            for pair in entries.items()
            if any(is_users(getattr(part, "__module__", None)) for part in pair)
        )

    return Setting(name, own, entries.update)


def stale_trace(layer: Any) -> str | None:
    """Say why the model's copy would train other weights than the model does, or return None.

    Keras goes on training the weights that it first traced, until the next `compile`.
    """
    own = vars(layer)
    traced = getattr(own.get("optimizer"), "_trainable_variables", None)
    if own.get("train_function") is None or not traced or not hasattr(layer, "distribute_strategy"):
        return None
    if len(traced) == len(layer.trainable_variables):
        return None
    return (
        "has had `trainable` changed without a new `compile`, "
        "so a copy of it would train different weights"
    )


def _tensorboard(callback: Any) -> Recipe:
    for writer in getattr(callback, "_writers", {}).values():
        if not getattr(writer, "_closed", True):
            writer.flush()
    return structure(callback, {"_writers": {}, "_prev_summary_state": []})
