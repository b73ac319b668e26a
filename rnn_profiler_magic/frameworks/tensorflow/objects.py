"""Says how TensorFlow's objects and settings cross to the guarded process and back."""

from __future__ import annotations

import gc
import random
import secrets
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute import distribute_lib
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function
from tensorflow.python.framework import ops
from tensorflow.python.ops import stateful_random_ops
from tensorflow.python.trackable import data_structures
from tensorflow.python.util import dispatch, object_identity

from rnn_profiler_magic.common.ownership import is_users_code
from rnn_profiler_magic.common.recipe import (
    CannotCross,
    Recipe,
    Rule,
    Setting,
    blank,
    nothing,
    structure,
)
from rnn_profiler_magic.frameworks.tensorflow.crossing import (
    datasets,
    stream,
    summaries,
    switches,
    tensors,
)


def rules(in_kernel: bool) -> list[tuple[type, Rule]]:
    return [
        *datasets.rules(in_kernel),
        *summaries.rules(),
        *tensors.rules(),
        (Function, _function),
        (data_structures._DictWrapper, _dict_wrapper),
        (data_structures._TupleWrapper, _tuple_wrapper),
        (object_identity._WeakObjectIdentityWrapper, _weak_identity),
        (tf.distribute.Strategy, _strategy),
        (tf.train.Checkpoint, _checkpoint),
        (tf.types.experimental.ConcreteFunction, _concrete_function),
        (dispatch._api_dispatcher.PythonAPIDispatcher, _dropped),  # An op works without it.
        # Tracing leaves these behind in layers and errors. The next trace makes its own.
        *((cls, _dropped) for cls in (tf.Graph, tf.Operation, ops.SymbolicTensor)),
    ]


def settings() -> list[Setting]:
    return [
        Setting("tensorflow.random", _read_random, _write_random),
        *summaries.settings(),
    ]


def startup_settings() -> list[Setting]:
    return switches.plain()


def uncarried_switch() -> str | None:
    return switches.uncarried()


def has_started() -> bool:
    return switches.has_listed_devices()


def is_running() -> bool:
    return getattr(context.context_safe(), "_context_handle", None) is not None


def start() -> None:
    """Start the runtime and its devices, by running a first op."""
    variable = tf.Variable(tf.zeros((2, 2)))
    variable.assign(variable.read_value())


def become_child() -> None:
    """Give this process's variables and functions ids that no other process has used.

    Optimizers find their slots by a variable's `_unique_id`, which therefore crosses unchanged.
    """
    offset, next_id = (1 + secrets.randbits(30)) << 32, ops.uid
    ops.uid = lambda: offset + next_id()
    stream.become_child()


def seed() -> int | None:
    own: int | None = context.context()._seed
    return own


def is_seeded() -> bool:
    return seed() is not None


def parting_notes() -> Iterator[str]:
    """Yield a note if a traced function has drawn seeded random numbers."""
    current = context.context()
    if not (is_seeded() and has_started()):
        return
    # tf.data starts its functions' random ops afresh for each iterator, in a plain cell too.
    names = [name for name in current.list_function_names() if "Dataset_" not in name]
    for name in sorted(names):
        for node in current.get_function_def(name).node_def:
            if "seed2" in node.attr and node.op.startswith(("Random", "Trunc", "Multinomial")):
                yield (
                    "A traced function draws seeded random numbers from TensorFlow's runtime, as "
                    "`tf.random` and Keras 2's dropout do. Its place in that sequence cannot "
                    "cross, so the next cell will draw the same numbers again."
                )
                return


def _dropped(obj: Any) -> Recipe:
    return Recipe(nothing)


def _concrete_function(function: Any) -> Recipe:
    raise CannotCross("a traced graph, as in a loaded SavedModel, belongs to its process")


def _function(function: Any) -> Recipe:
    """Send a `tf.function` without its traces. The other process makes its own."""
    python_function = function.python_function
    target: Any = getattr(getattr(python_function, "__wrapped__", None), "__self__", None)
    if type(target).__name__ == "TfMethodTarget":  # It is a method that is bound to its object.
        return Recipe(getattr, (target.target, function._name))
    if type(function) is not Function:
        return _concrete_function(function)
    options = {
        "input_signature": function.input_signature,
        "autograph": function._autograph,
        "jit_compile": function._jit_compile,
        "reduce_retracing": function._reduce_retracing,
    }
    bound = function._descriptor_cache.values()  # A method has one function for each object.
    is_traced = any(each.experimental_get_tracing_count() for each in (function, *bound))
    doubt = None
    if is_traced and is_users_code(python_function):
        doubt = "is a `tf.function` that has been traced, and its trace cannot cross"
    return Recipe(_make_function, (python_function, tuple(options.items())), doubt=doubt)


def _make_function(python_function: Any, options: Any) -> Any:
    return tf.function(python_function, **dict(options))


def _dict_wrapper(wrapper: Any) -> Recipe:
    # The proxy's `__dict__` is that of the wrapped dict. Its own can be found only through the
    # garbage collector.
    dicts = (held for held in gc.get_referents(wrapper) if type(held) is dict)
    own = next(held for held in dicts if "_self_non_string_key" in held)
    tracking = tuple(item for item in own.items() if item[0].startswith("_self_"))
    return Recipe(type(wrapper), (), _fill_dict_wrapper, (wrapper.__wrapped__, tracking))


def _fill_dict_wrapper(wrapper: Any, state: tuple[Any, ...]) -> None:
    wrapper.__wrapped__, tracking = state
    for name, value in tracking:
        setattr(wrapper, name, value)


def _checkpoint(checkpoint: Any) -> Recipe:
    return structure(checkpoint)._replace(create=_blank_checkpoint)


def _blank_checkpoint(cls: type) -> Any:
    tf.train.Checkpoint()  # The first checkpoint starts a module-wide clock, which saving reads.
    return blank(cls)


def _tuple_wrapper(wrapper: Any) -> Recipe:
    return Recipe(type(wrapper), (wrapper.__wrapped__,))


def _weak_identity(wrapper: Any) -> Recipe:
    return (
        Recipe(nothing)
        if wrapper.unwrapped is None
        else Recipe(type(wrapper), (wrapper.unwrapped,))
    )


def _strategy(strategy: Any) -> Recipe:
    if isinstance(strategy, distribute_lib._DefaultDistributionStrategy):
        return Recipe(distribute_lib._get_default_strategy)
    devices = tuple(strategy.extended.worker_devices)
    if type(strategy) is tf.distribute.OneDeviceStrategy:
        return Recipe(type(strategy), devices)
    if type(strategy) is not tf.distribute.MirroredStrategy:
        raise CannotCross("only MirroredStrategy and OneDeviceStrategy can be copied")
    chosen = strategy.extended._cross_device_ops
    is_ours = chosen is None or type(chosen).__name__ == "CollectiveAllReduce"
    return Recipe(type(strategy), (devices, None if is_ours else chosen))


def _read_random() -> tuple[Any, ...]:
    current = context.context()
    rng = getattr(current, "_rng", None)
    return current._seed, rng and rng.getstate(), stateful_random_ops.global_generator


def _write_random(state: tuple[Any, ...]) -> None:
    # `set_seed` would not do, since it also restarts the sequence of op seeds.
    current = context.context()
    current._seed, rng_state, generator = state
    if rng_state is not None:
        current._rng = random.Random()
        current._rng.setstate(rng_state)
    if generator is not None:
        tf.random.set_global_generator(generator)
