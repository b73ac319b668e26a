"""Carries a `Dataset.shuffle`'s position in its sequence of orders, which its graph leaves out.

Without it, every profiled fit would replay the orders of the first. The position lives in a seed
generator inside TensorFlow's runtime. Only an iterator's checkpoint shows it or sets it, so a
one-element shuffle is attached to the same generator and checkpointed.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any, ClassVar

import tensorflow as tf
from tensorflow.core.framework import dataset_pb2, tensor_pb2
from tensorflow.python.data.ops import dataset_ops
from tensorflow.python.data.ops.options import ExternalStatePolicy

from rnn_profiler_magic.common.recipe import Recipe

_POSITION = b"epoch_num_random_samples"
_DRAWS_PER_ITERATOR = 2
_SPEC = tf.TensorSpec((), tf.int64)


def graph_of(dataset: Any) -> Any:
    data = dataset._as_serialized_graph(external_state_policy=ExternalStatePolicy.IGNORE)
    return tf.compat.v1.GraphDef.FromString(data.numpy())


def from_graph(graph: Any, spec: Any) -> Any:
    with tf.device("CPU:0"):
        variant = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
    return dataset_ops._VariantDataset(variant, spec)


class ShuffleSeeds:
    """One seed generator. Datasets derived from the same shuffle share it."""

    _by_name: ClassVar[weakref.WeakValueDictionary[str, ShuffleSeeds]] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self, seeds: tuple[int, int], reshuffles: bool, handle: Any = None) -> None:
        self._seeds, self._reshuffles = seeds, reshuffles
        self._probe = _tiny_shuffle(seeds, reshuffles)  # It owns a new generator.
        graph = graph_of(self._probe)
        (node,) = (inputs[-1] for _, inputs in _shuffles(graph))
        self._handle = _handle(node) if handle is None else handle
        if handle is not None:
            self.write_handle(node)
            self._probe = from_graph(graph, _SPEC)
        self._by_name[self._handle.name] = self

    @classmethod
    def in_graph(cls, graph: Any) -> Iterator[tuple[str, ShuffleSeeds]]:
        """Yield the name of each node that holds a generator's handle, with that generator."""
        for shuffle, (seed, seed2, holder) in _shuffles(graph):
            handle = type(_handle(holder)).FromString(_handle(holder).SerializeToString())
            seeds = (_integer(seed), _integer(seed2))
            reshuffles = shuffle.attr["reshuffle_each_iteration"].b
            yield holder.name, cls._by_name.get(handle.name) or cls(seeds, reshuffles, handle)

    def write_handle(self, node: Any) -> None:
        _handle(node).CopyFrom(self._handle)

    def recipe(self) -> Recipe:
        if not self._reshuffles:  # Send the seeds in use, which are random if none was given.
            values = _Checkpoint(self._probe).values
            return Recipe(ShuffleSeeds, ((int(values[b"seed"]), int(values[b"seed2"])), False))
        if self._seeds == (0, 0):  # It is unseeded, so any new order is as good as the next.
            return Recipe(ShuffleSeeds, (self._seeds, True))
        checkpoint = _Checkpoint(self._probe)
        position = int(checkpoint.values[_POSITION]) - _DRAWS_PER_ITERATOR
        checkpoint.restore_at(position)  # Reading the position has used up one order.
        return Recipe(ShuffleSeeds, (self._seeds, True), ShuffleSeeds._move_to, position)

    def _move_to(self, position: int) -> None:
        _Checkpoint(self._probe).restore_at(position)


def _shuffles(graph: Any) -> Iterator[tuple[Any, list[Any]]]:
    by_name = {node.name: node for node in graph.node}
    for node in graph.node:
        if node.op == "ShuffleDatasetV3":
            yield node, [by_name[name] for name in node.input[2:5]]


def _handle(node: Any) -> Any:
    return node.attr["value"].tensor.resource_handle_val[0]


def _integer(node: Any) -> int:
    return int(tf.make_ndarray(node.attr["value"].tensor))


def _tiny_shuffle(seeds: tuple[int, int], reshuffles: bool) -> Any:
    # This uses the raw op, because `Dataset.shuffle` would draw from the user's global seed.
    with tf.device("CPU:0"):
        variant = tf.raw_ops.ShuffleDatasetV3(
            input_dataset=tf.data.Dataset.range(1)._variant_tensor,
            buffer_size=1,
            seed=seeds[0],
            seed2=seeds[1],
            seed_generator=tf.raw_ops.DummySeedGenerator(),
            reshuffle_each_iteration=reshuffles,
            output_types=[tf.int64],
            output_shapes=[[]],
        )
    return dataset_ops._VariantDataset(variant, _SPEC)


class _Checkpoint:
    """The saved state of a new iterator, with the shuffle's entry opened for editing."""

    def __init__(self, dataset: Any) -> None:
        self._iterator = iter(dataset)
        with tf.device("CPU:0"):
            saved = tf.raw_ops.SerializeIterator(resource_handle=self._iterator._iterator_resource)
            self._entries = [_decode(entry) for entry in tf.unstack(saved)]
            self._entry = next(entry for entry in self._entries if _POSITION in entry.metadata)
            keys = self._entry.metadata.split(b"@@")[1:]
            self.values = dict(zip(keys, _uncompress(self._entry.tensors[0]), strict=True))

    def restore_at(self, position: int) -> None:
        self.values[_POSITION] = tf.constant(position, tf.int64)
        del self._entry.tensors[:]
        self._entry.tensors.extend(tf.make_tensor_proto(v.numpy()) for v in self.values.values())
        proto = tensor_pb2.TensorProto(dtype=tf.variant.as_datatype_enum, variant_val=self._entries)
        proto.tensor_shape.dim.add(size=len(self._entries))
        with tf.device("CPU:0"):
            tf.raw_ops.DeserializeIterator(
                resource_handle=self._iterator._iterator_resource,
                serialized=tf.io.parse_tensor(proto.SerializeToString(), tf.variant),
            )


def _decode(variant: Any) -> Any:
    content = tensor_pb2.TensorProto.FromString(tf.io.serialize_tensor(variant).numpy())
    data = content.tensor_content
    after_length = next(position for position, byte in enumerate(data) if byte < 0x80) + 1
    return tensor_pb2.VariantTensorDataProto.FromString(data[after_length:])


def _uncompress(proto: Any) -> list[Any]:
    parts = dataset_pb2.CompressedElement.FromString(proto.variant_val[0].metadata)
    tensors: list[Any] = tf.raw_ops.UncompressElement(
        compressed=tf.io.parse_tensor(proto.SerializeToString(), tf.variant),
        output_types=[tf.as_dtype(part.dtype) for part in parts.component_metadata],
        output_shapes=[tf.TensorShape(part.tensor_shape) for part in parts.component_metadata],
    )
    return tensors
