"""Takes snapshots between the turns of a running loop, and resumes a loop at its next turn."""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import xxhash

from rnn_profiler_magic.common import digests, faults, words
from rnn_profiler_magic.common.errors import ResumeRefused, Unsupported
from rnn_profiler_magic.record.events import NotResumable, Resumed, SnapshotSaved
from rnn_profiler_magic.seam import frameworks
from rnn_profiler_magic.snapshots import randomness
from rnn_profiler_magic.snapshots.cell_snapshots import CellSnapshots, refusal
from rnn_profiler_magic.snapshots.loops import loop_file
from rnn_profiler_magic.snapshots.loops.loop_file import Snapshot
from rnn_profiler_magic.snapshots.loops.nest import Nest
from rnn_profiler_magic.snapshots.loops.rewriting import LoopSite
from rnn_profiler_magic.snapshots.schedule import Schedule

_END: Any = object()


class CellLoops:
    """The resumable loops of one cell, and their latest snapshots."""

    def __init__(
        self, sites: list[LoopSite], snapshots: CellSnapshots, namespace: dict[str, Any]
    ) -> None:
        self.sites, self.snapshots, self.namespace = sites, snapshots, namespace
        self.nests: list[Nest] = []  # the nests that have a snapshot
        self._last_error: BaseException | None = None
        self.under_way: list[RunningLoop] = []
        # Inner loops use the writer's schedule instead.
        self.schedule = Schedule(snapshots.recorder.plan.snapshot_every_s)

    def begin(self, position: int) -> RunningLoop:
        return RunningLoop(self, self.sites[position])

    def keep_after(self, error: BaseException | None) -> None:
        """Write the latest snapshots again, with a note of the state that the error has left."""
        if error in (None, self._last_error) or isinstance(error, SystemExit | ResumeRefused):
            return
        self._last_error = error
        for nest in self.nests:
            with (
                self.snapshots.recorder.interrupts.firmly_held(),
                self.snapshots.keeping_a_failure(),
            ):
                with contextlib.suppress(Unsupported):
                    nest.note_failure()
                for name, saved in nest.latest.items():
                    self.write(name, saved, is_after_failure=True)

    def hold(self, nest: Nest, name: str, saved: Snapshot) -> None:
        nest.latest.pop(name, None)  # This keeps the newest one last.
        nest.latest[name] = saved
        if nest not in self.nests:
            self.nests.append(nest)

    def write(self, name: str, saved: Snapshot, is_after_failure: bool = False) -> None:
        path = self.snapshots.path_of(name)
        event = SnapshotSaved(
            0.0,
            path,
            0,
            saved.turns,
            0,
            maker="loop",
            turn=saved.turn,
            is_after_failure=is_after_failure,
        )
        self.snapshots.writer.write(functools.partial(loop_file.write, saved, path), event)


