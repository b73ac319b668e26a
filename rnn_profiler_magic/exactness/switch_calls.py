"""Calls that set one of a framework's global switches.

The frameworks name these alike, and add more in each release. So any such call sends the cell to
the kernel, unless a test shows that its switch crosses.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rnn_profiler_magic.common.users_code import texts_so_far
from rnn_profiler_magic.exactness import sources
from rnn_profiler_magic.exactness.obstacle import Obstacle
from rnn_profiler_magic.exactness.sources import Source
from rnn_profiler_magic.seam import framework_objects, frameworks

SETTER = re.compile(r"\b(?:experimental_)?(?:set|enable|disable|use|allow|preferred)_\w+")
# A test sets each of these on one side, and reads it on the other. See test_switches.py.
CARRIED = frozenset(
    """
    set_seed set_random_seed set_global_generator set_rng_state set_rng_state_all set_start_method
    set_num_threads set_num_interop_threads set_warn_always set_multithreading_enabled
    set_sharing_strategy set_fastpath_enabled set_float32_matmul_precision set_default_dtype
    set_default_device set_grad_enabled use_deterministic_algorithms set_deterministic_debug_mode
    set_detect_anomaly set_anomaly_enabled set_flush_denormal set_printoptions set_dir
    set_autocast_enabled set_autocast_dtype set_autocast_cache_enabled set_default_validate_args
    enable_flash_sdp enable_math_sdp enable_mem_efficient_sdp enable_cudnn_sdp
    set_intra_op_parallelism_threads set_inter_op_parallelism_threads enable_op_determinism
    enable_tensor_float_32_execution set_experimental_options set_jit set_soft_device_placement
    set_log_device_placement set_visible_devices set_memory_growth set_verbosity set_step
    set_logical_device_configuration set_virtual_device_configuration enable_debug_mode
    enable_traceback_filtering disable_traceback_filtering enable_unsafe_deserialization
    enable_interactive_logging disable_interactive_logging set_global_policy set_dtype_policy
    set_floatx set_epsilon set_image_data_format set_device set_per_process_memory_fraction
    """.split()  # noqa: SIM905
)
# These are named alike, and change only the object that they are given.
NO_SWITCHES = frozenset({"set_diag", "set_value", "set_shape", "set_weights", "set_loop_options"})


def of_code(source: Source) -> Iterator[Obstacle]:
    for call, _ in _uncarried(source):
        yield Obstacle(f"this cell uses `{ast.unparse(call.func)}`, which acts on its process")


def of_earlier_cells(namespace: Mapping[str, Any], packages: set[str]) -> Iterator[Obstacle]:
    """`packages` are those that this cell uses."""
    harmless = _harmless()
    for text, scope in texts_so_far(namespace):
        names = set(SETTER.findall(text)) - harmless
        if names and (tree := sources.parsed(text)):
            for call, path in _uncarried(Source(tree, scope)):
                if path[0] in packages and path[-1] in names:
                    yield Obstacle(f"what `{ast.unparse(call.func)}` has set cannot cross")


def _harmless() -> frozenset[str]:
    return (CARRIED | NO_SWITCHES) - framework_objects.unreadable_switches()


def _uncarried(source: Source) -> Iterator[tuple[ast.Call, list[str]]]:
    for node, path in source.references():
        call, name = source.parent(node), path[-1]
        is_switch = path[0] in frameworks.PACKAGES and SETTER.fullmatch(name)
        if is_switch and name not in _harmless() and getattr(call, "func", None) is node:
            is_undone = isinstance(source.parent(call), ast.withitem | ast.FunctionDef)
            if not is_undone:
                yield call, path
