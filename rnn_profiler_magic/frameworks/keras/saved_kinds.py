"""Says how a snapshot of a loop holds Keras's variables, layers, metrics and optimizers."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from typing import Any

from rnn_profiler_magic.common import faults, nests
from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.common.ownership import is_users
from rnn_profiler_magic.common.saved_kind import VARIABLES, Dump, Kind
from rnn_profiler_magic.frameworks.keras import model_tree
from rnn_profiler_magic.frameworks.keras.fix import optimizer_state
from rnn_profiler_magic.frameworks.saved_tensors import Variable, package_of

_KERAS = ("keras", "tf_keras")


class _Configured(Kind):
    """A Keras object. If the loop made it, it is rebuilt from its config, as by `load_model`."""

    bases: tuple[str, ...]

    def holds(self, value: Any) -> bool:
        return bool(package_of(value, _KERAS, *self.bases))

    def dump(self, value: Any, is_new: bool) -> Dump:
        package = package_of(value, _KERAS, *self.bases) or "keras"
        facts = {"package": package, "config": _config(package, value) if is_new else None}
        if isinstance(self, KerasLayer) and value.built:
            # Without this, the layer resumes only where it is built already.
            with faults.expected():
                facts["build"] = json.loads(json.dumps(value.get_build_config()))
        return Dump(facts)

    def why_not_made(self, value: Any) -> str | None:
        has_config = _config(package_of(value, _KERAS, *self.bases) or "keras", value)
        return None if has_config else "it has no config of plain values"

    def make(self, cls: Any, dump: Dump) -> Any:
        if dump.facts["config"] is None:
            return super().make(cls, dump)
        notebook = vars(sys.modules["__main__"]).items()
        own = {k: v for k, v in notebook if isinstance(v, type) and is_users(v.__module__)}
        saving = sys.modules[dump.facts["package"]].saving
        try:
            return saving.deserialize_keras_object(json.loads(dump.facts["config"]), own)
        except Exception as error:  # The user's own classes may raise anything.
            raise Unsupported(faults.handle(error, is_expected=True)) from None


def _config(package: str, value: Any) -> str | None:
    with faults.expected():
        if not any(type(layer).__name__ == "Lambda" for layer in _layers_of(value)):
            text = json.dumps(sys.modules[package].saving.serialize_keras_object(value))
            # A lambda would be saved as pickled code.
            return None if "__lambda__" in text else text
    return None


def _layers_of(value: Any) -> list[Any]:
    return list(value._flatten_layers()) if hasattr(value, "_flatten_layers") else []


def _plain_attributes(value: Any) -> list[tuple[str, Any]]:
    """Return the public numbers of a layer of the user's own class, which may be counters."""
    own = vars(value).items() if is_users(type(value).__module__) else ()
    return [(k, v) for k, v in own if type(v) in (int, float) and k[0] != "_"]


class KerasMetric(_Configured):
    bases = ("Metric",)

    def parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        return [(VARIABLES, tuple(value.variables))]


class KerasLayer(_Configured):
    bases = ("Layer",)
    builds_after = 1

    def parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        own = vars(value)
        return [
            (VARIABLES, self._variables(value)),
            ("(class)", type(value)),
            ("(optimizers)", tuple(optimizer_state.all_of(value).values())),
            ("trainable", tuple(layer.trainable for layer in _layers_of(value))),
            *([("history", own["history"])] if own.get("history") else ()),
            *_plain_attributes(value),
        ]

    def form(self, value: Any) -> str:
        layers = (x for x in _layers_of(value) if type(x).__name__ != "InputLayer")
        return ", ".join(type(layer).__name__ for layer in layers) if value.built else ""

    def build(self, value: Any, dump: Dump, part: Any) -> None:
        if not self._variables(value) and dump.facts.get("build"):
            value.build_from_config(dump.facts["build"])

    def assign(self, value: Any, name: Any, part: Any) -> None:
        if name != "trainable":
            vars(value)[name] = part
            return
        for layer, is_trainable in zip(_layers_of(value), part, strict=False):
            if layer.trainable != is_trainable:
                layer.trainable = is_trainable

    @staticmethod
    def _variables(layer: Any) -> tuple[Any, ...]:
        if not layer.built:
            return ()
        of_metrics = set(map(id, getattr(layer, "metrics_variables", ())))
        found = (*layer.weights, *model_tree.hidden_variables(layer))
        return tuple(x for x in found if id(x) not in of_metrics and hasattr(x, "assign"))


class KerasOptimizer(_Configured):
    bases = ("BaseOptimizer", "_BaseOptimizer")
    builds_after = 2

    def parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        rate = getattr(value, "_learning_rate", None)
        own = (
            [x for x in value.variables if x is not rate] if optimizer_state.is_built(value) else ()
        )
        return [
            (VARIABLES, tuple(own)),
            ("(trains)", tuple(getattr(value, "_trainable_variables", ()))),
            # The rate is saved as a number and not as a weight, so that the user's edit to it is
            # seen.
            *([("learning_rate", float(nests.value_of(rate)))] if hasattr(rate, "assign") else ()),
        ]

    def steps(self, value: Any) -> int:
        return int(nests.value_of(value.iterations))

    def dump(self, value: Any, is_new: bool) -> Dump:
        facts = super().dump(value, is_new).facts
        return Dump(facts | {"is_built": optimizer_state.is_built(value)})

    def build(self, value: Any, dump: Dump, part: Any) -> None:
        if dump.facts["is_built"] and not optimizer_state.is_built(value):
            value.build(list(part("(trains)") or _trained_by(value)))

    def assign(self, value: Any, name: Any, part: Any) -> None:
        value.learning_rate = part


def _trained_by(optimizer: Any) -> list[Any]:
    """Find an optimizer's variables through its model, since Keras 2 keeps no list of them."""
    for model in vars(sys.modules["__main__"]).values():
        if package_of(model, _KERAS, "Model") and model.optimizer is optimizer:
            return list(model.trainable_variables)
    raise Unsupported("Keras 2 does not tell which variables an optimizer trains")


# A tf.Variable is named here too, because only the first kind with each name is used.
KINDS = (
    Variable((*_KERAS, "tensorflow"), ("Variable", "KerasVariable")),
    *(KerasMetric(), KerasLayer(), KerasOptimizer()),
)
