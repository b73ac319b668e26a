"""Takes snapshots of Lightning's `fit` as ordinary checkpoints, and resumes by `ckpt_path`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import json
import sys
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.atomic_files import write_whole
from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.common.patching import wrapped
from rnn_profiler_magic.frameworks.torch.snapshots import lightning_loop, lightning_work, state_file
from rnn_profiler_magic.record.events import NotResumable, Resumed, SnapshotSaved
from rnn_profiler_magic.snapshots import randomness, writer
from rnn_profiler_magic.snapshots.cell_snapshots import (
    CellSnapshots,
    check_version,
    reading,
    refusal,
)

VERSION = 1
_ENTRY = "rnnprofile"


@contextlib.contextmanager
def hooked(package: str, snapshots: CellSnapshots) -> Iterator[None]:
    in_turn: Counter[str] = Counter()

    def fit(method: Any, trainer: Any, args: Any, options: Any) -> Any:
        run = None
        if snapshots.are_taken and trainer.world_size == 1 and not snapshots.is_in_a_trainer:
            with faults.expected():  # Lightning is about to report wrong arguments itself.
                call = inspect.signature(method).bind(*args, **options)
                run = _Fit(snapshots, trainer, call, in_turn)
        return method(*args, **options) if run is None else run.run(method)

    with wrapped(sys.modules[package].Trainer, "fit", fit):
        yield


class _Fit:
    def __init__(
        self,
        snapshots: CellSnapshots,
        trainer: Any,
        call: inspect.BoundArguments,
        in_turn: Counter[str],
    ) -> None:
        self._snapshots, self._writer = snapshots, snapshots.writer
        self._trainer, self._call = trainer, call
        self._work = lightning_work.of(call, in_turn)
        self._writer.schedule.expect(lightning_work.parameter_count(call))
        # It is kept until its random state has been restored.
        self._resumed: dict[str, Any] | None = None
        self._held: tuple[dict[str, Any], SnapshotSaved] | None = None
        self._step_at_epoch: int | None = None
        self._is_able = True

    def run(self, fit: Callable[..., Any]) -> Any:
        snapshots = self._snapshots
        snapshots.first_that_fits([writer.LIGHTNING_FILE], self._resume_from)
        with contextlib.ExitStack() as stack:
            with faults.contained("Lightning's fit gets no snapshots", snapshots.recorder.note):
                hooks = self._epoch_begins, self._step_ended, self._epoch_ended
                stack.enter_context(lightning_loop.followed(self._trainer, *hooks))
                snapshots.is_in_a_trainer = True
                stack.callback(setattr, snapshots, "is_in_a_trainer", False)
            try:
                result = fit(*self._call.args, **self._call.kwargs)
            except BaseException:  # Lightning turns an interrupt into SystemExit.
                self._keep_after_failure()
                raise
        if self._resumed is not None:  # No epoch was left to train.
            randomness.write_generators(self._resumed["generators"])
        elif self._trainer.interrupted:  # Before 2.4, Lightning swallows the interrupt.
            self._keep_after_failure()
        return result

    def _resume_from(self, paths: list[str]) -> None:
        path = paths[0]
        facts = _facts_in(path)
        saved = lightning_work.read(facts["work"])
        if saved.is_later_than(self._work, self._snapshots.resumed_folder is not None):
            return  # The snapshot is of a later fit, so this one runs again.
        objections = saved.objections(self._work)
        if why := next(objections, None) or self._snapshots.objection(
            path, saved.origins, self._work.origins[0]
        ):
            raise refusal(path, why)
        self._work.origins[:0] = saved.origins
        self._call.arguments["ckpt_path"], self._resumed = path, facts
        self._snapshots.resumed(Resumed(0.0, path, 0, facts["epochs"], facts["steps"], "lightning"))
        self._snapshots.carry_over(Path(path))
        self._snapshots.used.add(writer.LIGHTNING_FILE)

    def _epoch_begins(self) -> None:
        self._step_at_epoch = self._trainer.global_step
        if (facts := self._resumed) is not None:
            self._resumed, self._step_at_epoch = None, self._trainer.global_step - facts["steps"]
            with faults.contained(
                "The random state was not restored", self._snapshots.recorder.note
            ):
                if not facts["steps"]:
                    lightning_loop.go_on_as_if_unbroken(self._trainer)
                randomness.write_generators(facts["generators"])
                own = lightning_loop.loader_generators(self._trainer)
                for generator, state in zip(own, facts["loaders"], strict=False):
                    generator.set_state(
                        torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8)
                    )

    def _step_ended(self) -> None:
        if self._writer.is_due(at_epoch_end=False) and not self._trainer.is_last_batch:
            self._take(self._trainer.global_step - (self._step_at_epoch or 0), writes=True)

    def _epoch_ended(self) -> None:
        if not self._trainer.should_stop:  # A checkpoint would not record that the fit is over.
            self._writer.write_or_hold(self._writer.schedule, functools.partial(self._take, 0))

    def _take(self, steps: int, writes: bool) -> None:
        """Take a snapshot. `steps` counts the steps done in an unfinished epoch."""
        trainer, snapshots, began = self._trainer, self._snapshots, time.monotonic()
        if not self._is_able:
            return
        with snapshots.own_work():
            try:
                checkpoint = state_file.copied(lightning_loop.checkpoint_of(trainer))
            except Unsupported as error:  # plain_loops.py then saves the modules and optimizers.
                self._is_able = snapshots.is_in_a_trainer = False
                snapshots.recorder.emit(
                    NotResumable(snapshots.recorder.now(), "Lightning's fit", str(error))
                )
                return
            checkpoint[_ENTRY] = {
                "version": VERSION,
                "epochs": trainer.current_epoch,
                "steps": steps,
                "generators": randomness.read_generators(),
                "loaders": [
                    x.get_state().numpy().tobytes().hex()
                    for x in lightning_loop.loader_generators(trainer)
                ],
            }
            path = snapshots.path_of(writer.LIGHTNING_FILE)
            self._held = (
                checkpoint,
                SnapshotSaved(0.0, path, 0, trainer.current_epoch, steps, maker="lightning"),
            )
            if writes:
                self._write()
        self._writer.schedule.count(began, writes)

    def _write(self, is_after_failure: bool = False) -> None:
        assert self._held is not None
        checkpoint, saved = self._held
        facts = json.dumps(checkpoint[_ENTRY] | {"work": dataclasses.asdict(self._work)})

        def write() -> None:
            image = state_file.plain_image(checkpoint | {_ENTRY: facts})
            write_whole(saved.path, image.getbuffer())

        self._writer.write(write, dataclasses.replace(saved, is_after_failure=is_after_failure))

    def _keep_after_failure(self) -> None:
        snapshots, began_at = self._snapshots, self._step_at_epoch
        with snapshots.recorder.interrupts.firmly_held():
            if self._held is None and began_at is not None and self._trainer.global_step:
                self._take(self._trainer.global_step - began_at, writes=False)
            if self._held is not None:
                with snapshots.keeping_a_failure():
                    self._work.origins.append(lightning_work.origin_of(self._call))
                    self._write(is_after_failure=True)


def _facts_in(path: str) -> dict[str, Any]:
    with reading(path):
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise ValueError("it is damaged: its checksum does not match")
        facts: dict[str, Any] = json.loads(torch.load(path, "cpu", weights_only=True)[_ENTRY])
        check_version(facts["version"], VERSION)
    return facts
