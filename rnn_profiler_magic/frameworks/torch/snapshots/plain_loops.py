"""Takes snapshots of a torch loop that --resume cannot enter. The user loads them with a line.

A snapshot is taken as an epoch's first step begins, since by then every scheduler has stepped.
"""

from __future__ import annotations

import functools
import math
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any

from rnn_profiler_magic.capture.recorder import Listener, Loop
from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.atomic_files import write_whole
from rnn_profiler_magic.common.ownership import is_users_code
from rnn_profiler_magic.frameworks.torch.snapshots import epochs, state_file
from rnn_profiler_magic.record.events import SnapshotSaved
from rnn_profiler_magic.snapshots import callers, writer
from rnn_profiler_magic.snapshots.cell_snapshots import CellSnapshots


class TorchSnapshots(Listener):
    """Takes one cell's snapshots. `trained` returns the cell's trained models and optimizers."""

    def __init__(
        self, snapshots: CellSnapshots, trained: Callable[[], tuple[list[Any], list[Any]]]
    ) -> None:
        self._snapshots, self._writer, self._trained = snapshots, snapshots.writer, trained
        self._loop: Loop | None = None
        self._saved_step = self._epoch_began_at = 0
        self._variable: epochs.EpochVariable | None = None
        self._epoch: int | None = None
        # These are the random states from the start of the epoch, before its first step drew from
        # them.
        self._generators: dict[str, Any] | None = None
        self._has_turned = False
        self._steps_per_epoch = math.inf if snapshots.recorder.plan.snapshot_every_s else 0

    @property
    def _steps(self) -> int:
        return self._snapshots.recorder.steps_trained

    def after_step(self, loop: Loop, steps: int) -> None:
        if self._loop is None or (self._variable is None and self._loop is not loop):
            self._find_epochs()
        self._loop = loop
        is_last_of_epoch = self._steps - self._epoch_began_at >= self._steps_per_epoch
        self._generators, self._has_turned = None, False
        if is_last_of_epoch and self._is_needed() and self._writer.is_due(at_epoch_end=True):
            self._generators = state_file.generators()

    def loader_starts(self) -> None:
        """Save the random states before a DataLoader draws the order of a new epoch's batches."""
        if self._variable and not self._has_turned and self._is_needed():
            self._has_turned = self._variable.read() != self._epoch
            if self._has_turned and self._writer.is_due(at_epoch_end=True):
                self._generators = state_file.generators()

    def before_step(self, loop: Loop) -> None:
        step, begins_epoch = self._steps, self._is_needed() and self._variable is None
        if self._variable and self._is_needed() and (epoch := self._variable.read()) != self._epoch:
            begins_epoch, self._epoch = epoch is not None, epoch
            self._steps_per_epoch, self._epoch_began_at = step - self._epoch_began_at, step
            if epoch is None:
                self._find_epochs()
        is_wanted = step != self._saved_step and not self._snapshots.is_in_a_trainer
        if is_wanted and self._writer.is_due(begins_epoch):
            self._take(loop, callers.users(), begins_epoch)

    def cell_failed(self, error: BaseException) -> None:
        if self._loop is not None and not self._snapshots.has_kept_a_failure:
            stack = callers.users(list(traceback.walk_tb(error.__traceback__)))
            self._take(self._loop, stack, begins_epoch=False, is_after_failure=True)

    def _is_needed(self) -> bool:
        """False where the cell's own loop over the epochs already takes snapshots."""
        is_hidden = self._variable is not None and self._variable.is_in_a_function
        return is_hidden or not self._snapshots.is_in_a_loop

    def _find_epochs(self) -> None:
        self._variable = None
        with faults.contained():
            self._variable = epochs.find(callers.users())
        self._epoch = self._variable.read() if self._variable else None

    def _take(
        self,
        loop: Loop,
        stack: list[callers.Caller],
        begins_epoch: bool,
        is_after_failure: bool = False,
    ) -> None:
        step = self._saved_step = self._steps
        frame = self._variable and self._variable.frame_in(stack)
        epoch = frame.f_locals.get(self._variable.name) if frame and self._variable else None
        frame = frame or (stack[-1].frame if stack else None)
        with self._snapshots.own_work(), self._writer.schedule.timed():
            holders, named, function = _holders(*self._trained(), frame)
            generators = (begins_epoch and self._generators) or state_file.generators()
            facts = {"steps": step, "epoch": epoch if type(epoch) is int else None, **generators}
            image, path = (
                state_file.image_of(holders, facts),
                self._snapshots.path_of(writer.TORCH_FILE),
            )
            source = state_file.loading_source(path, named, generators)
            if others := holders.keys() - named:
                source += f"  # it also holds {', '.join(map(repr, sorted(others)))}"
            turn = (
                f"`{self._variable.name} = {epoch}`"
                if self._variable and type(epoch) is int
                else None
            )
            in_epoch = 0 if begins_epoch else step - self._epoch_began_at
            saved = SnapshotSaved(
                0.0,
                path,
                loop.number,
                0,
                step,
                source,
                turn=turn,
                steps_into_turn=in_epoch if turn and self._is_needed() else None,
                function=function,
                is_after_failure=is_after_failure,
            )
            write = functools.partial(write_whole, path, image.getbuffer())
            self._writer.write(write, saved)


def _holders(
    models: list[Any], optimizers: list[Any], frame: types.FrameType | None
) -> tuple[dict[str, Any], list[str], str | None]:
    """Name the objects to save.

    Return the objects by their keys, the keys that are the user's own names, and the name of the
    function in which those names are local.
    """
    notebook = dict(vars(sys.modules["__main__"]))
    local = {} if frame is None or frame.f_locals is frame.f_globals else dict(frame.f_locals)
    outside = dict(_with_attributes({k: v for k, v in notebook.items() if local.get(k, v) is v}))
    visible = outside | {k: v for k, v in _with_attributes(local) if k not in outside}
    others = [x for x in visible.values() if state_file.belongs_to_a_step(x, optimizers)]
    holders: dict[str, Any] = {}
    for each in {id(x): x for x in (*models, *optimizers, *others)}.values():
        kind = "model" if any(each is x for x in models) else "optimizer"
        spare = kind if kind not in holders and kind not in visible else f"{kind} {len(holders)}"
        holders[next((name for name, value in visible.items() if value is each), spare)] = each
    named = [name for name in holders if name in visible]
    is_local = frame is not None and any(name not in outside for name in named)
    return holders, named, frame.f_code.co_name if frame and is_local else None


def _with_attributes(variables: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the variables, and the attributes of the user's objects, such as `self.optimizer`."""
    public = {k: v for k, v in variables.items() if not k.startswith("_")}
    yield from public.items()
    for name, value in public.items():
        if is_users_code(type(value)):
            yield from ((f"{name}.{k}", v) for k, v in getattr(value, "__dict__", {}).items())
