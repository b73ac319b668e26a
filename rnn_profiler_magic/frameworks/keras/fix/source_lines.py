"""Writes the source code that makes an edited layer or model."""

from __future__ import annotations

import inspect
from typing import Any

from rnn_profiler_magic.common.ownership import is_users
from rnn_profiler_magic.frameworks.keras import model_tree


def of_layer(model: Any, path: str) -> str:
    layers = dict(model_tree.walk(model))
    holder = layers.get(path.rpartition("/")[0])
    both = [] if holder is None else model_tree.directions(holder)
    if both and type(both[0]) is type(both[1]) and both[0].units == both[1].units:
        return f"keras.layers.Bidirectional({_call(both[0])})"
    parts = [layer for _, layer in model_tree.recurrent(layers[path])]
    calls = ", ".join(_call(layer, writes_zeros=layer.zero_output_for_mask) for layer in parts)
    is_handed_its_mask = len(parts) > 1 and not model_tree.is_a(layers[path], "Sequential")
    return f"{calls}  # and pass the mask to each" if is_handed_its_mask else calls


def of_portable(model: str, target: str = "without_cudnn") -> str:
    return f"from rnn_profiler_magic import portable; {target} = portable({model})"


def is_made_by_users_code(model: Any, path: str) -> bool:
    """Return True if the layer is inside one of the user's own classes.

    Loading a saved model then runs that class's code again, which makes the layer as it was before
    the edit.
    """
    holders = (x for own, x in model_tree.walk(model) if path.startswith(f"{own}/"))
    return any(is_users(type(holder).__module__) for holder in holders)


def _call(layer: Any, writes_zeros: bool = False) -> str:
    base: Any = model_tree.keras_class(layer)
    arguments = [str(layer.units)]
    for name, parameter in inspect.signature(base.__init__).parameters.items():
        value = getattr(layer, name, getattr(layer.cell, name, None))
        if name.endswith(("regularizer", "constraint", "initializer")) and value is not None:
            arguments += _object(name, value, parameter.default)
        elif name != "units" and isinstance(value, int | float) and value != parameter.default:
            arguments.append(f"{name}={value!r}")
    if writes_zeros:
        arguments.append("zero_output_for_mask=True")
    if not layer.trainable:
        arguments.append("trainable=False")
    name = f"keras.layers.{base.__name__}" if type(layer) is base else type(layer).__name__
    return f"{name}({', '.join(arguments)})"


def _object(argument: str, value: Any, default: Any) -> list[str]:
    """Write an argument whose value is an object, such as an initializer.

    Return nothing if it is the default, which is given as a name such as "glorot_uniform".
    """
    cls, module = type(value), f"keras.{argument.rpartition('_')[2]}s."
    if str(default).replace("_", "") == cls.__name__.lower():
        return []
    if is_users(getattr(value, "__module__", None)) or not hasattr(value, "get_config"):
        return [f"{argument}={getattr(value, '__name__', cls.__name__ + '(…)')}"]
    options = (f"{k}={v!r}" for k, v in value.get_config().items() if v is not None)
    return [f"{argument}={module}{cls.__name__}({', '.join(options)})"]
