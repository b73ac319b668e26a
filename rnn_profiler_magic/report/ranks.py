"""Compares the runs of a job's workers, to find the slowest and the one that died first."""

from __future__ import annotations

import datetime
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from rnn_profiler_magic.common.errors import BadInput
from rnn_profiler_magic.crashes import of_run
from rnn_profiler_magic.findings import rules
from rnn_profiler_magic.findings.finding import Finding
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.record.training import Training
from rnn_profiler_magic.report import ending

WAITING_SHARE = 0.15  # A wait is reported if it is at least this share of a step.
_CLOCKS_DIFFER_SECONDS = 60.0


@dataclass(frozen=True, kw_only=True)
class Worker:
    """The figures of one worker's run. Its record is not kept, since a job may have many."""

    path: str
    ranked: e.Ranked
    script: str | None
    span: tuple[float, float]  # by its machine's clock
    status: str
    is_follower: bool  # it only lost its peer, or its launcher stopped it
    how_it_ended: str
    advice: tuple[str, ...]
    findings: list[Finding]
    steps: int
    # These three are means over the steady steps.
    step_s: float | None
    input_s: float | None
    peers_s: float | None
    peak_ram_bytes: int | None

    @property
    def rank(self) -> int:
        return self.ranked.rank

    @property
    def has_failed(self) -> bool:
        return self.status != "ok" and not self.is_follower


class Straggler(NamedTuple):
    worker: Worker
    costs_s: float  # what the others wait for it, in each step
    is_measured: bool  # or else inferred from their longer steps


@dataclass(frozen=True)
class Workers:
    each: list[Worker]  # by rank

    @property
    def count(self) -> int:
        return self.each[0].ranked.ranks

    @property
    def missing(self) -> list[int]:
        return sorted(set(range(self.count)) - {worker.rank for worker in self.each})

    @property
    def first_to_die(self) -> Worker | None:
        return min((x for x in self.each if x.has_failed), key=lambda x: x.span[1], default=None)

    @property
    def straggler(self) -> Straggler | None:
        """The worker that holds the others up, if one does.

        The ranks move in step, so the slow one is the one that waits least.
        """
        timed = [x for x in self.each if x.step_s]
        if len(timed) < 2:
            return None
        is_measured = all(x.peers_s is not None for x in timed)
        waits = {x.rank: (x.peers_s if is_measured else x.step_s) or 0.0 for x in timed}
        slowest = min(timed, key=lambda x: waits[x.rank])
        others = [x for x in timed if x is not slowest]
        costs_s = statistics.median_high(waits[x.rank] for x in others) - waits[slowest.rank]
        step_s = max(statistics.median(x.step_s or 0.0 for x in others), costs_s)
        return (
            Straggler(slowest, costs_s, is_measured) if costs_s >= WAITING_SHARE * step_s else None
        )


def gathered(runs: Iterable[tuple[str, Summary]]) -> Workers:
    """Return the workers of one job. Raise BadInput for a file that does not belong with them."""
    found: dict[int, Worker] = {}
    for path, summary in runs:
        worker = _worker(path, summary)
        if first := next(iter(found.values()), None):
            _refuse_foreign(worker, first)
        if twin := found.get(worker.rank):
            raise BadInput(
                f"{twin.path} and {path} are both rank {worker.rank}. Give each rank once."
            )
        found[worker.rank] = worker
    return Workers([found[rank] for rank in sorted(found)])


def _refuse_foreign(worker: Worker, first: Worker) -> None:
    gap_s = max(worker.span[0] - first.span[1], first.span[0] - worker.span[1])
    differences = {
        f"it is one of {worker.ranked.ranks} ranks, and not of {first.ranked.ranks}": (
            worker.ranked.ranks != first.ranked.ranks
        ),
        f"it ran {worker.script}, and not {first.script}": worker.script != first.script,
        "they were launched separately": worker.ranked.job != first.ranked.job,
        "they did not run at the same time": gap_s > _CLOCKS_DIFFER_SECONDS,
    }
    if why := next((text for text, differs in differences.items() if differs), None):
        raise BadInput(f"{worker.path} is not of the same job as {first.path}: {why}.")


def _worker(path: str, summary: Summary) -> Worker:
    ranked, ended, main = summary.record.last(e.Ranked), summary.ended, summary.main
    if ranked is None or summary.started is None:
        raise BadInput(f"{path} is the run of a lone process. `rnnprofile report {path}` shows it.")
    try:
        began = datetime.datetime.fromisoformat(summary.started.started_at).timestamp()
    except ValueError:
        began = None
    if began is None or not 0 <= ranked.rank < ranked.ranks <= 2**20:
        raise BadInput(f"{path} is damaged: its rank or its start time is not valid.")
    diagnosis = of_run.of_summary(summary, ended)
    status = ended.status if ended else "unfinished"
    steps = main.steady_steps if main and main.fit.trains else 0

    def per_step(seconds: float | None) -> float | None:
        return seconds / steps if steps and seconds is not None else None

    main = main or Training(e.FitStarted(0.0, fit=0, model=""))
    return Worker(
        path=path,
        ranked=ranked,
        script=summary.environment.get("script"),
        span=(began, began + summary.total_s),
        status=status,
        is_follower=status == "interrupted" or bool(diagnosis and diagnosis.cause == "peer-lost"),
        how_it_ended=_how_it_ended(summary, diagnosis.summary if diagnosis else None),
        advice=tuple(diagnosis.next_steps) if diagnosis else (),
        findings=rules.find(summary),
        steps=sum(x.steps for x in summary.trainings if x.fit.trains),
        step_s=per_step(main.steady_s - (main.input_s or 0.0) - main.callbacks_s),
        input_s=per_step(main.input_s),
        peers_s=per_step(main.peers_s),
        peak_ram_bytes=summary.peak_ram_bytes,
    )


def _how_it_ended(summary: Summary, cause: str | None) -> str:
    ended = summary.ended
    if ended is None:
        return (
            "Its record has no ending. Its machine, or `rnnprofile` itself, may have been killed."
        )
    error = ending.exception(ended.error or "").partition("\n")[0][:300]
    parts = [
        cause or (f"It raised `{error}`." if error else f"Its status is {ended.status}."),
        f"That was {ending.place(summary, ended)}." if ended.position else None,
        ended.user_line and f"Its code was at `{ended.user_line}`.",
    ]
    return " ".join(filter(None, parts))
