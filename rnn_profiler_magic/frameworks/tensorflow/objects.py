"""How TensorFlow's objects and settings cross."""

from __future__ import annotations

import contextlib
import gc
import random
import secrets
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.distribute import distribute_lib
from tensorflow.python.distribute import values as distributed
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function
from tensorflow.python.framework import ops
from tensorflow.python.ops import lookup_ops, stateful_random_ops
from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable
from tensorflow.python.trackable import data_structures
from tensorflow.python.util import dispatch, object_identity

from rnn_profiler_magic.common.ownership import is_users_code
from rnn_profiler_magic.common.recipe import (
    ByValue,
    CannotCross,
    Recipe,
    Rule,
    Setting,
    blank,
    nothing,
    structure,
)
from rnn_profiler_magic.frameworks.tensorflow.crossing import datasets, stream, summaries, switches
from rnn_profiler_magic.seam import placement as numbering


def rules(in_kernel: bool) -> list[tuple[type, Rule]]:
    return [
        *datasets.rules(in_kernel),
        *summaries.rules(),
        (ops.EagerTensor, _tensor),
        (distributed.DistributedVariable, _variable),
        (BaseResourceVariable, _variable),
        (lookup_ops.StaticHashTable, _static_table),
        (lookup_ops.MutableHashTable, _mutable_table),
        (Function, _function),
        (data_structures._DictWrapper, _dict_wrapper),
        (data_structures._TupleWrapper, _tuple_wrapper),
        (object_identity._WeakObjectIdentityWrapper, _weak_identity),
        (tf.distribute.Strategy, _strategy),
        (tf.train.Checkpoint, _checkpoint),
        (tf.types.experimental.ConcreteFunction, _concrete_function),
        (dispatch._api_dispatcher.PythonAPIDispatcher, _dropped),  # an op works without it
        # What tracing leaves behind in layers and errors. The next trace makes its own.
        *((cls, _dropped) for cls in (tf.Graph, tf.Operation, ops.SymbolicTensor)),
    ]


def settings() -> list[Setting]:
    return [
        Setting("tensorflow.random", _read_random, _write_random),
        *summaries.settings(),
    ]


def startup_settings() -> list[Setting]:
    return switches.plain()


def uncarried_switch() -> str | None:
    return switches.uncarried()


def has_started() -> bool:
    return switches.has_listed_devices()


def is_running() -> bool:
    return getattr(context.context_safe(), "_context_handle", None) is not None


def start() -> None:
    variable = tf.Variable(tf.zeros((2, 2)))
    variable.assign(variable.read_value())


def become_child() -> None:
    """Give this process's variables and functions ids that no other process has used.

    Optimizers find their slots by a variable's `_unique_id`, which therefore crosses unchanged.
    """
    offset, next_id = (1 + secrets.randbits(30)) << 32, ops.uid
    ops.uid = lambda: offset + next_id()
    stream.become_child()


def seed() -> int | None:
    own: int | None = context.context()._seed
    return own


def is_seeded() -> bool:
    return seed() is not None


def parting_notes() -> Iterator[str]:
    current = context.context()
    if not (is_seeded() and has_started()):
        return
    # tf.data starts its functions' random ops afresh for each iterator, in a plain cell too.
    names = [name for name in current.list_function_names() if "Dataset_" not in name]
    for name in sorted(names):
        for node in current.get_function_def(name).node_def:
            if "seed2" in node.attr and node.op.startswith(("Random", "Trunc", "Multinomial")):
                yield (
                    "A traced function draws seeded random numbers from TensorFlow's runtime, as "
                    "`tf.random` and Keras 2's dropout do. Its place in that sequence cannot "
                    "cross, so the next cell will draw the same numbers again."
                )
                return


def _dropped(obj: Any) -> Recipe:
    return Recipe(nothing)


def _concrete_function(function: Any) -> Recipe:
    raise CannotCross("a traced graph, as in a loaded SavedModel, belongs to its process")


def placement(device: str) -> str | None:
    """The device, unless it is simply where this process puts things."""
    spec = tf.DeviceSpec.from_string(device)
    default = "GPU" if tf.config.list_logical_devices("GPU") else "CPU"
    name = f"{spec.device_type}:{spec.device_index}"
    return None if name == f"{default}:0" else name