class RunningLoop(contextlib.AbstractContextManager[None]):
    def __init__(self, loops: CellLoops, site: LoopSite) -> None:
        self._loops, self._site, self._snapshots = loops, site, loops.snapshots
        self._recorder, self._around = loops.snapshots.recorder, list(loops.under_way)
        self._nest: Nest | None = self._around[0]._nest if self._around else None
        self._why_not: str | None = None  # why this loop cannot be resumed
        self._turns, self._items, self._is_exhausted = 0, xxhash.xxh3_64(), False
        self._steps_at_turn = self._steps_at_snapshot = self._recorder.steps_trained
        self._steps_before = self._recorder.steps_trained

    def __enter__(self) -> None:
        if not self._around and frameworks.loaded():
            with self._trying():
                self._nest = Nest(self._site, self._snapshots, self._loops.namespace)
                self._loops.schedule.expect(self._nest.start.parameter_count())
            self._find_snapshots()
            self._snapshots.is_in_a_loop = self._nest is not None
        self._loops.under_way.append(self)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._loops.under_way.remove(self)
        if self._around:
            return
        self._snapshots.is_in_a_loop = False
        has_trained = self._recorder.steps_trained > self._steps_before
        if self._why_not and has_trained:
            self._say_why_not()
        if error is not None:
            self._loops.keep_after(error)
        elif self._nest and has_trained and self._is_worth_keeping_at_the_end():
            self._take(_END, writes=True)

    def turns(self, iterable: Iterable[Any]) -> Iterator[Any]:
        items = iter(iterable)
        if self._nest and (found := self._nest.saved.get(self._site.file_name)):
            path, saved = found
            if saved.within == self._within():
                del self._nest.saved[self._site.file_name]
                items = self._entered(self._nest, items, path, saved)
        for item in items:
            if self._nest is not None and self._turns:
                self._between_turns(item)
            self._count(item)
            yield item
        self._is_exhausted = True

    def _count(self, item: Any) -> None:
        self._turns += 1
        self._items.update(digests.of_item(item).encode(errors="replace"))

    def _within(self) -> list[int]:
        return [loop._turns for loop in self._around]

    @contextlib.contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._why_not = faults.handle(error)

    def _say_why_not(self) -> None:
        line = self._site.node.lineno
        self._recorder.emit(
            NotResumable(self._recorder.now(), f"the loop in line {line}", str(self._why_not))
        )
        self._why_not = None

    def _between_turns(self, item: Any) -> None:
        steps, writer = self._recorder.steps_trained, self._snapshots.writer
        in_last_turn, self._steps_at_turn = steps - self._steps_at_turn, steps
        if steps == self._steps_at_snapshot:
            return
        if self._around:
            if writer.is_due(at_epoch_end=in_last_turn > 1):
                self._take(item, writes=True)
            return
        writer.write_or_hold(self._loops.schedule, functools.partial(self._take, item))
        if self._why_not:
            self._say_why_not()
        if self._snapshots.is_in_a_loop:  # Inner loops need snapshots only during a long turn.
            writer.schedule.postpone()

    def _is_worth_keeping_at_the_end(self) -> bool:
        """True if code follows the loop and may still crash, and a snapshot is cheap enough.

        A loop with an `else` gets no snapshot at its end, because the `else` would run again.
        """
        is_followed = not self._site.is_last and not self._site.node.orelse
        return is_followed and self._loops.schedule.can_afford_one()

    def _take(self, item: Any, writes: bool) -> None:
        assert self._nest is not None
        schedule = self._snapshots.writer.schedule if self._around else self._loops.schedule
        has_ended = item is _END
        self._steps_at_snapshot = self._recorder.steps_trained
        with schedule.timed(writes), self._snapshots.own_work(), self._trying():
            try:
                saved = self._nest.capture(
                    self._site,
                    has_ended,
                    turns=self._turns,
                    turn="" if has_ended else self._in_words(item),
                    items=self._items.hexdigest(),
                    next_item=None if has_ended else _arrays_in(item),
                    has_broken=has_ended and not self._is_exhausted,
                    within=self._within(),
                )
                self._loops.hold(self._nest, self._site.file_name, saved)
                if writes:
                    self._loops.write(self._site.file_name, saved)
            except Unsupported:
                if not (has_ended or self._around):  # Those can fall back on an earlier snapshot.
                    self._snapshots.is_in_a_loop = False
                    raise

    def _in_words(self, item: Any) -> str:
        target = ast.unparse(self._site.node.target)
        is_plain = isinstance(item, int | float | str)
        own = f"`{target} = {item!r:.40}`" if is_plain else f"turn {self._turns + 1} of `{target}`"
        outer = [ast.unparse(x._site.node.target) for x in self._around[-1:]]
        return own + "".join(f", in turn {self._around[-1]._turns} of `{each}`" for each in outer)

    def _find_snapshots(self) -> None:
        names = [x.file_name for x in self._loops.sites if self._site in (x, x.outermost)]

        def adopt(paths: list[str]) -> None:
            if self._nest is None:
                raise refusal(
                    paths[0], f"is from a loop that cannot be resumed now: {self._why_not}"
                )
            self._nest.adopt(paths)

        self._snapshots.first_that_fits(names, adopt)
        if self._nest and self._site.file_name in self._nest.saved:
            # The loop's items may be drawn at random, and must be those of the first run.
            randomness.write_generators(self._nest.start_generators)

    def _entered(
        self, nest: Nest, items: Iterator[Any], path: str, saved: Snapshot
    ) -> Iterator[Any]:
        """Restore the snapshot and return the remaining items, or all items if it is ignored."""
        may_pass_over = self._snapshots.may_start_over or bool(self._around)
        fetched, counted = [], xxhash.xxh3_64()
        for item in itertools.islice(items, saved.turns):
            counted.update(digests.of_item(item).encode(errors="replace"))
            fetched.append(item if may_pass_over else None)
        upcoming = [] if saved.has_broken else list(itertools.islice(items, 1))
        try:
            if len(fetched) < saved.turns or (saved.next_item is not None and not upcoming):
                raise Unsupported(
                    f"it was taken after {words.count(saved.turns, 'iteration')}, and the loop "
                    "now has no more"
                )
            is_same = saved.next_item in (None, *map(_arrays_in, upcoming))
            if counted.hexdigest() != saved.items or not is_same:
                raise Unsupported("the loop went through different values")
            nest.restore(self._site, saved)
        except Unsupported as error:
            refused = refusal(path, f"does not fit this loop: {error}")
            if not may_pass_over:
                raise refused from None
            self._snapshots.pass_over(refused)
            return itertools.chain(fetched, upcoming, items)
        self._turns, self._items = saved.turns, counted
        self._loops.hold(nest, self._site.file_name, saved)
        self._snapshots.resumed(Resumed(0.0, path, 0, saved.turns, 0, "loop", saved.turn))
        for each in [Path(path), *(Path(x) for x, _ in nest.saved.values())]:
            self._snapshots.carry_over(each)
        return iter(()) if saved.has_broken else itertools.chain(upcoming, items)


def _arrays_in(item: Any) -> str:
    """Return the digests of the arrays in an item, which must be the same on a resume.

    The user may change the numbers that are still to come, but not the split of the data.
    """
    return " ".join(re.findall(r"array \d+", digests.of_item(item, with_arrays=True)))


# A rewritten loop imports this module to call `running` and `turns`, so that the notebook gets
# no variable of ours.
_active: list[CellLoops] = []


@contextlib.contextmanager
def connected(loops: CellLoops) -> Iterator[None]:
    _active.append(loops)
    try:
        yield
    finally:
        _active.remove(loops)


def running(position: int) -> contextlib.AbstractContextManager[None]:
    return _active[-1].begin(position)


def turns(iterable: Iterable[Any]) -> Iterable[Any]:
    return _active[-1].under_way[-1].turns(iterable)
