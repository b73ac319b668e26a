"""Changes a copy of a model in place, for fix(), portable() and --compare.

A layer keeps its cell, and the cell keeps its weights. So everything that depends on them stays as
it was: sharing, freezing, constraints, penalties, random seeds and any optimizer's state.
"""

from __future__ import annotations

import abc
import contextlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rnn_profiler_magic.common import nests
from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.frameworks.keras import model_tree
from rnn_profiler_magic.frameworks.keras.fix.optimizer_state import Move

_WIRING = ("_inbound_nodes", "_outbound_nodes", "_inbound_nodes_value", "_outbound_nodes_value")


@dataclass
class Replacements:
    """The objects that could not be changed in place. Their holders must get the new ones."""

    objects: list[tuple[Any, Any]] = field(default_factory=list)  # as (old, new)
    moves: list[Move] = field(default_factory=list)  # the weights that an optimizer may know


class Editor(abc.ABC):
    def __init__(self, keras: Any) -> None:
        self.keras = keras

    def scope_of(self, model: Any) -> contextlib.AbstractContextManager[Any]:
        """Return the scope in which new weights for this model must be made."""
        strategy = getattr(model, "distribute_strategy", None)
        is_spread = strategy is not None and strategy.num_replicas_in_sync > 1
        return strategy.scope() if strategy and is_spread else contextlib.nullcontext()

    def edit(
        self, layer: Any, arguments: dict[str, Any], is_masked: bool, replaced: Replacements
    ) -> None:
        """Change a recurrent layer as if it had been made with these arguments, or this "class"."""
        if "class" in arguments and model_tree.is_subclassed(layer):
            raise Unsupported(f"{type(layer).__name__} is a subclass, which only you can rewrite")
        new = layer
        if model_tree.family(layer) == "legacy":
            new = self._from_legacy(layer, replaced)
        elif hasattr(layer.cell, "cells"):
            new = self._from_stacked_cells(layer, is_masked)
        if new is not layer:
            for target, state in zip(*map(model_tree.states, (new, layer)), strict=True):
                target.assign(nests.value_of(state))
            vars(new).update({name: vars(layer)[name] for name in _WIRING if name in vars(layer)})
            replaced.objects.append((layer, new))
        for _, each in model_tree.recurrent(new):
            if "class" in arguments:
                self._make_standard(each)
            self.set_arguments(each, arguments)
            if arguments.keys() & {"use_bias", "reset_after"}:
                self._fit_bias(each.cell, replaced)

    def set_arguments(self, layer: Any, arguments: dict[str, Any]) -> None:
        """Set the arguments of an LSTM or GRU, and leave its weights alone."""
        cell = vars(layer.cell)
        # Input dropout is the nearest thing that cuDNN allows.
        if "recurrent_dropout" in arguments:
            cell["dropout"] = max(cell["dropout"], cell["recurrent_dropout"])
            # Recurrent dropout had also made the cell draw a dropout mask for each gate.
            cell["implementation"] = 2
            cell.pop("dropout_mask_count", None)
        for name, value in arguments.items():
            if name.endswith("activation"):
                value = self.keras.activations.get(value)
            if name != "class":
                (cell if name in cell else vars(layer))[name] = value

    def settle(self, model: Any) -> None:  # noqa: B027
        """Bring the model's own records up to date, after the edits to its layers."""

    def _standard_class(self, cell: Any) -> Any:
        return self.keras.layers.LSTM if "LSTM" in type(cell).__name__ else self.keras.layers.GRU

    def _make_standard(self, layer: Any) -> None:
        """Turn an RNN around a standard cell into an LSTM or GRU, which only adds attributes."""
        template = self._standard_class(layer.cell)(layer.cell.units)
        layer.__class__ = type(template)
        for name, value in vars(template).items():
            if name == "_call_spec" or name not in vars(layer):
                vars(layer)[name] = value

    def _from_legacy(self, layer: Any, replaced: Replacements) -> Any:
        raise Unsupported("only Keras 2 has the legacy CuDNN layers")

    def _from_stacked_cells(self, old: Any, is_masked: bool) -> Any:
        """Return a replacement for a layer of stacked cells, with one layer around each cell."""
        cells = list(old.cell.cells)
        if len(cells) > 1 and (old.return_state or old.go_backwards):
            raise Unsupported("a stack of layers cannot return all of its states, or go backwards")
        shared = self._options(old, "return_state", "go_backwards", "stateful", "time_major")
        last = self._options(old, "return_sequences", "zero_output_for_mask")
        last["activity_regularizer"] = old.activity_regularizer
        layers = [
            self.keras.layers.RNN(
                cell,
                name=old.name if len(cells) == 1 else f"{old.name}_{n}",
                **shared | (last if n == len(cells) else {"return_sequences": True}),
            )
            for n, cell in enumerate(cells, 1)
        ]
        shape = self._input_shape(old, cells[0])
        if len(layers) == 1:
            self._build(layers[0], shape)
            return layers[0]
        stack = self._chain(layers, shape, old.name, is_masked)
        vars(stack)["_dtype_policy"] = old.dtype_policy
        return stack

    def _chain(self, layers: list[Any], shape: tuple[Any, ...], name: str, is_masked: bool) -> Any:
        chain = self.keras.Sequential(layers, name=name)
        chain.build(shape)
        return chain

    def _options(self, layer: Any, *names: str) -> dict[str, Any]:
        own = {name: getattr(layer, name) for name in names if hasattr(layer, name)}
        return own | {"dtype": layer.dtype_policy, "trainable": layer.trainable}

    def _input_shape(self, layer: Any, cell: Any) -> tuple[int | None, ...]:
        rows = next((state.shape[0] for state in model_tree.states(layer)), None)
        sizes = (None, rows) if getattr(layer, "time_major", False) else (rows, None)
        return (*sizes, cell.kernel.shape[0])

    def _build(self, layer: Any, shape: tuple[int | None, ...]) -> None:
        layer.build(shape)

    def _fit_bias(self, cell: Any, replaced: Replacements) -> None:
        """Give the cell a bias of the shape that its arguments now call for."""
        if not cell.built:
            return
        width, old = cell.kernel.shape[1], cell.bias
        shape = (2, width) if getattr(cell, "reset_after", False) else (width,)
        if old is None:
            # Frozen zeros change nothing. Keras does not save that a single weight is frozen, so
            # a constraint keeps them zero in a model that is loaded or thawed.
            vars(cell).update(
                bias_initializer=self.keras.initializers.Zeros(),
                bias_constraint=self.keras.constraints.MaxNorm(0),
                bias_regularizer=None,
                unit_forget_bias=False,
            )
            self._add_bias(cell, self._new_bias(cell, shape, is_trainable=False))
        elif tuple(old.shape) != shape and not any(x.old is old for x in replaced.moves):
            new = self._new_bias(cell, shape, old.trainable)
            new.assign(np.stack([value := nests.value_of(old), np.zeros_like(value)]))
            replaced.objects.append((old, new))
            replaced.moves.append(Move(old, new))

    def _new_bias(self, cell: Any, shape: tuple[int, ...], is_trainable: bool) -> Any:
        return self.keras.layers.Layer(dtype=cell.dtype_policy).add_weight(
            name="bias",
            shape=shape,
            initializer="zeros",
            regularizer=cell.bias_regularizer,
            constraint=cell.bias_constraint,
            trainable=is_trainable,
        )

    def _add_bias(self, cell: Any, bias: Any) -> None:
        cell.bias = bias

    @abc.abstractmethod
    def turn_xla_off(self, model: Any) -> None: ...

    def compile_as_without_cudnn(self, model: Any) -> None:  # noqa: B027
        """Make the choices that `compile` makes for a model in which no layer gets cuDNN."""

    def accept_any_shape(self, model: Any) -> None:
        for layer in model._flatten_layers():
            if isinstance(layer, self.keras.Model):
                vars(layer)["_manual_input_spec"] = ()

    @abc.abstractmethod
    def set_steps_per_execution(self, model: Any, steps: int) -> None: ...

    @abc.abstractmethod
    def turn_xla_on(self, model: Any) -> None: ...

    @abc.abstractmethod
    def use_mixed_precision(self, model: Any) -> None: ...
