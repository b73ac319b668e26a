"""Puts each framework's driver in place for one cell, also where the cell imports the framework."""

from __future__ import annotations

import ast
import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import wrapt

from rnn_profiler_magic import backends
from rnn_profiler_magic.capture.captured_fit import CapturedFit
from rnn_profiler_magic.capture.keras_hooks import KerasHooks
from rnn_profiler_magic.capture.recorder import Recorder
from rnn_profiler_magic.capture.snapshots.cell_snapshots import CellSnapshots
from rnn_profiler_magic.capture.snapshots.loops import hooks, rewriting
from rnn_profiler_magic.capture.snapshots.loops.turns import CellLoops
from rnn_profiler_magic.common import faults

_TRAINERS = ("lightning.pytorch", "pytorch_lightning")
_on_import: list[Callable[[str], None]] = []
_awaited: set[str] = set()  # wrapt cannot take a hook back


class Watch:
    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree  # to run in place of the cell's own
        self.error: BaseException | None = None  # for the caller to set, if the cell ends by one


@contextlib.contextmanager
def watching(
    recorder: Recorder,
    on_captured: Callable[[CapturedFit], None],
    tree: ast.Module,
    namespace: dict[str, Any],
) -> Iterator[Watch]:
    watch, snapshots = Watch(tree), CellSnapshots(recorder)
    with contextlib.ExitStack() as stack:
        stack.enter_context(recorder.sampling_lines())
        stack.callback(lambda: snapshots.close(watch.error))
        keras = stack.enter_context(KerasHooks(snapshots, on_captured))
        loops = CellLoops([], snapshots, namespace)
        with faults.contained("The cell's loops get no snapshots", recorder.note):
            loops.sites += rewriting.sites_in(tree)
            if loops.sites and snapshots.are_taken and not recorder.plan.has_peers:
                stack.enter_context(hooks.connected(loops))
                watch.tree = rewriting.with_hooks(tree)

        def hook(package: str) -> None:
            with faults.contained(f"Training with {package} is not watched", recorder.note):
                if package == "torch":
                    keras.around_fit = _watch_torch(snapshots, watch, stack)
                elif package in _TRAINERS:
                    from rnn_profiler_magic.capture.snapshots import lightning_fits

                    stack.enter_context(lightning_fits.hooked(package, snapshots))
                else:
                    keras.hook(package)

        _on_import.append(hook)
        stack.callback(_on_import.remove, hook)
        for package in ("torch", *_TRAINERS, *backends.KERAS_PACKAGES):
            if package in backends.loaded() or (package in _TRAINERS and package in sys.modules):
                hook(package)
            elif package not in _awaited:
                _awaited.add(package)
                wrapt.register_post_import_hook(_imported, package)
        yield watch
        loops.keep_after(watch.error)


def _imported(module: Any) -> None:
    for hook in _on_import:
        hook(module.__name__)


def _watch_torch(snapshots: CellSnapshots, watch: Watch, stack: contextlib.ExitStack) -> Any:
    from rnn_profiler_magic.capture.torch_calls import TorchCalls

    def close() -> None:
        with faults.contained("Some steps were not recorded", snapshots.recorder.note):
            calls.close(watch.error)

    calls = TorchCalls(snapshots)
    stack.callback(close)
    calls.open()
    return calls.aside
