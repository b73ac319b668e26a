"""Finds what in a cell's use of PyTorch would keep the cell in the kernel."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from typing import Any

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.crossing.needs import Needs
from rnn_profiler_magic.exactness.obstacle import KnownNames, Obstacle
from rnn_profiler_magic.exactness.sources import Source, last_name
from rnn_profiler_magic.seam import frameworks

NAMES = KnownNames(
    act_on_the_process=("torch.distributed.init_process_group",),
    cannot_come_back=(
        *(
            f"torch.multiprocessing.{x}"
            for x in ("Process", "Pool", "ThreadPool", "Manager", "Queue")
        ),
        *("torch.jit.script", "torch.jit.trace", "torch.jit.load", "torch.profiler.profile"),
        *("torch.cuda.Event", "torch.cuda.CUDAGraph"),
        *(f"torch.register_module_{x}_hook" for x in ("forward", "forward_pre", "full_backward")),
        *(f"torch.register_optimizer_step_{x}_hook" for x in ("pre", "post")),
    ),
    run_other_code=("torch.hub.load",),
    carried_switches=(
        *("set_rng_state", "set_rng_state_all", "set_start_method", "set_sharing_strategy"),
        *("set_num_threads", "set_num_interop_threads", "set_multithreading_enabled"),
        *("set_warn_always", "set_fastpath_enabled", "set_float32_matmul_precision"),
        *("set_default_dtype", "set_default_device", "set_grad_enabled", "set_flush_denormal"),
        *("use_deterministic_algorithms", "set_deterministic_debug_mode"),
        *("set_detect_anomaly", "set_anomaly_enabled", "set_default_validate_args"),
        *("set_autocast_enabled", "set_autocast_dtype", "set_autocast_cache_enabled"),
        *("enable_flash_sdp", "enable_math_sdp", "enable_mem_efficient_sdp", "enable_cudnn_sdp"),
        *("set_printoptions", "set_dir", "set_device", "set_per_process_memory_fraction"),
    ),
)

_LEAVE_THE_GRAPH = {"detach", "detach_", "data", "item", "tolist", "numpy", "argmax"}
_IGNORE_THE_GRAPH = _LEAVE_THE_GRAPH | {"shape", "size", "dtype", "device", "append", "clear"}
_ONLY_LOOK = {"print", "len", "float", "int", "isinstance", "type"}
_SPEND_OR_AVOID_GRAPHS = {
    "backward",
    "grad",
    "fit",
    "no_grad",
    "inference_mode",
    "set_grad_enabled",
}


def tensor_types() -> tuple[type, ...]:
    torch = sys.modules.get("torch")
    return (torch.Tensor,) if torch else ()


def shared_span(tensor: Any) -> tuple[int, int] | None:
    """Return the addresses of the tensor's storage, if an array may be using it too."""
    torch = sys.modules["torch"]
    # A sparse tensor has no storage.
    with faults.expected(), torch._C.DisableTorchFunctionSubclass():
        storage = tensor.untyped_storage()
        if storage.device.type == "cpu" and storage.nbytes() and not storage.resizable():
            return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    return None


def in_gradients(code: list[Source], needs: Needs) -> Iterator[Obstacle]:
    """Find autograd graphs that would have to cross, since a graph cannot leave its process."""
    if "torch" not in frameworks.loaded():
        return
    from rnn_profiler_magic.frameworks.torch.crossing import graphs

    torch = sys.modules["torch"]
    judged: set[tuple[str, bool]] = set()
    for tensor in filter(graphs.is_live, needs.objects(torch.Tensor)):
        place = needs.place(tensor)
        if not place.is_exact and isinstance(place.found, torch.nn.Module):
            continue  # An example is the weight that `weight_norm` computes in each call.
        variable, *attributes = re.sub(r"\[.*?\]", "", place.path).split(".")
        name = (attributes[-1], True) if attributes else (variable, False)
        if name not in judged and _uses_the_graph(code, *name):
            reason = f"this cell may use the autograd graph of {place}, from an earlier cell"
            yield Obstacle(reason, is_certain="backward" in needs.code.attributes)
        judged.add(name)
    if not needs.code.attributes & _SPEND_OR_AVOID_GRAPHS and torch.is_grad_enabled():
        for result in _results_of_modules(code[0], torch):
            yield Obstacle(
                f"the autograd graph of `{result}` could not come back from another process"
            )


def _uses_the_graph(code: list[Source], name: str, is_attribute: bool) -> bool:
    """Return whether the code may compute something from the tensor before replacing it."""
    kind = ast.Attribute if is_attribute else ast.Name
    for source in code:
        if not is_attribute and source is not code[0] and _is_local(source, name):
            continue
        mentions = (x for x in _in_order(source.tree) if isinstance(x, kind))
        for node in (x for x in mentions if last_name(x) == name):
            if isinstance(node.ctx, ast.Load) or isinstance(source.parent(node), ast.AugAssign):
                if not _is_harmless(source, node, code):
                    return True
            elif source is code[0] and source.function_around(node) is None:
                return False
            else:
                break
    return False


def _is_local(source: Source, name: str) -> bool:
    return any(x.arg == name for x in source.all(ast.arg))


def _in_order(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes as Python evaluates them, so a value comes before its target."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr):
        children.sort(key=lambda child: child is not node.value)
    for child in children:
        yield from _in_order(child)
    yield node


def _is_harmless(source: Source, node: ast.AST, code: list[Source]) -> bool:
    """Return whether this use of a tensor leaves its graph out, as printing or detaching does."""
    parent = source.parent(node)
    match parent:
        case ast.Subscript(value=holder) if holder is node:
            return _is_harmless(source, parent, code)
        case ast.Attribute(attr="cpu"):
            return _is_harmless(source, source.parent(parent), code)
        case ast.Attribute(attr=name):
            return name in _IGNORE_THE_GRAPH
        case ast.comprehension():
            return _detaches(source.parent(parent))
        case ast.Call(func=function):
            called = [x for each in code for x in each.functions if x.name == last_name(function)]
            return last_name(function) in _ONLY_LOOK or (
                bool(called) and all(map(_only_detaches, called))
            )
    return isinstance(parent, ast.FormattedValue | ast.Compare | ast.Expr)


def _detaches(node: ast.AST) -> bool:
    return any(last_name(each) in _LEAVE_THE_GRAPH for each in ast.walk(node))


def _only_detaches(function: ast.FunctionDef) -> bool:
    """Return whether the function detaches and never calls backward, like `repackage_hidden`."""
    return _detaches(function) and not any(last_name(x) == "backward" for x in ast.walk(function))


def _results_of_modules(cell: Source, torch: Any) -> Iterator[str]:
    """Yield the variables to which the cell assigns a module's result, with its graph."""
    for node in cell.all(ast.Assign):
        called = (last_name(x.func) for x in ast.walk(node.value) if isinstance(x, ast.Call))
        modules = (cell.scope.get(name or "") for name in called)
        has_graph = any(
            issubclass(type(module), torch.nn.Module)
            and any(weight.requires_grad for weight in torch.nn.Module.parameters(module))
            for module in modules
        )
        if has_graph and cell.function_around(node) is None and not _detaches(node.value):
            yield ast.unparse(node.targets[0])
