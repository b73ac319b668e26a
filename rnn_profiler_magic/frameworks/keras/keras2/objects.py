"""Says how Keras 2's objects and settings cross. Keras 2 is tf_keras, or keras up to 2.15."""

from __future__ import annotations

import collections
import functools
import importlib
import random
import sys
import threading
from typing import Any

import tensorflow as tf

from rnn_profiler_magic.common.recipe import (
    Address,
    Recipe,
    Rule,
    Setting,
    attributes,
    blank,
    set_attributes,
)
from rnn_profiler_magic.frameworks.keras import shared_objects
from rnn_profiler_magic.frameworks.keras.keras2 import private_module

_PACKAGE = "tf_keras" if "tf_keras" in sys.modules else "keras"
keras = importlib.import_module(_PACKAGE)
NAME_COUNTERS = (f"{_PACKAGE}.names",)

_private = functools.partial(private_module, keras)
_backend = _private("backend")
_policy = _private("mixed_precision.policy")
_autocast = _private("mixed_precision.autocast_variable")
_Node = _private("engine.node").Node
_registration = _private("saving.object_registration")


def rules(in_kernel: bool) -> list[tuple[type, Rule]]:
    return [
        *shared_objects.rules(keras),
        (_autocast.AutoCastVariable, _autocast_variable),
        (keras.layers.Layer, _layer),
        (_Node, _node),
        (_backend.ContextValueCache, _value_cache),
    ]


def settings() -> list[Setting]:
    return [
        *shared_objects.settings(keras, _PACKAGE),
        shared_objects.registry(f"{_PACKAGE}.custom_names", _registration._GLOBAL_CUSTOM_NAMES),
        Setting(f"{_PACKAGE}.policy", lambda: _policy._global_policy, _policy.set_global_policy),
        Setting(f"{_PACKAGE}.names", _read_names, _write_names),
        Setting(f"{_PACKAGE}.random", _read_random, _write_random),
    ]


def startup_settings() -> list[Setting]:
    return []


def has_started() -> bool:
    return False


def draws_in_tensorflow(layer: Any, is_seeded: bool) -> bool:
    """Return whether the layer draws seeded random numbers from inside TensorFlow's runtime."""
    if not isinstance(layer, keras.layers.Layer):
        return False
    own = vars(layer)
    generator = own.get("_random_generator")
    amounts = (own.get(name) for name in ("rate", "dropout", "recurrent_dropout", "stddev"))
    return (
        generator is not None
        and generator._rng_type == generator.RNG_LEGACY_STATEFUL
        and (is_seeded or generator._seed is not None)
        and any(isinstance(amount, float) and amount > 0 for amount in amounts)
    )


def _autocast_variable(variable: Any) -> Recipe:
    return Recipe(_autocast.create_autocast_variable, (variable._variable,))


def _layer(layer: Any) -> Recipe:
    counts = vars(layer).get("_tensor_usage_count") or {}
    usage = tuple((Address(int(address)), count) for address, count in counts.items())
    replace = {**shared_objects.CACHES, "_tensor_usage_count": None, "_thread_local": None}
    return Recipe(blank, (type(layer),), _fill_layer, (attributes(layer, replace), usage))


def _fill_layer(layer: Any, state: tuple[Any, ...]) -> None:
    own, usage = state
    set_attributes(layer, own)
    vars(layer)["_thread_local"] = threading.local()
    if "_tensor_usage_count" in vars(layer):
        counts = {str(address): count for address, count in usage}
        vars(layer)["_tensor_usage_count"] = collections.Counter(counts)


def _node(node: Any) -> Recipe:
    caches = dict.fromkeys(("flat_input_ids", "flat_output_ids", "_keras_inputs_ids_and_indices"))
    inputs = tuple((Address(int(key)), index) for key, index in node._keras_inputs_ids_and_indices)
    outputs = tuple(Address(int(key)) for key in node.flat_output_ids)
    return Recipe(blank, (_Node,), _fill_node, (attributes(node, caches), inputs, outputs))


def _fill_node(node: Any, state: tuple[Any, ...]) -> None:
    own, inputs, outputs = state
    set_attributes(node, own)
    node._keras_inputs_ids_and_indices = [(str(address), index) for address, index in inputs]
    node.flat_input_ids = [str(address) for address, _ in inputs]
    node.flat_output_ids = [str(address) for address in outputs]


def _value_cache(cache: Any) -> Recipe:
    """Send an empty cache, since it holds dropout masks that belong to one graph."""
    return Recipe(type(cache), (cache.default_factory,))


def _read_names() -> tuple[Any, ...]:
    counters = _backend.get_default_graph_uid_map()
    by_graph = _backend.PER_GRAPH_OBJECT_NAME_UIDS.get(_backend.get_graph(), {})
    return tuple(counters.items()), tuple(by_graph.items()), tuple(sorted(_backend.OBSERVED_NAMES))


def _write_names(state: tuple[Any, ...]) -> None:
    counters, by_graph, observed = state
    graphs = _backend.PER_GRAPH_OBJECT_NAME_UIDS
    graphs[tf.compat.v1.get_default_graph()] = collections.defaultdict(int, counters)
    graphs[_backend.get_graph()] = collections.defaultdict(int, by_graph)
    _backend.OBSERVED_NAMES.clear()
    _backend.OBSERVED_NAMES.update(observed)


def _read_random() -> tuple[Any, ...]:
    generator = getattr(_backend._SEED_GENERATOR, "generator", None)
    return generator and generator.getstate(), _backend._USE_GENERATOR_FOR_RNG


def _write_random(state: tuple[Any, ...]) -> None:
    generator_state, _backend._USE_GENERATOR_FOR_RNG = state
    if generator_state is not None:
        _backend._SEED_GENERATOR.generator = random.Random()
        _backend._SEED_GENERATOR.generator.setstate(generator_state)
