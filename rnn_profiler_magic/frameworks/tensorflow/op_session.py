"""Runs TensorFlow's profiler for a few steps, and reads its trace without TensorBoard."""

from __future__ import annotations

import collections
import importlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.compiler.xla.service import hlo_pb2

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.frameworks import xplane
from rnn_profiler_magic.seam.op_session import Op, OpProfile

_NAME_AND_TYPE = re.compile(r"([^:\s]+):(\w+)")
_INPUT_OPS = ("IteratorGetNext", "MultiDeviceIteratorGetNext")
# These only wait for a compiled program, whose own events are counted.
_LAUNCHERS = ("XlaLaunch", "_XlaRun", "_XlaCompile", "StatefulPartitionedCall", "PartitionedCall")


class _Level:
    """Wraps a tracing level. TensorFlow 2.22 takes a plain int for a bool, and ignores it."""

    def __init__(self, level: int) -> None:
        self._level = level

    def __index__(self) -> int:
        return self._level


class TensorFlowOpSession:
    def __init__(self, model: Any, every_op: bool) -> None:
        self._folder = xplane.new_folder()
        options = tf.profiler.experimental.ProfilerOptions(_Level(3) if every_op else 2, 0, 1)
        tf.profiler.experimental.start(self._folder.name, options)

    def stop(self) -> OpProfile:
        with self._folder as folder:
            with faults.expected():  # It fails on the devices of other workers.
                tf.test.experimental.sync_devices()
            tf.profiler.experimental.stop()
            return read(xplane.file_in(folder).read_bytes())


def space_type() -> Any:
    """Return the protobuf class of a trace, whose module depends on TensorFlow's version."""
    try:
        return importlib.import_module("tensorflow.tsl.profiler.protobuf.xplane_pb2").XSpace
    except ImportError:
        return importlib.import_module("tensorflow.core.profiler.protobuf.xplane_pb2").XSpace


class _Label(NamedTuple):
    name: str
    kind: str | None  # It is None for an XLA instruction.


def read(data: bytes) -> OpProfile:
    space = space_type().FromString(data)
    programs = _Programs(space)
    seconds: dict[tuple[_Label, bool], float] = collections.defaultdict(float)
    counts: collections.Counter[tuple[_Label, bool]] = collections.Counter()
    spans = []
    for plane in space.planes:
        if on_gpu := plane.name.startswith("/device:GPU"):
            spans.append(list(_spans(plane)))
        for picoseconds, label in (_kernels if on_gpu else _host_ops)(plane, programs):
            seconds[label, on_gpu] += picoseconds / 1e12
            counts[label, on_gpu] += 1
    is_compiled = any(label.kind is None for label, _ in counts)
    ops = [
        _op(label, seconds[label, on_gpu], count, on_gpu)
        for (label, on_gpu), count in counts.items()
        if on_gpu or not (is_compiled and label.kind in _LAUNCHERS)
    ]
    return OpProfile(ops, max(spans, key=len, default=()), next(iter(space.errors), None))


def _op(label: _Label, seconds: float, launches: int, on_gpu: bool) -> Op:
    name, kind = label
    if kind is None:
        return xplane.xla_op(name, seconds, launches, on_gpu)
    return Op(
        name,
        seconds,
        launches,
        is_backward="gradient" in name or "Backprop" in kind,
        is_cudnn=kind.startswith("CudnnRNN"),
        is_input=kind.startswith(_INPUT_OPS),
        on_gpu=on_gpu,
    )


class _Programs:
    """Finds the op behind each XLA instruction, from the compiled programs in the trace."""

    def __init__(self, space: Any) -> None:
        self._names: dict[tuple[int, str], str] = {}
        for plane in space.planes:
            for metadata in plane.event_metadata.values() if plane.name == "/host:metadata" else ():
                if proto := _stats(plane, metadata.stats).get("Hlo Proto"):
                    module = hlo_pb2.HloProto.FromString(proto).hlo_module
                    for computation in module.computations:
                        for each in computation.instructions:
                            self._names[module.id, each.name] = each.metadata.op_name

    def label(self, stats: dict[str, Any]) -> _Label | None:
        if "hlo_op" not in stats and not str(stats.get("tf_op")).startswith("XlaModule"):
            return None
        known = self._names.get((stats.get("program_id", -1), stats.get("hlo_op", "")), "")
        return _Label(stats.get("name") or known, None)


def _stats(plane: Any, stats: Any) -> dict[str, Any]:
    names = plane.stat_metadata
    return {
        names[stat.metadata_id].name: (
            names[stat.ref_value].name if kind == "ref_value" else getattr(stat, kind)
        )
        for stat in stats
        if (kind := stat.WhichOneof("value"))
    }


def _event_stats(plane: Any, event: Any) -> dict[str, Any]:
    return _stats(plane, (*plane.event_metadata[event.metadata_id].stats, *event.stats))


def _host_ops(plane: Any, programs: _Programs) -> Iterator[tuple[float, _Label]]:
    labels: dict[int, _Label] = {
        key: _Label(match[1], match[2])
        for key, metadata in plane.event_metadata.items()
        if (match := _NAME_AND_TYPE.fullmatch(metadata.name.partition("#")[0]))
    }
    is_compiled = any(stat.name == "hlo_op" for stat in plane.stat_metadata.values())

    def label_of(event: Any) -> _Label | None:
        known = labels.get(event.metadata_id)
        return known or (programs.label(_event_stats(plane, event)) if is_compiled else None)

    for line in plane.lines:
        # The input pipeline's threads run alongside the step.
        if not line.name.startswith("tf_data"):
            yield from xplane.own_times(
                (event.offset_ps, event.duration_ps, label)
                for event in line.events
                if (label := label_of(event))
            )


def _streams(plane: Any) -> Iterator[Any]:
    return (line for line in plane.lines if line.name.startswith("Stream"))


def _kernels(plane: Any, programs: _Programs) -> Iterator[tuple[float, _Label]]:
    for line in _streams(plane):
        for event in line.events:
            stats = _event_stats(plane, event)
            # `tf_op` is the outermost annotation, which under XLA is the program's launcher.
            name, _, kind = stats.get("tf_op", "").partition(":")
            yield event.duration_ps, programs.label(stats) or _Label(name, kind)


def _spans(plane: Any) -> Iterator[tuple[float, float]]:
    """Yield when each kernel on this GPU began and ended, in seconds."""
    streams = list(_streams(plane))
    origin_ns = min((line.timestamp_ns for line in streams), default=0)
    for line in streams:
        for event in line.events:
            began = (line.timestamp_ns - origin_ns) / 1e9 + event.offset_ps / 1e12
            yield began, began + event.duration_ps / 1e12
