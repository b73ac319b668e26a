"""Says how TensorFlow's tensors, variables and lookup tables cross."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.distribute import values as distributed
from tensorflow.python.framework import ops
from tensorflow.python.ops import lookup_ops
from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable

from rnn_profiler_magic.common.recipe import (
    ByValue,
    CannotCross,
    Recipe,
    Rule,
)
from rnn_profiler_magic.frameworks.tensorflow.crossing import placement


def rules() -> list[tuple[type, Rule]]:
    return [
        (ops.EagerTensor, _tensor),
        (distributed.DistributedVariable, _variable),
        (BaseResourceVariable, _variable),
        (lookup_ops.StaticHashTable, _static_table),
        (lookup_ops.MutableHashTable, _mutable_table),
    ]


def _values(tensor: Any) -> ByValue:
    if tensor.dtype in (tf.resource, tf.variant):
        raise CannotCross("it is a handle to something inside TensorFlow's runtime")
    return ByValue(np.asarray(tensor._numpy()))


def _tensor(tensor: Any) -> Recipe:
    mask = getattr(tensor, "_keras_mask", None)
    return Recipe(
        _make_tensor, (_values(tensor), tensor.dtype, placement.in_kernel(tensor.device), mask)
    )


def _make_tensor(values: Any, dtype: Any, device: str | None, mask: Any) -> Any:
    with placement.on(device):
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
    args = (tuple(options.items()), strategy, placement.in_kernel(first.device), ids)
    values = tuple(_values(BaseResourceVariable.read_value(copy)) for copy in copies)
    return Recipe(_make_variable, args, _fill_variable, (values, first._trainable))


def _copy_of(variable: Any, position: int) -> Any:
    return variable._values[position]


def _make_variable(options: Any, strategy: Any, device: str | None, ids: tuple[str, ...]) -> Any:
    options = dict(options)
    shape = options["shape"]
    sizes = [size or 0 for size in shape.as_list()] if shape.rank else []
    with strategy.scope() if strategy else placement.on(device, options["trainable"]):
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
    order = np.argsort(keys)  # A hash table's own order differs from one copy to the next.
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
