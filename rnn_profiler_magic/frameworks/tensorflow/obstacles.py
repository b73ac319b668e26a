"""Finds what in a cell's use of TensorFlow would keep the cell in the kernel."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

import numpy as np

from rnn_profiler_magic.crossing.needs import Needs
from rnn_profiler_magic.exactness.obstacle import KnownNames, Obstacle
from rnn_profiler_magic.exactness.sources import Source, is_within, last_name
from rnn_profiler_magic.seam import frameworks

NAMES = KnownNames(
    cannot_come_back=("tensorflow.saved_model.load", "tensorflow.lite.Interpreter"),
    carried_switches=(
        *("set_seed", "set_global_generator", "enable_op_determinism", "set_jit"),
        *("set_intra_op_parallelism_threads", "set_inter_op_parallelism_threads"),
        *("enable_tensor_float_32_execution", "set_experimental_options"),
        *("set_soft_device_placement", "set_log_device_placement"),
        *("set_visible_devices", "set_memory_growth"),
        *("set_logical_device_configuration", "set_virtual_device_configuration"),
        *("set_verbosity", "set_step", "enable_debug_mode"),
        *("enable_traceback_filtering", "disable_traceback_filtering"),
    ),
    not_switches=("set_diag", "set_shape", "set_loop_options"),
)
_SEEDERS = {"set_seed", "set_random_seed"}
_KEEP_NO_STATE = ("stateless_", "set_", "get_", "Generator", "experimental")
_FROZEN_BY_TRACING = (bool, int, float, str, list, tuple, dict, np.ndarray, np.generic)


def in_traces(code: list[Source], needs: Needs) -> Iterator[Obstacle]:
    """Find state that TensorFlow keeps inside traces and datasets, where nothing can read it."""
    is_seeded = has_global_seed(needs)
    for source in code:
        for node, path in source.references():
            if is_within(path, "tensorflow.function") and path[-1] == "function":
                yield from _frozen_values(source, node)
            elif _is_random(path) and _keeps_a_place(source, node, is_seeded):
                text = ast.unparse(node)
                yield Obstacle(
                    f"`{text}` draws from a seeded sequence inside TensorFlow, "
                    "which another process cannot continue"
                )
        for call in source.all(ast.Call):
            earlier = (last_name(each) for each in ast.walk(call.func))
            if last_name(call.func) == "cache" and "shuffle" in earlier:
                yield Obstacle(
                    "a dataset that calls `cache` after `shuffle` could not come back "
                    "from another process with the same order"
                )


def has_global_seed(needs: Needs) -> bool:
    """Return whether TensorFlow has been given a global seed, or the cell may give it one."""
    if needs.code.attributes & _SEEDERS:
        return True
    if "tensorflow" not in frameworks.loaded():
        return False
    from rnn_profiler_magic.frameworks.tensorflow import objects

    return objects.is_seeded()


def _is_random(path: list[str]) -> bool:
    is_op = is_within(path, "tensorflow.random") or is_within(path, "tensorflow.dropout")
    return is_op and not any(part.startswith(_KEEP_NO_STATE) for part in path)


def is_given_a_seed(call: Any) -> bool:
    return any(keyword.arg == "seed" for keyword in getattr(call, "keywords", ()))


def _keeps_a_place(source: Source, op: ast.AST, is_seeded: bool) -> bool:
    """Return whether the op's next call continues a seeded sequence from its last call.

    At the top level, each call without `seed=` gets a new seed from a generator that does cross.
    tf.data starts its functions' ops afresh for each iterator, in a plain cell too.
    """
    function = source.function_around(op)
    caller = source.parent(function)
    if isinstance(caller, ast.Call) and last_name(caller.func) == "map":
        return False
    return is_given_a_seed(source.parent(op)) or (is_seeded and function is not None)


def _frozen_values(source: Source, node: ast.AST) -> Iterator[Obstacle]:
    """Find Python values that a `tf.function` would freeze in its trace.

    The trace does not come back, so the next cell would trace again and see their new values.
    """
    function = next(
        (x for x in source.ancestors(node) if isinstance(x, ast.FunctionDef | ast.stmt)), None
    )
    if not isinstance(function, ast.FunctionDef):
        yield Obstacle(
            f"the graph that `{ast.unparse(source.parent(node)):.60}` traces could not come back "
            "from another process"
        )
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
                f"tracing `{function.name}` freezes the value of `{name}`, "
                "and the trace could not come back from another process"
            )
