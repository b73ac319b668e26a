"""Reads and writes PyTorch's global switches. A notebook that sets any other runs in the kernel."""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any

import torch
import wrapt

from rnn_profiler_magic.common.entries import ATOMS
from rnn_profiler_magic.common.ownership import is_users
from rnn_profiler_magic.common.recipe import Setting
from rnn_profiler_magic.frameworks.switches import Switch, attribute, available, functions

_ASSIGNED = (
    *(f"backends.cudnn.{x}" for x in ("enabled", "benchmark", "deterministic", "depthwise_kernel")),
    *(f"backends.mkldnn.{x}" for x in ("enabled", "deterministic")),
    *(f"backends.cuda.matmul.allow_{x}_reduced_precision_reduction" for x in ("fp16", "bf16")),
    *("backends.cuda.matmul.allow_fp16_accumulation", "backends.cudnn.benchmark_limit"),
    *("backends.miopen.immediate", "backends.quantized.engine"),
    *("backends.opt_einsum.enabled", "backends.opt_einsum.strategy"),
    "utils.deterministic.fill_uninitialized_memory",
    *("hub._hub_dir", "distributions.Distribution._validate_args"),
    *(f"_tensor_str.PRINT_OPTS.{x}" for x in ("precision", "threshold", "edgeitems")),
    *(f"_tensor_str.PRINT_OPTS.{x}" for x in ("linewidth", "sci_mode")),
)
# Setting the older precision switches resets these, so these are written after them.
_PRECISIONS = (
    *("backends", "backends.cudnn", "backends.cudnn.rnn", "backends.cudnn.conv"),
    *("backends.cuda.matmul", "backends.mkldnn", "backends.mkldnn.rnn", "backends.mkldnn.conv"),
    "backends.mkldnn.matmul",
)
# This maps each setter to its getter.
_CALLED = {
    "set_num_threads": "get_num_threads",
    "set_num_interop_threads": "get_num_interop_threads",
    "set_warn_always": "is_warn_always_enabled",
    "set_autocast_cache_enabled": "is_autocast_cache_enabled",
    "autograd.set_multithreading_enabled": "autograd.is_multithreading_enabled",
    "multiprocessing.set_sharing_strategy": "multiprocessing.get_sharing_strategy",
    "backends.mha.set_fastpath_enabled": "backends.mha.get_fastpath_enabled",
    "backends.nnpack.set_flags": "_C._get_nnpack_enabled",
    "backends.cuda.allow_fp16_bf16_reduction_math_sdp": (
        "backends.cuda.fp16_bf16_reduction_math_sdp_allowed"
    ),
    **{
        f"backends.cuda.enable_{kind}_sdp": f"backends.cuda.{kind}_sdp_enabled"
        for kind in ("flash", "math", "mem_efficient", "cudnn")
    },
    **{
        f"__future__.set_{x}_module_params_on_conversion": (
            f"__future__.get_{x}_module_params_on_conversion"
        )
        for x in ("overwrite", "swap")
    },
    **{
        f"serialization.set_{x}": f"serialization.get_{x}"
        for x in ("crc32_options", "default_mmap_options")
    },
}
_HOOK_HOLDERS = ("torch.nn.modules.module", "torch.optim.optimizer")
_COMPILERS = ("torch._dynamo.config", "torch._inductor.config")
_SMALLEST_FLOAT = 5e-324


def plain() -> list[Setting]:
    """Return the switches that hold plain data. They are set in this order, before any tensor."""
    matmul = functions(torch, "get_float32_matmul_precision", "set_float32_matmul_precision")
    switches = {
        **{setter: functions(torch, getter, setter) for setter, getter in _CALLED.items()},
        **{path: attribute(torch, path) for path in _ASSIGNED},
        "set_float32_matmul_precision": _if_told(matmul),
        "backends.cudnn.allow_tf32": _if_told(attribute(torch, "backends.cudnn.allow_tf32")),
        **{f"{x}.fp32_precision": attribute(torch, f"{x}.fp32_precision") for x in _PRECISIONS},
        "set_default_dtype": _dtype(functions(torch, "get_default_dtype", "set_default_dtype")),
        "use_deterministic_algorithms": (_read_determinism, _write_determinism),
        "set_anomaly_enabled": (_read_anomaly, lambda state: torch.set_anomaly_enabled(*state)),
        "set_flush_denormal": (_flushes_denormals, torch.set_flush_denormal),
    }
    for library in ("blas", "linalg"):
        name = f"backends.cuda.preferred_{library}_library"
        switches[name] = _by_name(functions(torch, name, name))
    for device in ("cpu", "cuda") if hasattr(torch, "get_autocast_dtype") else ():
        is_on = functions(torch, "is_autocast_enabled", "set_autocast_enabled", device)
        dtype = functions(torch, "get_autocast_dtype", "set_autocast_dtype", device)
        switches[f"set_autocast_enabled({device})"] = is_on
        switches[f"set_autocast_dtype({device})"] = _dtype(dtype)
    return list(available("torch", switches))


