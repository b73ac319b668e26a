"""State that TensorFlow keeps inside its traces and datasets, where nothing can read it."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from rnn_profiler_magic.crossing.needs import Needs
from rnn_profiler_magic.exactness.obstacle import Obstacle
from rnn_profiler_magic.exactness.sources import Source, is_within, last_name
from rnn_profiler_magic.frameworks.keras.flavours import choosing
from rnn_profiler_magic.seam import frameworks

_SEEDERS = {"set_seed", "set_random_seed"}
_KEEP_NO_STATE = ("stateless_", "set_", "get_", "Generator", "experimental")
_RANDOM_LAYERS = ("Dropout", "Gaussian")
_TRAIN = {"fit", "train_on_batch", "gradient"}
_FROZEN_BY_TRACING = (bool, int, float, str, list, tuple, dict, np.ndarray, np.generic)


def obstacles(code: list[Source], needs: Needs) -> Iterator[Obstacle]:
    is_seeded = bool(needs.code.attributes & _SEEDERS)
    if "tensorflow" in frameworks.loaded():
        from rnn_profiler_magic.frameworks.tensorflow import objects

        is_seeded = is_seeded or objects.is_seeded()
    for source in code:
        for node, path in source.references():
            if is_within(path, "tensorflow.function") and path[-1] == "function":
                yield from _frozen_values(source, node)
            elif _is_random(path) and _keeps_a_place(source, node, is_seeded):
                text = ast.unparse(node)
                yield Obstacle(f"`{text}` draws from a seeded sequence inside TensorFlow")
        for call in source.all(ast.Call):
            earlier = (last_name(each) for each in ast.walk(call.func))
            if last_name(call.func) == "cache" and "shuffle" in earlier:
                yield Obstacle("a dataset that caches a shuffled order could not come back")
    if needs.code.attributes & _TRAIN and _has_keras_2_dropout(code, needs, is_seeded):
        yield Obstacle("Keras 2's dropout draws from a seeded sequence inside TensorFlow")


def _is_random(path: list[str]) -> bool:
    is_op = is_within(path, "tensorflow.random") or is_within(path, "tensorflow.dropout")
    return is_op and not any(part.startswith(_KEEP_NO_STATE) for part in path)


def _has_seed(call: Any) -> bool:
    return any(keyword.arg == "seed" for keyword in getattr(call, "keywords", ()))


def _keeps_a_place(source: Source, op: ast.AST, is_seeded: bool) -> bool:
    """Whether the op's next call goes on in a seeded sequence from where its last one stopped.

    At the top level, each call without `seed=` gets a new seed from a generator that does cross.
    tf.data starts its functions' ops afresh for each iterator, in a plain cell too.
    """
    function = source.function_around(op)
    caller = source.parent(function)
    if isinstance(caller, ast.Call) and last_name(caller.func) == "map":
        return False
    return _has_seed(source.parent(op)) or (is_seeded and function is not None)


def _frozen_values(source: Source, node: ast.AST) -> Iterator[Obstacle]:
    """A trace keeps the Python values that it saw, and the trace does not come back."""
    function = next(
        (x for x in source.ancestors(node) if isinstance(x, ast.FunctionDef | ast.stmt)), None
    )
    if not isinstance(function, ast.FunctionDef):
        yield Obstacle(f"the trace of `{ast.unparse(source.parent(node)):.60}` could not come back")
        return
    names = [x for x in ast.walk(function) if isinstance(x, ast.Name)]
    own = {x.id for x in names if isinstance(x.ctx, ast.Store)}
    own |= {x.arg for x in ast.walk(function.args) if isinstance(x, ast.arg)}
    constants = {
        last_name(target)
        for each in source.all(ast.Assign)
        for target in each.targets
        if isinstance(each.value, ast.Constant)
    }
    for name in sorted({x.id for x in names} - own):
        if name in constants or issubclass(type(source.scope.get(name)), _FROZEN_BY_TRACING):
            yield Obstacle(
                f"the trace of `{function.name}` keeps `{name}`, and could not come back"
            )


def _has_keras_2_dropout(code: list[Source], needs: Needs, is_seeded: bool) -> bool:
    loaded = [x for x in choosing.KERAS_PACKAGES if x in frameworks.loaded()]
    keras_2 = [sys.modules[x] for x in loaded if not choosing.is_keras3(x)]
    if keras_2:
        from rnn_profiler_magic.frameworks.keras.keras2 import objects

        if any(objects.draws_in_tensorflow(x, is_seeded) for x in needs.objects()):
            return True
    is_only_keras_2 = len(keras_2) == len(loaded) > 0
    for source in code:
        for node, path in source.references():
            call = source.parent(node)
            is_keras_2 = path[0] == "tf_keras" or (is_only_keras_2 and "keras" in path)
            rates = (x for x in getattr(call, "keywords", ()) if "dropout" in str(x.arg))
            draws = any(kind in path[-1] for kind in _RANDOM_LAYERS) or any(rates)
            if is_keras_2 and draws and (is_seeded or _has_seed(call)):
                return True
    return False
