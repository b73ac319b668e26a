"""Takes snapshots of a cell's fits, by listening to their training loops."""

from __future__ import annotations

import functools
import weakref
from typing import Any

from rnn_profiler_magic.capture.recorder import Listener, Loop
from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.users_code import variables_holding
from rnn_profiler_magic.frameworks.keras import model_tree
from rnn_profiler_magic.frameworks.keras.snapshots import optimizers, weights_file, work
from rnn_profiler_magic.frameworks.keras.snapshots.fit_state import FitState, History
from rnn_profiler_magic.frameworks.keras.snapshots.weights_file import Description
from rnn_profiler_magic.record.events import SnapshotSaved
from rnn_profiler_magic.snapshots import randomness, writer
from rnn_profiler_magic.snapshots.cell_snapshots import CellSnapshots
from rnn_profiler_magic.snapshots.origin import Origin

_FITS_WITH_GENERATORS = 50  # Each one adds 15 kB to every snapshot.


class Checkpointer:
    """Saves all the fits of one cell, which share one file and one schedule."""

    def __init__(self, snapshots: CellSnapshots) -> None:
        self._path = snapshots.path_of(writer.KERAS_FILE) if snapshots.are_taken else None
        self.writer = snapshots.writer
        self._origins: weakref.WeakKeyDictionary[Any, list[Origin]] = weakref.WeakKeyDictionary()
        self._were_unbuilt: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._histories: weakref.WeakKeyDictionary[Any, dict[str, History]]
        self._histories = weakref.WeakKeyDictionary()
        self._fits: dict[str, work.Work] = {}

    def listener_for(self, fit: FitState) -> Listener:
        self._histories.setdefault(fit.model, {})[str(fit.number)] = fit.history
        if fit.work is not None:
            self._fits[str(fit.number)] = fit.work
            began = self._origins.setdefault(fit.model, [*filter(None, [fit.work.origin])])
            fit.origins = began
        self._were_unbuilt.setdefault(fit.model, not fit.model.built)
        with faults.expected():  # If the model is not built yet, the first snapshot shows the cost.
            self.writer.schedule.expect(model_tree.parameter_count(fit.model))
        return _FitSnapshots(self, fit) if self._path else Listener()

    def save(self, fit: FitState, epochs_done: int, step: int, is_finished: bool) -> None:
        path = self._path
        assert path is not None
        with self.writer.schedule.timed():
            fit.flavour.sync_weights(fit.model)
            saved = Description(
                model=[*work.signature(fit.model), f"optimizer {optimizers.name(fit.model)}"],
                fit=fit.number,
                epochs_done=epochs_done,
                step=step,
                is_finished=is_finished,
                is_stopped=bool(fit.model.stop_training),
                histories=self._histories[fit.model],
                callbacks=fit.callback_counts(),
                fits=self._fits,
                names=variables_holding(fit.model),
                steps_taken=optimizers.steps_taken(fit.model),
                rate=optimizers.rate(fit.model),
                last_weight=fit.last_weight(),
                optimizers=optimizers.built(fit.model),
                generators=randomness.read_generators(),
                origins=fit.origins,
            )
            image = weights_file.image_of(fit.flavour, fit.model, path, saved, fit.best_weights())
            event = SnapshotSaved(
                0.0,
                path,
                fit.number,
                epochs_done,
                step,
                preparing=self._preparing(fit.model, saved),
            )
            self.writer.write(functools.partial(weights_file.write, image, path), event)

    def _preparing(self, model: Any, saved: Description) -> tuple[str, ...]:
        """Return the lines that the user must run before `load_weights`, with `{}` for the model.

        Keras loads nothing into a model or an optimizer that has not made its variables.
        """
        lines = []
        if self._were_unbuilt[model] and (config := model.get_build_config()):
            lines.append(f"{{}}.built or {{}}.build_from_config({config!r})")
        # Keras 2 lists a vocabulary among the weights, and that has no such attribute.
        trainable = [n for n, x in enumerate(model.weights) if getattr(x, "trainable", False)]
        for name, positions in (saved.optimizers or {}).items():
            weights = f"[{{}}.weights[n] for n in {positions}]"
            weights = "{}.trainable_variables" if positions == trainable else weights
            own = f"{{}}.{name}"
            if hasattr(optimizer := getattr(model, name), "built"):
                lines.append(f"{own}.built or {own}.build({weights})")
            elif hasattr(optimizer, "build"):  # Keras 2's `build` does nothing the second time.
                lines.append(f"{own}.build({weights})")
        return tuple(lines)


class _FitSnapshots(Listener):
    def __init__(self, checkpointer: Checkpointer, fit: FitState) -> None:
        self._checkpointer, self._fit = checkpointer, fit

    def after_step(self, loop: Loop, steps: int) -> None:
        if (own := self._fit.work) is not None and not own.model:  # By now the model has weights.
            with loop.own_work("A snapshot may not match its fit"):
                own.model = work.model_digest(work.signature(self._fit.model))
        if self._checkpointer.writer.is_due(at_epoch_end=False):
            self._take(loop)

    def epoch_ended(self, loop: Loop, epoch: int, metrics: dict[str, float]) -> None:
        self._fit.add_epoch(epoch, metrics)
        if self._checkpointer.writer.is_due(at_epoch_end=True):
            self._take(loop)

    def loop_ended(self, loop: Loop, is_finished: bool) -> None:
        """Take a last snapshot, since the cell may still crash, or a stopped fit be resumed."""
        if is_finished and self._fit.work is not None and loop.number <= _FITS_WITH_GENERATORS:
            with loop.own_work("A snapshot lacks the random state between its fits"):
                self._fit.work.generators = randomness.read_generators()
        if loop.has_trained and (
            not is_finished or self._checkpointer.writer.schedule.can_afford_one()
        ):
            self._take(loop, is_finished)

    def _take(self, loop: Loop, is_finished: bool = False) -> None:
        epochs_done, step = loop.timer.epoch - 1, loop.timer.step
        loop.report_steps()
        loop.mark("writing a snapshot", epochs_done + bool(step), step)
        with loop.own_work("A snapshot could not be saved"):
            self._checkpointer.save(self._fit, epochs_done, step, is_finished)
        loop.mark("training", epochs_done + bool(step), step)
