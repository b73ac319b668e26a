"""Describes torch models for the record: each alone in inference, and together in a step."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

import torch

from rnn_profiler_magic.capture.call_watcher import new_model_number
from rnn_profiler_magic.capture.layer_costs import Owners
from rnn_profiler_magic.capture.op_profiler import OpProfiler, Target
from rnn_profiler_magic.capture.recorder import Listener, Loop, Recorder
from rnn_profiler_magic.capture.series import Series
from rnn_profiler_magic.common import expressions
from rnn_profiler_magic.frameworks.torch import modules
from rnn_profiler_magic.frameworks.torch.cudnn import sightings
from rnn_profiler_magic.frameworks.torch.cudnn.sightings import Sighting
from rnn_profiler_magic.frameworks.torch.devices import TorchDevices
from rnn_profiler_magic.frameworks.torch.op_session import TorchOpSession
from rnn_profiler_magic.record.events import FitStarted, Surveyed, Way
from rnn_profiler_magic.record.layers import Names, Survey
from rnn_profiler_magic.seam.cuda_driver import gpu_uuid
from rnn_profiler_magic.seam.gauges import Gauges


@dataclasses.dataclass
class CellContext:
    """Holds what the models of one cell share."""

    recorder: Recorder
    gauges: Gauges
    groups: list[Group] = dataclasses.field(default_factory=list)
    loader_workers: int | None = None  # This is of the DataLoader that started last.


class TorchModel:
    """Holds the model weakly, so that a loop which builds many models can free each one."""

    def __init__(self, model: Any, context: CellContext) -> None:
        self.module: Callable[[], Any] = weakref.ref(model)
        self._context = context
        self.variable = modules.name_of(model)
        self.names = Names(self.variable or expressions.leading_to(model) or Names().model)
        self.name = self.variable or type(model).__name__
        self.number = new_model_number()
        self.paths = {id(x): path for path, x in modules.walk(model, self.name)}
        # Calls with gradients and calls without them are judged apart.
        self.sightings = {x: sightings.of_model(model, self.name) for x in (True, False)}
        self.has_recurrent_layers = bool(self.sightings[True])
        self.is_replicated = False
        self.parameters = sum(_size(weight) for weight in model.parameters())
        self.gpus = TorchDevices().gpu_ordinals(model)
        self._inference: Group | None = None

    def seen(self, trains: bool) -> list[Sighting]:
        pairs = zip(
            self.sightings[trains].values(), self.sightings[not trains].values(), strict=True
        )
        return [
            own if own.is_called or trains or not other.is_called else other for own, other in pairs
        ]

    def series(self, way: Way) -> Series:
        self._inference = self._inference or Group([self], way, self._context)
        return self._inference.series


class Group(Listener):
    """Holds the models of one series, such as an encoder and its decoder. The first names it."""

    def __init__(self, models: list[TorchModel], way: Way, context: CellContext) -> None:
        self.models = models
        self.session: TorchOpSession | None = None
        self._recorder, lead = context.recorder, models[0]
        self._seen = [each for model in models for each in model.seen(way == "eager step")]
        gpus = tuple(map(gpu_uuid, sorted({gpu for model in models for gpu in model.gpus})))
        self._facts = FitStarted(
            0.0,
            fit=-self._recorder.series - 1,
            model=" and ".join(x.name for x in models if x.has_recurrent_layers) or lead.name,
            model_number=lead.number,
            way=way,
            data_kind="unknown" if context.loader_workers is None else "loader",
            prefetches=None if context.loader_workers is None else context.loader_workers > 0,
            parameters=sum(model.parameters for model in models),
            gpus=gpus,
            why_no_gpu=None if gpus else _why_no_gpu(lead),
            is_left_on_cpu=not gpus and torch.cuda.is_available(),
        )
        self._announced: Survey | None = None
        self._announce()
        self.series = Series(self._recorder, context.gauges, self._facts)
        self.series.listeners.append(self)
        context.groups.append(self)

    def op_profiler(self) -> OpProfiler:
        wanted = self._recorder.plan.op_profile_steps
        profiler = OpProfiler(wanted, self._survey(), bool(self._facts.gpus))
        profiler.target = Target(self._start_session, self._owners)
        return profiler

    def after_step(self, loop: Loop, steps: int) -> None:
        if any(each.has_news for each in self._seen):
            self._announce()

    def loop_ended(self, loop: Loop, is_finished: bool) -> None:
        self._announce()

    def _survey(self) -> Survey:
        return sightings.survey(self._seen, names=self.models[0].names)

    def _announce(self) -> None:
        facts, survey = self._facts, self._survey()
        for each in self._seen:
            each.has_news = False
        if survey != self._announced:
            self._announced, now = survey, self._recorder.now()
            self._recorder.emit(Surveyed(now, facts.fit, facts.model, survey, facts.model_number))

    def _start_session(self, every_op: bool) -> TorchOpSession:
        self.session = TorchOpSession()
        return self.session

    def _owners(self) -> Owners:
        """Map the profiler's ranges, which are named by a module's `id`, to the modules' paths."""
        paths = {
            str(key): path
            for model in self.models
            for key, path in model.paths.items()
            if path != model.name or len(model.paths) == 1
        }

        def of_scope(scope: str) -> str | None:
            return next((paths[x] for x in reversed(scope.split("/")) if x in paths), None)

        return Owners(list(dict.fromkeys(paths.values())), of_scope)


def _size(weight: Any) -> int:
    return 0 if torch.nn.parameter.is_lazy(weight) else int(weight.numel())


def _why_no_gpu(model: TorchModel) -> str:
    if torch.cuda.is_available():
        return f"`{model.name}` was never moved to it"
    return TorchDevices().why_no_gpu()