def with_objects() -> list[Setting]:
    """Return the switches that may hold the user's code, and so cross with the variables."""
    found = [
        Setting("torch.set_grad_enabled", torch.is_grad_enabled, torch.set_grad_enabled),
        Setting("torch.hooks", _read_hooks, _write_hooks),
        Setting("torch.compiler", _read_compilers, _write_compilers),
    ]
    if hasattr(torch.serialization, "get_safe_globals"):
        name = "torch.serialization.add_safe_globals"
        found.append(Setting(name, _read_safe_globals, _write_safe_globals))
    return found


def holds_global_hooks(hooks: Any) -> bool:
    return any(hooks is x for name in _HOOK_HOLDERS for x in vars(sys.modules[name]).values())


def uncarried() -> str | None:
    """Name a mode that is on in this process, and cannot be turned on in another."""
    if torch.is_inference_mode_enabled():
        return "torch's inference mode"
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return "a torch.distributed process group"
    if torch._C._len_torch_dispatch_stack():
        return "a torch dispatch mode"
    return None


def _if_told(switch: Switch) -> Switch:
    """Wrap an older precision switch, which cannot be read once the newer ones disagree.

    It then reads as None, and None is not written.
    """
    read, write = switch

    def told() -> Any:
        with contextlib.suppress(RuntimeError):
            return read()
        return None

    return told, lambda value: value is None or write(value)


def _dtype(switch: Switch) -> Switch:
    read, write = switch
    return lambda: str(read()).removeprefix("torch."), lambda name: write(getattr(torch, name))


def _by_name(switch: Switch) -> Switch:
    read, write = switch
    return lambda: read().name.lower(), write


def _read_determinism() -> tuple[bool, bool]:
    only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
    return torch.are_deterministic_algorithms_enabled(), only_warns


def _write_determinism(state: tuple[bool, bool]) -> None:
    torch.use_deterministic_algorithms(state[0], warn_only=state[1])


def _read_anomaly() -> tuple[bool, bool]:
    return torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()


def _flushes_denormals() -> bool:
    """Test the switch with Python's own floats. It is the processor's, and has no getter."""
    return _SMALLEST_FLOAT * 2 == 0


def _read_hooks() -> tuple[Any, ...]:
    """Return the global hooks on modules and optimizers, and the id of the next hook."""
    return tuple(
        (module, name, tuple(value.items()) if isinstance(value, dict) else value)
        for module in _HOOK_HOLDERS
        for name, value in vars(sys.modules[module]).items()
        if name.startswith("_global_")
    ), torch.utils.hooks.RemovableHandle.next_id


def _write_hooks(state: tuple[Any, ...]) -> None:
    # The counter goes along, or a new hook would take the place of one that has crossed.
    hooks, next_id = state
    handles = torch.utils.hooks.RemovableHandle
    handles.next_id = max(handles.next_id, next_id)
    for module, name, value in hooks:
        scope = vars(sys.modules[module])
        if isinstance(scope[name], dict):
            scope[name].clear()
            scope[name].update(value)
        else:
            scope[name] = value


def _read_safe_globals() -> tuple[Any, ...]:
    """Return the safe globals from the user's code, NumPy and the standard library.

    Other libraries add their own when they are imported.
    """
    return tuple(sorted(filter(_is_users_choice, torch.serialization.get_safe_globals()), key=str))


def _is_users_choice(entry: Any) -> bool:
    home = str(getattr(entry, "__module__", "__main__"))
    package = home.partition(".")[0]
    return is_users(home) or package == "numpy" or package in sys.stdlib_module_names


def _write_safe_globals(entries: tuple[Any, ...]) -> None:
    torch.serialization.add_safe_globals(list(entries))


def _read_compilers() -> tuple[Any, ...]:
    """Return the options of `torch.compile` that hold a number, a string or None."""
    return tuple(
        (name, tuple(x for x in config.get_config_copy().items() if type(x[1]) in ATOMS))
        for name in _COMPILERS
        if (config := sys.modules.get(name))
    )


def _write_compilers(state: tuple[Any, ...]) -> None:
    def apply(options: tuple[Any, ...], config: Any) -> None:
        own = config.get_config_copy()
        for name, value in options:
            if own.get(name) != value:
                setattr(config, name, value)

    for name, options in state:
        wrapt.register_post_import_hook(functools.partial(apply, options), name)
