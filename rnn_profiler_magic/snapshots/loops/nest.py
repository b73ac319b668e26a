"""Captures and restores the state of an outermost loop and the loops inside it."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.crossing import reach
from rnn_profiler_magic.snapshots import origin, randomness
from rnn_profiler_magic.snapshots.cell_snapshots import CellSnapshots, refusal
from rnn_profiler_magic.snapshots.loops import log_files, loop_file, objections, restoring
from rnn_profiler_magic.snapshots.loops.loop_file import Snapshot
from rnn_profiler_magic.snapshots.loops.pairing import pair_up
from rnn_profiler_magic.snapshots.loops.rewriting import LoopSite
from rnn_profiler_magic.snapshots.loops.state import ROOT, State, StateTable, all_of


class Nest:
    """An outermost loop and its inner loops, which share one start state and one run to resume."""

    def __init__(self, site: LoopSite, snapshots: CellSnapshots, namespace: dict[str, Any]) -> None:
        """Read the start state. Raise Unsupported if the loop uses what no snapshot can hold."""
        self._snapshots, self._namespace = snapshots, namespace
        self._code, stages = reach.of_loop(site.node)
        if self._code.everything:
            raise Unsupported("it looks up variables with `globals`, `eval` or `exec`")
        self._reading = stages[:-1]
        self.start = State(namespace, self._reading).read()
        # A variable that the loop only assigns is not read, but its old value must be recognized.
        only_bound = (self._code.binds - self.start.names) & namespace.keys()
        self._leftovers = {name: _held(namespace[name]) for name in only_bound}
        self.start_generators = randomness.read_generators()
        self._origins = [self._origin_of(self.start)]
        self._touched: dict[int, set[str]] = {}
        self._reordered: StateTable = {}
        self.latest: dict[str, Snapshot] = {}  # by file name; some may not be written yet
        self.saved: dict[str, tuple[str, Snapshot]] = {}  # the snapshots to resume, by file name

    def adopt(self, paths: list[str]) -> None:
        """Choose these snapshots of one run to resume. Raise ResumeRefused if they do not fit."""
        found = {Path(path).name: (path, loop_file.read(path)) for path in paths}
        first_path, first = found[Path(paths[0]).name]
        objects: dict[int, Any] = {}
        pair_up(first.start, self._namespace, self.start.kinds, objects, is_start=True)
        stages = [
            *self._reading,
            reach.Stage(frozenset(first.start[ROOT].parts_by_name()), self._reading[-1].bound),
        ]
        now = State(self._namespace, stages).numbered_as(first.start, objects).read()
        now.take_as_shuffled(first.reordered, first.start)
        origins = [*dict.fromkeys(x for _, saved in found.values() for x in saved.origins)]
        for path, saved in found.values():
            if why := next(objections.objections(saved, now.table), None):
                raise refusal(path, why)
        if why := self._snapshots.objection(first_path, origins, self._origins[0]):
            raise refusal(first_path, why)
        for path, saved in found.values():
            if why := next(objections.lost_edits(saved, now.table), None):
                raise refusal(path, why)
        if edited := objections.edits(first, now.table):
            shown = ", ".join(f"`{name}`" for name in edited[:5])
            self._snapshots.recorder.note(f"Training goes on with your new value of {shown}.")
        self._current_start = dict(now.table)
        variables = now.table[ROOT].parts_by_name() | first.start[ROOT].parts_by_name()
        # New snapshots are compared with the first run's start, as the resumed ones were.
        now.forget_all_but(
            objects.keys(), variables.keys() - first.start[ROOT].parts_by_name().keys()
        )
        now.table |= first.start
        now.table[ROOT] = dataclasses.replace(
            now.table[ROOT], parts=[*map(list, variables.items())]
        )
        self.start, self.saved, self._origins = now, found, [*origins, *self._origins]
        self.start_generators, self._reordered = first.start_generators, first.reordered
        for _, saved in found.values():
            self._touch(saved.touched)

    def capture(self, site: LoopSite, has_ended: bool, **position: Any) -> Snapshot:
        """Return a snapshot of the present state. Raise Unsupported if it cannot be saved."""
        stages = reach.of_loop(site.node)[1]
        if has_ended:  # No further turn will assign the variables, so all of them are saved.
            stages = all_of(name for each in stages for name in each.names)
        state = self._state_now(stages)
        state.copy_contents()
        if site.outermost is None:
            if why := restoring.why_not_restorable(state.table, self.start.table):
                raise Unsupported(why)
        elif state.is_under_way():
            raise Unsupported("a backward pass is still pending")
        return Snapshot(
            names=sorted(state.names),
            start=self.start.table,
            table=state.table,
            reordered=self._reordered,
            touched=dict(self._touched),
            origins=list(self._origins),
            start_generators=self.start_generators,
            generators=randomness.read_generators(),
            logs=log_files.read(self._namespace),
            **position,
        )

    def restore(self, site: LoopSite, saved: Snapshot) -> None:
        """Restore the saved state, or else raise Unsupported and change nothing."""
        touched = self._touched
        if site.outermost is not None:  # The outer loop has changed things since the start.
            since = restoring.changed_slots(
                self._current_start, self._state_now(all_of(saved.names)).table
            )
            touched = {n: touched.get(n, set()) | since.get(n, set()) for n in (*touched, *since)}
        saved = dataclasses.replace(saved, touched=touched)
        for write in restoring.Restorer(saved, self.start, self._namespace).plan():
            write()
        log_files.complete(saved.logs, self._namespace)
        randomness.write_generators(saved.generators)

    def note_failure(self) -> None:
        """Note what has changed since the snapshots, since the notebook keeps it after a failure.

        Resuming must undo those changes.
        """
        state = self._state_now([*self._reading, *all_of(self._code.binds)])
        self._touch(restoring.changed_slots(self.start.table, state.table))
        self._reordered = state.reordered()
        self._origins.append(self._origin_of(State(self._namespace, self._reading).read()))
        known: dict[str, Any] = {
            "touched": self._touched,
            "origins": self._origins,
            "reordered": self._reordered,
        }
        self.latest = {name: dataclasses.replace(x, **known) for name, x in self.latest.items()}

    def _state_now(self, stages: list[reach.Stage]) -> State:
        untouched = {x for x, held in self._leftovers.items() if held() is self._namespace.get(x)}
        stages = [each._replace(names=each.names - untouched) for each in stages]
        return State(self._namespace, stages, self.start).read()

    def _touch(self, changed: dict[int, set[str]]) -> None:
        for number, slots in changed.items():
            self._touched[number] = self._touched.get(number, set()) | slots

    @staticmethod
    def _origin_of(state: State) -> origin.Origin:
        return origin.now(state.weights_digest(), state.steps())


def _held(value: Any) -> Callable[[], Any]:
    """Refer to the value weakly if possible, so that overwriting a tensor frees its memory."""
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value