def _in_kernel(device: str) -> str | None:
    spec = tf.DeviceSpec.from_string(device)
    if spec.device_type == "GPU":
        return placement(f"GPU:{numbering.in_kernel(spec.device_index)}")
    return placement(device)


def _on(device: str | None, is_weight: bool = False) -> Any:
    if device is None or device.startswith("GPU"):
        own = numbering.here(int((device or "GPU:0").partition(":")[2]), is_weight)
        device = f"GPU:{own}" if own else None
    present = {each.name.removeprefix("/device:") for each in tf.config.list_logical_devices()}
    return tf.device(device) if device in present else contextlib.nullcontext()


def _values(tensor: Any) -> ByValue:
    if tensor.dtype in (tf.resource, tf.variant):
        raise CannotCross("it is a handle to something inside TensorFlow's runtime")
    return ByValue(np.asarray(tensor._numpy()))


def _tensor(tensor: Any) -> Recipe:
    mask = getattr(tensor, "_keras_mask", None)
    return Recipe(_make_tensor, (_values(tensor), tensor.dtype, _in_kernel(tensor.device), mask))


def _make_tensor(values: Any, dtype: Any, device: str | None, mask: Any) -> Any:
    with _on(device):
        tensor = tf.constant(values, dtype)
    if mask is not None:
        tensor._keras_mask = mask
    return tensor


def _copies(variable: Any) -> tuple[Any, ...]:
    is_distributed = isinstance(variable, distributed.DistributedVariable)
    return tuple(variable._values) if is_distributed else (variable,)


def _variable(variable: Any) -> Recipe:
    copies = _copies(variable)
    first = copies[0]
    if (container := getattr(first.handle, "_distributed_container", None)) and first is variable:
        owner = container()
        position = [id(copy) for copy in owner._values].index(id(variable))
        return Recipe(_copy_of, (owner, position))
    options = {
        "name": first.name.rpartition(":")[0],
        "dtype": first.dtype,
        "shape": first.shape,
        "trainable": variable.trainable,
        "constraint": first.constraint,
        "synchronization": variable.synchronization,
        "aggregation": variable.aggregation,
    }
    strategy = None if first is variable else variable._distribute_strategy
    ids = tuple(copy._unique_id for copy in copies)
    args = (tuple(options.items()), strategy, _in_kernel(first.device), ids)
    values = tuple(_values(BaseResourceVariable.read_value(copy)) for copy in copies)
    return Recipe(_make_variable, args, _fill_variable, (values, first._trainable))


def _copy_of(variable: Any, position: int) -> Any:
    return variable._values[position]


def _make_variable(options: Any, strategy: Any, device: str | None, ids: tuple[str, ...]) -> Any:
    options = dict(options)
    shape = options["shape"]
    sizes = [size or 0 for size in shape.as_list()] if shape.rank else []
    with strategy.scope() if strategy else _on(device, options["trainable"]):
        variable = tf.Variable(tf.zeros(sizes, options["dtype"]), **options)
    for copy, unique_id in zip(_copies(variable), ids, strict=True):
        copy._unique_id = copy.handle._unique_id = unique_id
    return variable


def _fill_variable(variable: Any, state: tuple[Any, ...]) -> None:
    values, trainable = state
    for copy, value in zip(_copies(variable), values, strict=True):
        copy.assign(tf.constant(value, copy.dtype))
        copy._trainable = trainable


def _entries(table: Any) -> tuple[ByValue, ByValue]:
    keys, values = (tensor.numpy() for tensor in table.export())
    order = np.argsort(keys)  # a hash table's own order differs from one copy to the next
    return ByValue(keys[order]), ByValue(values[order])


def _static_table(table: Any) -> Recipe:
    dtypes = (table.key_dtype, table.value_dtype)
    return Recipe(_make_static_table, (*_entries(table), *dtypes, table.default_value))


def _make_static_table(keys: Any, values: Any, key_type: Any, value_type: Any, default: Any) -> Any:
    initializer = tf.lookup.KeyValueTensorInitializer(keys, values, key_type, value_type)
    return tf.lookup.StaticHashTable(initializer, default)


