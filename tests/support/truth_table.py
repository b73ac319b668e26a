"""Builds the models of data/cudnn_truth.json, which cudnn_oracle.py derives."""

import contextlib
import importlib.util
import json

import cudnn_oracle
from places import DATA

ROWS = {row["id"]: row for row in json.loads((DATA / "cudnn_truth.json").read_text())}


def rows_of(flavour):
    return {name: row for name, row in ROWS.items() if row["expect"][flavour] is not None}


@contextlib.contextmanager
def built(name, flavour):
    """Yields the model and its data, inside the row's device scope."""
    row, names = ROWS[name], {}
    if flavour == "tf_keras" and importlib.util.find_spec("tf_keras"):
        import tf_keras as keras
    else:
        import keras
    if flavour in ("tf_keras", "keras3-tensorflow"):
        import tensorflow as tf

        names["tf"] = tf
    with contextlib.ExitStack() as stack:
        stack.callback(keras.mixed_precision.set_global_policy, "float32")
        if flavour == "keras3-jax":
            stack.enter_context(jax_precision(row["policy"]))
        stack.enter_context(cudnn_oracle.setting_of(row, flavour.removeprefix("keras3-")))
        if row["extra"].get("device"):
            stack.enter_context(names["tf"].device("/CPU:0") if names else keras.device("cpu"))
        yield cudnn_oracle.make_model(keras, row, **names), *cudnn_oracle.make_data(row)


@contextlib.contextmanager
def jax_precision(policy):
    """Outside a `with`, this switch would send the shared kernel's later cells to the kernel."""
    import jax

    with jax.enable_x64(policy == "float64"):
        yield
