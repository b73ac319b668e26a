"""Wraps a copy of a Keras model, of any flavour, for the verifier to run."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from rnn_profiler_magic.common import faults, nests
from rnn_profiler_magic.common.own_work import without_warnings_logged
from rnn_profiler_magic.crossing import sandbox
from rnn_profiler_magic.frameworks.keras import feeds, model_tree
from rnn_profiler_magic.frameworks.keras.flavours.dispatch import Dispatch
from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.seam.passes import Pass
from rnn_profiler_magic.verify.subject import Result, Subject, Weight, rounding_of

_EAGER_TIMESTEPS = 16  # With more timesteps, tracing takes less time than it saves.
_DROPOUT = ("rate", "dropout", "recurrent_dropout")


class KerasSubject(Subject):
    """Runs on generic kernels by default, so that a result means the same on every machine.

    `as_on_cudnn` holds the paths of layers that are to treat padded timesteps as cuDNN does.
    `as_it_is` leaves the kernels and the compiling as the model has them, for timing.
    `restarts_random_ops` makes a model that samples draw the same numbers in every pass. It also
    restarts the seeded random ops of TensorFlow's other graphs, so a profiled cell must not ask.
    """

    def __init__(
        self,
        flavour: Flavour,
        model: Any,
        inputs: Any,
        *,
        with_gradients: bool = False,
        as_on_cudnn: Collection[str] = (),
        as_it_is: bool = False,
        restarts_random_ops: bool = True,
    ) -> None:
        self.flavour, self._as_it_is, self._restarts = flavour, as_it_is, restarts_random_ops
        self.inputs = inputs
        with self.running():
            self.model = copy = copy_of(flavour, model, as_it_is)
            for path, layer in model_tree.recurrent(copy):
                if path in as_on_cudnn:
                    vars(layer)["zero_output_for_mask"] = layer.return_sequences
            if not all(layer.built for _, layer in model_tree.walk(copy)):
                with faults.expected():  # A pass will raise the same error again.
                    copy(self.tensors(inputs))
        self.is_eager = bool(getattr(copy, "_run_eagerly", False)) or (
            not as_it_is and flavour.passes.has_quick_eager_mode and _is_brief(copy, inputs)
        )
        self._pass = flavour.passes.of(
            copy,
            with_gradients=with_gradients,
            is_eager=self.is_eager,
            uses_xla=as_it_is and getattr(copy, "jit_compile", False) is True,
        )
        by_id = _weights(copy)
        self.weights = list(by_id.values())
        self._trainable = [by_id[id(variable)] for variable in copy.trainable_variables]
        layers = [layer for _, layer in model_tree.walk(copy)]
        dtypes = (str(layer.compute_dtype) for layer in layers if _variables(layer))
        self.rounding = rounding_of(dtypes, bool(flavour.devices.gpu_ordinals(copy)))
        rates = (vars(layer).get(name) for layer in layers for name in _DROPOUT)
        self.dropout_rates = sorted(rate for rate in rates if isinstance(rate, float) and rate)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Start the block from a fixed random state, and restore the user's state afterwards."""
        with without_a_trace(self.flavour, self._as_it_is):
            if self._restarts:
                self.flavour.passes.restart_random_ops()
            yield

    def run(self, inputs: Any) -> Result:
        with self.running(), self.keeping_states():
            return Result.of(self.step(inputs)(), self._trainable)

    def step(self, inputs: Any) -> Callable[[], Pass]:
        return functools.partial(self._pass, self.tensors(inputs))

    def tensors(self, arrays: Any) -> Any:
        """Convert the arrays to tensors as `fit` would."""

        def convert(array: Any) -> Any:
            if array.dtype.kind in "OSU":
                return feeds.for_keras(array)
            dtype = self.flavour.keras.backend.floatx() if array.dtype.kind == "f" else array.dtype
            return self.flavour.dispatch.tensor(array.astype(dtype))

        return nests.map_nest(convert, arrays)


@contextlib.contextmanager
def without_a_trace(flavour: Flavour, may_use_cudnn: bool = False) -> Iterator[None]:
    """Run a copy without side effects, and without TensorFlow's warnings about retracing."""
    kernels = contextlib.nullcontext() if may_use_cudnn else flavour.dispatch.without_cudnn()
    with sandbox.leaving_no_trace(), kernels, without_warnings_logged():
        yield


def copy_of(flavour: Flavour, model: Any, may_use_cudnn: bool = False) -> Any:
    """Return a copy with weights of its own, since a real call may change them."""
    is_shared = functools.partial(Dispatch.is_shared_by_copies, flavour.dispatch)
    copy = sandbox.sealed_copy(model, is_shared)
    for _, layer in model_tree.recurrent(copy):
        if not may_use_cudnn and getattr(layer, "use_cudnn", None) is True:
            vars(layer)["use_cudnn"] = "auto"
    return copy


def _is_brief(model: Any, inputs: Any) -> bool:
    """True if running eagerly is quicker than tracing, as it always is for an unrolled layer."""
    timesteps = max(nests.length_of(array.shape) for array in nests.leaves(inputs))
    is_unrolled = any(getattr(x, "unroll", False) for _, x in model_tree.recurrent(model))
    return is_unrolled or timesteps <= _EAGER_TIMESTEPS


def _variables(layer: Any) -> list[Any]:
    """Return the layer's real variables.

    Keras 2 lists lookup tables too, and raises an error for a part that was never built.
    """
    with contextlib.suppress(ValueError):
        return [variable for variable in layer.variables if hasattr(variable, "assign")]
    return []


def _weights(model: Any) -> dict[int, Weight]:
    """Return the weights by the `id` of each variable, including seeds and carried states."""
    found: dict[int, Weight] = {}
    trainable, states = set(map(id, model.trainable_variables)), model_tree.states(model)
    owned = []
    for path, layer in model_tree.walk(model):
        inner = {id(x) for child in model_tree.children(layer) for x in _variables(child)}
        inner.update(map(id, states))
        kind = model_tree.keras_class(layer).__name__.removesuffix("Cell")
        for variable in (x for x in _variables(layer) if id(x) not in inner):
            name = variable.name.rpartition("/")[2].partition(":")[0]
            owned.append((variable, f"{path}/{name}".partition("/")[2], f"{kind} {name}"))
    owned += [(state, f"state_{n}", "state") for n, state in enumerate(states, 1)]
    names: set[str] = set()
    for variable, name, role in owned:
        if id(variable) not in found:
            name = f"{name}_{len(found)}" if name in names else name
            names.add(name)
            found[id(variable)] = _weight(variable, name, role, id(variable) in trainable)
    return found


def _weight(variable: Any, name: str, role: str, is_trainable: bool) -> Weight:
    dtype = getattr(variable.dtype, "name", variable.dtype)
    rules = (getattr(variable, kind, None) for kind in ("constraint", "regularizer"))
    return Weight(
        name=name,
        role=role,
        shape=tuple(variable.shape),
        is_float="float" in dtype,
        is_trainable=is_trainable,
        rules=" and ".join(type(rule).__name__ for rule in rules if rule is not None),
        read=lambda: np.array(nests.value_of(variable)),
        write=lambda value: variable.assign(value.astype(dtype)),
    )