def _mutable_table(table: Any) -> Recipe:
    args = (table.key_dtype, table.value_dtype, table._default_value)
    return Recipe(lookup_ops.MutableHashTable, args, _fill_table, _entries(table))


def _fill_table(table: Any, entries: tuple[Any, Any]) -> None:
    keys, values = entries
    table.remove(table.export()[0])
    table.insert(tf.constant(keys, table.key_dtype), tf.constant(values, table.value_dtype))


def _function(function: Any) -> Recipe:
    """Traces stay behind: the other process makes its own."""
    python_function = function.python_function
    target: Any = getattr(getattr(python_function, "__wrapped__", None), "__self__", None)
    if type(target).__name__ == "TfMethodTarget":  # a decorated method, bound to its object
        return Recipe(getattr, (target.target, function._name))
    if type(function) is not Function:
        return _concrete_function(function)
    options = {
        "input_signature": function.input_signature,
        "autograph": function._autograph,
        "jit_compile": function._jit_compile,
        "reduce_retracing": function._reduce_retracing,
    }
    bound = function._descriptor_cache.values()  # a method has one for each object
    is_traced = any(each.experimental_get_tracing_count() for each in (function, *bound))
    doubt = None
    if is_traced and is_users_code(python_function):
        doubt = "is a `tf.function` that has been traced, and its trace cannot cross"
    return Recipe(_make_function, (python_function, tuple(options.items())), doubt=doubt)


def _make_function(python_function: Any, options: Any) -> Any:
    return tf.function(python_function, **dict(options))


def _dict_wrapper(wrapper: Any) -> Recipe:
    # The proxy answers `__dict__` for what it wraps, and shows its own to the collector alone.
    dicts = (held for held in gc.get_referents(wrapper) if type(held) is dict)
    own = next(held for held in dicts if "_self_non_string_key" in held)
    tracking = tuple(item for item in own.items() if item[0].startswith("_self_"))
    return Recipe(type(wrapper), (), _fill_dict_wrapper, (wrapper.__wrapped__, tracking))


def _fill_dict_wrapper(wrapper: Any, state: tuple[Any, ...]) -> None:
    wrapper.__wrapped__, tracking = state
    for name, value in tracking:
        setattr(wrapper, name, value)


def _checkpoint(checkpoint: Any) -> Recipe:
    return structure(checkpoint)._replace(create=_blank_checkpoint)


def _blank_checkpoint(cls: type) -> Any:
    tf.train.Checkpoint()  # the first one starts a module-wide clock, which saving reads
    return blank(cls)


def _tuple_wrapper(wrapper: Any) -> Recipe:
    return Recipe(type(wrapper), (wrapper.__wrapped__,))


def _weak_identity(wrapper: Any) -> Recipe:
    return (
        Recipe(nothing)
        if wrapper.unwrapped is None
        else Recipe(type(wrapper), (wrapper.unwrapped,))
    )


def _strategy(strategy: Any) -> Recipe:
    if isinstance(strategy, distribute_lib._DefaultDistributionStrategy):
        return Recipe(distribute_lib._get_default_strategy)
    devices = tuple(strategy.extended.worker_devices)
    if type(strategy) is tf.distribute.OneDeviceStrategy:
        return Recipe(type(strategy), devices)
    if type(strategy) is not tf.distribute.MirroredStrategy:
        raise CannotCross("of the distribution strategies, only those on one machine can cross")
    chosen = strategy.extended._cross_device_ops
    is_ours = chosen is None or type(chosen).__name__ == "CollectiveAllReduce"
    return Recipe(type(strategy), (devices, None if is_ours else chosen))


def _read_random() -> tuple[Any, ...]:
    current = context.context()
    rng = getattr(current, "_rng", None)
    return current._seed, rng and rng.getstate(), stateful_random_ops.global_generator


def _write_random(state: tuple[Any, ...]) -> None:
    # Not set_seed, which would also restart the sequence of op seeds.
    current = context.context()
    current._seed, rng_state, generator = state
    if rng_state is not None:
        current._rng = random.Random()
        current._rng.setstate(rng_state)
    if generator is not None:
        tf.random.set_global_generator(generator)
