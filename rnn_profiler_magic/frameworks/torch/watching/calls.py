"""Records a hand-written torch loop, or Lightning's.

A step runs from the first module that is called with gradients to the optimizer's update.
Each `on_` method stands in front of one of torch's own functions, which `proceed` calls.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import dataloader
from torch.utils.weak import WeakIdKeyDictionary

from rnn_profiler_magic.capture.call_watcher import CallWatcher, Proceed
from rnn_profiler_magic.capture.eager_steps import EagerSteps, Forward
from rnn_profiler_magic.capture.series import Series
from rnn_profiler_magic.common import nests
from rnn_profiler_magic.common.errors import ResumeRefused
from rnn_profiler_magic.frameworks.torch import modules
from rnn_profiler_magic.frameworks.torch.cudnn import dispatch, sightings
from rnn_profiler_magic.frameworks.torch.devices import TorchDevices
from rnn_profiler_magic.frameworks.torch.objects import SCALER
from rnn_profiler_magic.frameworks.torch.snapshots.plain_loops import TorchSnapshots
from rnn_profiler_magic.frameworks.torch.watching import hooks
from rnn_profiler_magic.frameworks.torch.watching.peers import PeerClock
from rnn_profiler_magic.frameworks.torch.watching.subjects import CellContext, Group, TorchModel
from rnn_profiler_magic.record.events import Environment, WorkersStarted
from rnn_profiler_magic.snapshots.cell_snapshots import CellSnapshots


class TorchCalls:
    def __init__(self, snapshots: CellSnapshots) -> None:
        recorder, self._schedule = snapshots.recorder, snapshots.writer.schedule
        self._recorder, self._peers = recorder, PeerClock()
        self._snapshots = TorchSnapshots(snapshots, self._trained) if snapshots.are_taken else None
        self._context = CellContext(recorder, self._peers)
        self._steps = EagerSteps(self._take_input_wait, self._series_of_step)
        self._hooks = contextlib.ExitStack()
        self._watcher = CallWatcher[TorchModel](recorder, "torch was no longer watched")
        self._pid = os.getpid()
        self._has_switched_cudnn_off = False
        self._has_seen_a_model = False
        self._ignored: Any = WeakIdKeyDictionary()  # It is used as a set of modules.
        self._optimizers: Any = WeakIdKeyDictionary()  # It is used as a set.
        self._groups: dict[frozenset[int], Group] = {}
        self._group: Group | None = None  # It ran the latest step.
        self._called: set[sightings.Sighting] = set()  # These were called since the last update.
        # These describe the call that is under way.
        self._pass = self._rows = 0
        self._model: TorchModel | None = None
        self._began, self._has_gradients, self._has_entered = 0.0, False, False
        self._input_s: float | None = None
        self._unscaled_loss: Any = None

    def open(self) -> None:
        self._connect()
        if self._recorder.plan.has_peers:
            self._peers.start(self._watcher)

    def _connect(self) -> None:
        self._hooks.enter_context(hooks.on_modules(self.before_module, self.after_module))
        self._hooks.enter_context(register_optimizer_step_post_hook(self.after_update))
        for owner, name, handle in (
            (torch.autograd, "backward", self.on_gradient),
            (torch.autograd, "grad", self.on_gradient),
            (SCALER, "scale", self.on_loss_scaled),
            (dataloader.DataLoader, "__iter__", self.on_loader_start),
            (dataloader._BaseDataLoaderIter, "__next__", self.on_batch_fetch),
            (torch.multiprocessing, "start_processes", self.on_workers),
            (torch.multiprocessing, "spawn", self.on_workers),
        ):
            self._watcher.hook(self._hooks, owner, name, handle, torch.compiler.is_compiling)
        if self._recorder.plan.is_retry and torch.backends.cudnn.enabled:
            self._has_switched_cudnn_off = True
            self._hooks.enter_context(dispatch.cudnn_enabled(False))

    def close(self, error: BaseException | None) -> None:
        self._hooks.close()
        self._peers.close()
        self._steps.flush()
        if self._snapshots and error and not isinstance(error, SystemExit | ResumeRefused):
            self._snapshots.cell_failed(error)
        for group in self._context.groups:
            group.series.end(is_finished=True)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Take the hooks away, for a loop that another framework records."""
        self._hooks.close()
        try:
            yield
        finally:
            self._connect()

    def before_module(self, module: Any) -> None:
        if not self._watcher.is_watching():
            return
        self._watcher.depth += 1
        if self._watcher.depth == 1:
            self._safely(self._call_begins, module)
        elif self._model is not None and self._model.is_replicated and not self._has_entered:
            self._has_entered = True
            self._peers.waited_since(self._began)  # The wrapper has been sharing buffers.
        if session := self._session():
            session.enter(str(id(module)))

    def after_module(self, module: Any, args: Any, options: dict[str, Any], outputs: Any) -> None:
        if not (self._watcher.is_watching() and self._watcher.depth):
            return
        self._watcher.depth -= 1
        if session := self._session():
            session.leave()
        if self._model is not None:
            if isinstance(module, modules.RECURRENT) and outputs is not None:
                self._safely(self._see, self._model, module, args, options, outputs)
            if not self._watcher.depth:
                self._safely(self._call_ends, self._model, module, args, outputs)

    def on_gradient(self, proceed: Proceed) -> Any:
        if not self._watcher.is_outermost():
            return proceed()
        for sighting in self._called:
            sighting.gradient_begins()
        try:
            return self._watcher.within(proceed)  # Checkpointing calls modules again.
        finally:
            self._safely(self._gradient_ends, proceed)

    def on_loss_scaled(self, proceed: Proceed) -> Any:
        self._unscaled_loss = nests.scalar(proceed.args[1:])
        return proceed()

    def after_update(self, optimizer: Any, *_: Any) -> None:
        if self._watcher.is_outermost():
            self._safely(self._step_ends, optimizer)

    def on_loader_start(self, proceed: Proceed) -> Any:
        self._context.loader_workers = proceed.args[0].num_workers
        if self._snapshots and self._watcher.is_outermost():
            self._safely(self._snapshots.loader_starts)
        return self.on_batch_fetch(proceed)

    def on_batch_fetch(self, proceed: Proceed) -> Any:
        if not self._watcher.is_outermost():
            return proceed()
        self._safely(self._steps.flush)  # A call with no gradient by now was inference.
        began = perf_counter()
        try:
            return self._watcher.within(proceed)  # A dataset may call modules, or other loaders.
        finally:
            self._input_s = (self._input_s or 0.0) + perf_counter() - began
            self._recorder.lines.claim(began)

    def on_workers(self, proceed: Proceed) -> Any:
        self._recorder.emit(WorkersStarted(self._recorder.now()))
        return proceed()

    def _session(self) -> Any:
        session = self._group and self._model and self._group.session
        return session if session and session.is_open else None

    def _safely(self, action: Callable[..., Any], *args: Any) -> None:
        if self._has_switched_cudnn_off:  # This is a retry, which the verdicts must not blame.
            with dispatch.cudnn_enabled(True):
                self._watcher.safely(action, *args)
        else:
            self._watcher.safely(action, *args)

    def _call_begins(self, module: Any) -> None:
        if module in self._ignored:
            return
        if (model := self._watcher.known(module) or self._model_of(module)) is None:
            self._ignored[module] = None
            return
        steps, group = self._steps, self._group
        steps.before_forward()
        self._has_gradients = torch.is_grad_enabled()
        if steps.is_between_steps:
            self._pass += 1
            if group and self._has_gradients:
                group.series.step_may_begin()
            elif group and group.session and group.session.is_open:
                group.series.pause_steps()  # This keeps validation out of the op profile.
        is_training = self._has_gradients or not steps.is_between_steps
        step = group.series.timer.step + 1 if group and is_training else 0
        self._recorder.beacon.set("training" if is_training else "predicting", 0, 0, step)
        self._model, self._rows, self._has_entered, self._began = model, 0, False, perf_counter()

    def _model_of(self, module: Any) -> TorchModel | None:
        """Find its model. A loss, a Keras layer and a call in a DataLoader's worker have none."""
        if next(module.parameters(), None) is None or os.getpid() != self._pid:
            return None
        holder = modules.holder_of(module)
        if any(map(modules.is_keras, holder.modules())):
            return None
        if (model := self._watcher.known(holder)) is None:
            if not self._has_seen_a_model:
                self._has_seen_a_model = True
                versions = {"torch": str(torch.__version__), **TorchDevices().cuda_versions()}
                self._recorder.emit(Environment(self._recorder.now(), versions))
            model = self._watcher.remember(holder, TorchModel(holder, self._context))
            model.is_replicated = self._peers.follow(holder)
        return self._watcher.remember(module, model)

    def _see(self, model: TorchModel, module: Any, args: Any, options: Any, outputs: Any) -> None:
        sighting = model.sightings[self._has_gradients].get(id(module))
        if sighting and (given := sightings.arguments(args, options)):
            rows = sighting.see(module, *given, outputs, self._pass)
            self._rows = self._rows or rows
            self._called.add(sighting)

    def _call_ends(self, model: TorchModel, module: Any, args: Any, outputs: Any) -> None:
        span, self._model = (self._began, perf_counter()), None
        is_whole = module is model.module() and len(model.paths) > 1
        rows = self._rows or (
            nests.rows_in(args) if is_whole or not model.has_recurrent_layers else 0
        )
        call = Forward(model, "direct call" if self._rows or is_whole else None, span, rows)
        self._steps.forward(call, outputs, self._has_gradients)
        if self._steps.is_between_steps:
            self._recorder.beacon.set("running the cell")

    def _gradient_ends(self, call: Proceed) -> None:
        self._peers.backward_ended()
        loss, self._unscaled_loss = self._unscaled_loss, None
        if call.func.__name__ == "backward":
            self._steps.gradient(nests.scalar(call.args[:1]) if loss is None else loss)
        elif not call.keywords.get("create_graph"):  # With a graph, backward is still to come.
            self._steps.gradient(None)

    def _step_ends(self, optimizer: Any) -> None:
        self._optimizers[optimizer] = None
        while self._called:
            self._called.pop().step_ends()
        self._steps.updated()
        self._recorder.beacon.set("running the cell")

    def _take_input_wait(self) -> float | None:
        waited_s, self._input_s = self._input_s, self._input_s and 0.0
        return waited_s

    def _series_of_step(self, models: list[TorchModel], main: TorchModel) -> Series:
        key = frozenset(x.number for x in models if x.has_recurrent_layers or x is main)
        if (group := self._groups.get(key)) is None:
            group = Group(list(dict.fromkeys([main, *models])), "eager step", self._context)
            self._groups[key] = group
            if self._snapshots:
                self._schedule.expect(sum(x.parameters for x in group.models))
                group.series.listeners.append(self._snapshots)
            group.series.listeners.append(group.op_profiler())
        if self._group and self._group is not group:
            self._group.series.pause_steps()
        self._group = group
        return group.series

    def _trained(self) -> tuple[list[Any], list[Any]]:
        """Return the live models of all steps so far, and their optimizers."""
        models = {x.number: x.module() for group in self._groups.values() for x in group.models}
        return [x for x in models.values() if x is not None], list(self._optimizers)
