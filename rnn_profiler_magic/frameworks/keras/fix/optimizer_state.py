"""Gives an edited model new optimizers for its new weights, with the old optimizers' state."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from rnn_profiler_magic.common import nests
from rnn_profiler_magic.frameworks.keras import model_tree


class Move(NamedTuple):
    """A new weight, and the old one that it comes from."""

    old: Any
    new: Any
    convert: Callable[[Any], Any] | None = None  # given if the values are laid out differently

    @property
    def is_same_weight(self) -> bool:
        return tuple(self.old.shape) == tuple(self.new.shape)


def all_of(model: Any) -> dict[str, Any]:
    """Return the model's optimizers by attribute name. A GAN, for example, has several."""
    return {k: v for k, v in vars(model).items() if hasattr(type(v), "apply_gradients")}


def is_built(optimizer: Any) -> bool:
    return bool(getattr(optimizer, "built", getattr(optimizer, "_built", False)))


def held_by(model: Any) -> list[Any]:
    """Return every optimizer of the model and its layers, including those in lists or dicts."""
    attributes = (list(vars(layer).values()) for _, layer in model_tree.walk(model))
    return list({id(each): each for own in attributes for each in _optimizers_in(own)}.values())


def _optimizers_in(value: Any, depth: int = 4) -> Iterator[Any]:
    if hasattr(type(value), "apply_gradients"):
        yield value
    elif depth and isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _optimizers_in(each, depth - 1)


def renewed(model: Any, moves: Sequence[Move]) -> Iterator[tuple[Any, Any]]:
    """Yield each optimizer and its replacement, before the model's weights are moved."""
    by_old = {id(move.old): move for move in moves}
    weights = [by_old.get(id(each), Move(each, each)) for each in model.trainable_variables]
    optimizers = held_by(model)
    wrapped = {id(getattr(each, "inner_optimizer", None)) for each in optimizers}
    for outer in (each for each in optimizers if id(each) not in wrapped):
        old = getattr(outer, "inner_optimizer", outer)  # A LossScaleOptimizer wraps the real one.
        inner = _like(old)
        scaling = {x: getattr(outer, x, None) for x in ("initial_scale", "dynamic_growth_steps")}
        new = inner if old is outer else type(outer)(inner, **scaling)
        if getattr(old, "weight_decay", None) and hasattr(old, "_use_weight_decay"):
            inner.exclude_from_weight_decay(
                [x.new for x in weights if not old._use_weight_decay(x.old)]
            )
        if getattr(old, "_slots", None):
            _copy_legacy_slots(old, inner, weights)
        elif is_built(old):
            known = [move for move in weights if _position(old, move.old) is not None]
            known.sort(key=lambda move: _position(old, move.old))
            (new if hasattr(type(new), "_backend_apply_gradients") else inner).build(
                [x.new for x in known]
            )
            _copy_slots(old, inner, known)
        _copy_counters(old, inner)
        yield old, inner
        if outer is not old:
            _copy_counters(outer, new)
            yield outer, new


def _copy_counters(old: Any, new: Any) -> None:
    """Copy the numbers that belong to no single weight, such as the step count and loss scale."""
    for name, target in list(vars(new).items()):
        source = vars(old).get(name)
        if name == "_loss_scale":  # Keras 2 keeps that in an object of its own
            _copy_counters(source, target)
        elif hasattr(target, "shape") and hasattr(source, "assign"):
            target.assign(nests.value_of(source))
        elif type(target) is type(source) is int:
            vars(new)[name] = source


def _like(old: Any) -> Any:
    rate = getattr(old, "_learning_rate", None)
    if not callable(rate):
        return type(old).from_config(old.get_config())
    vars(old)["_learning_rate"] = 0.0  # A schedule may have no config, so it is set aside.
    return type(old).from_config(old.get_config() | {"learning_rate": rate})


def _position(optimizer: Any, weight: Any) -> Any:
    own = vars(optimizer)
    positions = own.get("_trainable_variables_indices") or own.get("_index_dict") or {}
    return positions.get(optimizer._var_key(getattr(weight, "_variable", weight)))


def _copy_slots(old: Any, new: Any, moves: Sequence[Move]) -> None:
    """Copy the slots, which an optimizer keeps in lists, by the position of their weight."""
    for name, slots in vars(new).items():
        if (
            isinstance(slots, list)
            and len(slots) == len(moves)
            and name not in ("_variables", "_trainable_variables")
        ):
            for move in moves:
                source, target = (
                    vars(old)[name][_position(old, move.old)],
                    slots[_position(new, move.new)],
                )
                if hasattr(target, "assign") and tuple(source.shape) == tuple(target.shape):
                    value = nests.value_of(source)
                    target.assign(move.convert(value) if move.convert else value)
                if "moving_average" in name and target is not None and not move.is_same_weight:
                    # At its end, fit writes the moving average over the weight.
                    target.assign(nests.value_of(move.new))


def _copy_legacy_slots(old: Any, new: Any, moves: Sequence[Move]) -> None:
    """Copy the slots of Keras 2's `optimizers.legacy`, which keep them by name."""
    new._create_all_weights([move.new for move in moves])
    new.iterations.assign(old.iterations)
    for move in moves:
        for name, source in old._slots.get(move.old._unique_id, {}).items():
            if move.is_same_weight:
                new.get_slot(move.new, name).assign(
                    move.convert(source) if move.convert else source
                )
