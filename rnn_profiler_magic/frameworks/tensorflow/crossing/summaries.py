"""Sends each TensorBoard summary writer as a new writer to the same folder."""

from __future__ import annotations

import contextlib
import inspect
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.ops import summary_ops_v2

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.patching import wrapped
from rnn_profiler_magic.common.recipe import CannotCross, Recipe, Rule, Setting

_Writer = summary_ops_v2._ResourceSummaryWriter


def rules() -> list[tuple[type, Rule]]:
    return [(_Writer, _writer)]


def settings() -> list[Setting]:
    return [Setting("tensorflow.summaries", _read_default, _write_default)]


def remembering_folders() -> contextlib.AbstractContextManager[None]:
    """Make the writers that are created in this block remember their folders."""
    return wrapped(_Writer, "__init__", _remember_folder)


def _remember_folder(initialise: Any, writer: Any, args: Any, options: Any) -> None:
    initialise(*args, **options)
    with faults.contained():  # The writer then cannot cross, and says so.
        given = inspect.signature(initialise).bind(*args, **options).arguments
        writer._init_op_fn = given["init_op_fn"]


def _writer(writer: Any) -> Recipe:
    writer.flush()
    if not hasattr(writer, "_init_op_fn"):
        raise CannotCross("it was made before `%load_ext`, so its folder is not known")
    return Recipe(_make_writer, (writer._init_op_fn,), _fill_writer, writer._closed)


def _make_writer(open_folder: Any) -> Any:
    with tf.device("cpu:0"):
        return _Writer(
            lambda: tf.raw_ops.SummaryWriter(shared_name=context.anonymous_name()), open_folder
        )


def _fill_writer(writer: Any, is_closed: bool) -> None:
    if is_closed:
        writer.close()


def _read_default() -> tuple[Any, ...]:
    state = summary_ops_v2._summary_state
    return state.writer, state.step


def _write_default(values: tuple[Any, ...]) -> None:
    state = summary_ops_v2._summary_state
    state.writer, state.step = values
