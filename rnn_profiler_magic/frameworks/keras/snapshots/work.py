"""Identifies a Keras fit by its model, optimizer, loss and data."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rnn_profiler_magic.common import digests, nests
from rnn_profiler_magic.common.ownership import is_users_code
from rnn_profiler_magic.frameworks.keras import feeds, model_tree
from rnn_profiler_magic.frameworks.keras.feeds import Feed
from rnn_profiler_magic.frameworks.keras.snapshots import optimizers
from rnn_profiler_magic.snapshots import callers, origin
from rnn_profiler_magic.snapshots.origin import Origin


@dataclass(kw_only=True)
class Work:
    """What one fit trains, and on what. A snapshot is resumed only by a fit with the same."""

    model: str = ""  # a digest of its signature, once it has weights
    optimizer: str
    loss: str
    loss_digest: str
    data: str
    data_digest: str  # empty where the values cannot be seen
    epochs: list[int]  # the first and the last that the call asks for
    rate: float | None  # the learning rate as the fit began
    epochs_before: int  # the epochs in the model's history as the fit began
    # the random states as the fit ended, which are restored if it is skipped
    generators: dict[str, Any] = field(default_factory=dict)
    # Versions 1 and 2 have none of the rest.
    origin: Origin | None = None
    turn: str | None = None  # the variables of the loops around the call
    nth: int = 0  # its position among the fits in that turn
    settings: str = ""  # a digest of the settings that a sweep may vary, or a user may change

    def differences(self, earlier: Work) -> Iterator[str]:
        """Describe each difference, except in the model, which `signature_difference` compares."""
        if earlier.turn is not None and self.turn != earlier.turn:
            turns = f"it was {earlier.turn or 'none'}, and is {self.turn or 'none'}"
            yield f"the turn of the loop around it ({turns})"
        if self.optimizer != earlier.optimizer:
            yield f"the optimizer (it was {earlier.optimizer}, and is {self.optimizer})"
        if self.loss != earlier.loss:
            yield f"the loss (it was {earlier.loss}, and is {self.loss})"
        elif self.loss_digest != earlier.loss_digest:
            yield f"the loss (the code, arguments or weights of {self.loss})"
        if self.data != earlier.data:
            yield f"the data (it was {earlier.data}, and is {self.data})"
        elif all(both := (self.data_digest, earlier.data_digest)) and len(set(both)) > 1:
            yield "the data (other values, or another order or split)"


def of(model: Any, call: inspect.BoundArguments, feed: Feed | None) -> Work:
    given = call.arguments
    losses = nests.leaves(_plain(getattr(model, "loss", None)))
    weights = getattr(getattr(model, "_compile_config", None), "config", {}).get("loss_weights")
    return Work(
        optimizer=optimizers.name(model),
        loss=", ".join(map(_name, losses)) or "the model's own",
        loss_digest=digests.of_text(ascii([*map(_definition, losses), weights])),
        data=_form(feed),
        data_digest=_values(given),
        epochs=[int(given.get("initial_epoch", 0)), int(given.get("epochs", 1))],
        rate=optimizers.rate(model),
        epochs_before=epochs_in_history(model),
        origin=origin.now(_weights_digest(model), optimizers.steps_taken(model)),
        turn=callers.turn(),
        settings=_settings(model, given),
    )


def _weights_digest(model: Any) -> str | None:
    """Return a digest of the first and last randomly drawn weights, which stand for all."""
    drawn = [x for x in model.weights if len(getattr(x, "shape", ())) > 1] if model.built else []
    found = [digests.of_array(nests.value_of(each)) for each in drawn[:1] + drawn[-1:]]
    return digests.of_text(str(found)) if found else None


def _settings(model: Any, given: dict[str, Any]) -> str:
    holders = [layer for _, layer in model_tree.walk(model)] + [getattr(model, "optimizer", None)]
    own = (getattr(each, "__dict__", {}) for each in holders)
    numbers = [v for each in own for k, v in each.items() if type(v) is float and k[0] != "_"]
    return digests.of_text(ascii((numbers, given.get("batch_size"))))


def epochs_in_history(model: Any) -> int:
    return int(max(getattr(vars(model).get("history"), "epoch", None) or [-1])) + 1


def signature(model: Any) -> list[str]:
    """Describe the model's layers and shapes, so that two models can be compared.

    Names are left out, because they depend on what else was built before.
    """
    lines = []
    for _, layer in model_tree.walk(model):
        own = model_tree.weight_shapes(layer) if not model_tree.children(layer) else []
        if own:
            activation = getattr(getattr(layer, "activation", None), "__name__", "")
            shapes = ", ".join(map(str, own))
            lines.append(f"{type(layer).__name__} {activation} {shapes}")
    return [*lines, f"{model_tree.parameter_count(model)} parameters"]


def model_digest(lines: list[str]) -> str:
    return digests.of_text("\n".join(lines))


def signature_difference(theirs: list[str], ours: list[str]) -> str | None:
    pairs = zip([*theirs, "nothing"], [*ours, "nothing"], strict=False)
    return next((f"it has `{a}` where this one has `{b}`" for a, b in pairs if a != b), None)


def _plain(loss: Any) -> Any:
    """Turn lists and dicts into tuples, since `nests.leaves` would take a list for data."""
    if isinstance(loss, dict):
        return tuple(map(_plain, loss.values()))
    return tuple(map(_plain, loss)) if isinstance(loss, list | tuple) else loss


def _name(loss: Any) -> str:
    return loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)


def _definition(loss: Any) -> Any:
    if isinstance(loss, functools.partial):
        return _definition(loss.func), _numbers([*loss.args, *loss.keywords.values()])
    function = getattr(type(loss), "call", loss)
    code = function.__code__ if is_users_code(function) and hasattr(function, "__code__") else None
    constants = code and [
        x for x in code.co_consts if not isinstance(x, types.CodeType | frozenset)
    ]
    own = getattr(loss, "__dict__", {})
    arguments = {**own, **own.get("_fn_kwargs", {})}
    plain = [(k, v) for k, v in arguments.items() if isinstance(v, int | float) and k[0] != "_"]
    cells = [each.cell_contents for each in function.__closure__ or ()] if code else []
    bound = _numbers([*cells, *(function.__defaults__ or ())]) if code else []
    return code and (code.co_code, code.co_names, constants), sorted(plain), bound


def _numbers(values: list[Any]) -> list[float]:
    return [each for each in values if isinstance(each, int | float)]


def _form(feed: Feed | None) -> str:
    """Describe the data without its batch size, which the user may have had to change."""
    if feed is None:
        return "unknown"
    if feed.kind != "arrays":  # Each batch may be padded to its own length, so shapes are left out.
        features = [f"{x.dtype}" for x in nests.leaves((feed.specs(), feed.target_specs()))]
        return f"a {feed.kind} of {', '.join(features) or 'batches'}"
    specs = nests.leaves((feed.specs(), feed.target_specs()))
    return " and ".join(" × ".join(map(str, (feed.row_count, *x.shape[1:]))) for x in specs)


def _values(given: dict[str, Any]) -> str:
    x = given.get("x")
    parts: list[Any] = []
    match feeds.kind_of(x):
        case "arrays":
            arrays = nests.leaves((x, given.get("y"), given.get("sample_weight")))
            parts = [digests.of_array(nests.spaced_rows(each)) for each in arrays]
        case "dataset":
            from rnn_profiler_magic.frameworks.tensorflow.crossing import datasets

            parts = list(filter(None, [datasets.source_digest(x)]))
        case "sequence":  # It may shuffle its arrays in place, so their order is ignored.
            held = (each for _, each in sorted(vars(x).items()) if isinstance(each, np.ndarray))
            parts = [_unordered(each) for each in held if each.dtype.kind in "fiub"]
    weighting = (given.get("validation_split") or 0, given.get("class_weight"))
    return digests.of_text(ascii((parts, weighting))) if parts else ""


def _unordered(array: Any) -> Any:
    is_cheap = array.size and array.nbytes <= 2**28
    bits = is_cheap and int(array.view(f"u{array.itemsize}").sum(dtype="u8"))
    return array.shape, bits
