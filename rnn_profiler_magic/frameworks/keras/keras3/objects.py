"""Says how Keras 3's objects and settings cross.

Keras's own pickling saves and reloads a model. That loses shared layers, `use_cudnn`, states and
dropout seeds, so its objects are copied attribute by attribute instead.
"""

from __future__ import annotations

from typing import Any

import keras
from keras.src.backend.common import global_state
from keras.src.ops.function import Function
from keras.src.saving import object_registration
from keras.src.utils.tracking import Tracker

from rnn_profiler_magic.common.recipe import (
    Address,
    Recipe,
    Rule,
    Setting,
    attributes,
    blank,
    set_attributes,
    structure,
)
from rnn_profiler_magic.frameworks.keras import shared_objects
from rnn_profiler_magic.frameworks.switches import available, functions

NAME_COUNTERS = ("keras.state",)
_GLOBAL_STATE = (
    *("dtype_policy", "object_name_uids", "global_seed_generator", "global_random_seed"),
    *("interactive_logging", "traceback_filtering", "safe_mode_saving", "flash_attention"),
    *("distribution", "torch_device", "use_legacy_config"),
)
_KEYED_BY_VARIABLE = (
    *("_trainable_variables_indices", "_weight_decay_by_var_key", "_var_to_optimizer_idx"),
    *("_exclude_from_weight_decay", "_exclude_from_weight_decay_cache"),
)


def rules(in_kernel: bool) -> list[tuple[type, Rule]]:
    return [
        *shared_objects.rules(keras),
        (Function, _graph),
        (keras.Layer, _layer),
        (keras.Optimizer, _optimizer),
        *((cls, structure) for cls in (keras.Operation, keras.Metric, keras.Loss)),
        (Tracker, _tracker),
    ]


def settings() -> list[Setting]:
    return [
        *shared_objects.settings(keras, "keras"),
        shared_objects.registry("keras.custom_names", object_registration.GLOBAL_CUSTOM_NAMES),
        Setting("keras.state", _read_state, _write_state),
    ]


def startup_settings() -> list[Setting]:
    switches = {
        f"config.set_{name}": functions(keras.config, name, f"set_{name}")
        for name in ("max_epochs", "max_steps_per_epoch", "x64_mode")
    }
    return list(available("keras", switches))


def seed() -> int | None:
    own: int | None = global_state.get_global_attribute("global_random_seed")
    return own


def has_started() -> bool:
    return False


def _read_state() -> tuple[Any, ...]:
    return tuple(global_state.get_global_attribute(name) for name in _GLOBAL_STATE)


def _write_state(values: tuple[Any, ...]) -> None:
    for name, value in zip(_GLOBAL_STATE, values, strict=True):
        global_state.set_global_attribute(name, value)


def _layer_replacements(layer: Any) -> dict[str, Any]:
    return {**shared_objects.CACHES, "_loss_ids": _addressed(getattr(layer, "_loss_ids", set()))}


def _layer(layer: Any) -> Recipe:
    recipe = structure(layer, _layer_replacements(layer))
    return recipe._replace(differs=shared_objects.stale_trace(layer))


def _graph(function: Any) -> Recipe:
    """Send a functional model, whose nodes are named "<id of the layer>_ib-<number>".

    The ids are translated to those of the layers' twins.
    """
    keys = sorted(key.partition("_") for key in getattr(function, "_nodes", ()))
    nodes = tuple((Address(int(address)), rest) for address, _, rest in keys)
    own = attributes(function, {**_layer_replacements(function), "_nodes": None})
    return Recipe(
        blank,
        (type(function),),
        _fill_graph,
        (own, nodes),
        differs=shared_objects.stale_trace(function),
    )


def _fill_graph(function: Any, state: tuple[Any, ...]) -> None:
    own, nodes = state
    set_attributes(function, own)
    vars(function)["_nodes"] = {f"{address}_{rest}" for address, rest in nodes}


def _optimizer(optimizer: Any) -> Recipe:
    own = vars(optimizer)
    # On TensorFlow the keys are each variable's `_unique_id`, which crosses unchanged.
    if keras.backend.backend() == "tensorflow":
        return structure(optimizer)
    return structure(optimizer, {k: _addressed(own[k]) for k in _KEYED_BY_VARIABLE if k in own})


def _tracker(tracker: Any) -> Recipe:
    stored = {name: _addressed(ids) for name, ids in tracker.stored_ids.items()}
    return structure(tracker, {"stored_ids": stored})


def _addressed(ids: Any) -> Any:
    if isinstance(ids, dict):
        return {Address(key): value for key, value in ids.items()}
    return {Address(key) for key in ids}


def import_environment() -> dict[str, str]:
    """Name the backend in use. KERAS_BACKEND may have changed since Keras was imported."""
    return {"KERAS_BACKEND": keras.backend.backend()}
