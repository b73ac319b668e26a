"""Makes one report from the runs of all the workers of a distributed job."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rnn_profiler_magic.common import document as d
from rnn_profiler_magic.common import words
from rnn_profiler_magic.findings.finding import Finding
from rnn_profiler_magic.report.ranks import Worker, Workers

_MAX_ROWS, _MAX_NAMED = 16, 8


def blocks(workers: Workers) -> list[d.Block]:
    found = list(_verdict(workers))
    if missing := workers.missing:
        text = f"There is no file of {_named(missing)}, so this report is incomplete."
        found.append(
            d.Paragraph(f"{text} A killed worker's run folder still has its `record.jsonl`.")
        )
    return [*found, *_table(workers), *_findings(workers)]


def _verdict(workers: Workers) -> Iterator[d.Block]:
    followers = [x.rank for x in workers.each if x.is_follower]
    of_all = f"of {workers.count}"
    if first := workers.first_to_die:
        yield d.Headline(f"Rank {first.rank} {of_all} died first.", "bad")
        yield d.Paragraph(first.how_it_ended)
        if later := [x.rank for x in workers.each if x.has_failed and x is not first]:
            yield d.Paragraph(
                f"By the machines' clocks, {_named(later)} failed later, not from losing a peer."
            )
        if followers:
            yield d.Paragraph(f"{_named(followers).capitalize()} only lost a peer, or got stopped.")
        if first.advice:
            yield d.Items(first.advice, is_numbered=True)
    elif followers:
        text = f"No rank here failed by itself: {_named(followers)} lost a peer, or got stopped."
        if workers.missing:
            text += f" The suspect is {_named(workers.missing)}, with no file."
        elif done := [x.rank for x in workers.each if x.status == "ok"]:
            text += f" The suspect is {_named(done)}, which finished, perhaps too early."
        yield d.Headline(text, "bad")
    elif slow := workers.straggler:
        worker, waited = slow.worker, words.seconds(slow.costs_s)
        yield d.Headline(
            f"The others wait for rank {worker.rank} {of_all}, {waited} a step.", "warning"
        )
        basis = (
            "That is how much longer they spend exchanging gradients, and in collective calls."
            if slow.is_measured
            else "That is inferred: the others' steps include the wait, and are that much longer."
        )
        if (worker.input_s or 0.0) >= slow.costs_s / 2:
            basis += f" It waits {words.seconds(worker.input_s)} a step for its input."
        yield d.Paragraph(basis)
    else:
        yield from _no_straggler(workers)


def _no_straggler(workers: Workers) -> Iterator[d.Block]:
    timed = [x for x in workers.each if x.step_s]
    if len(timed) < workers.count:
        text = f"Only {len(timed)} of {workers.count} ranks have timed steps here"
        yield d.Headline(f"{text}, so the slowest cannot be named.", "warning")
    elif all(x.peers_s is not None for x in timed):
        yield d.Headline(f"None of the {workers.count} ranks holds the others up.", "good")
    else:
        yield d.Headline(f"None of the {workers.count} ranks is late for its steps.", "plain")
        yield d.Paragraph(
            "The wait within a step was not measured, so a slower device would not show."
        )


def _table(workers: Workers) -> Iterator[d.Block]:
    slow = workers.straggler
    notable = (workers.first_to_die, slow and slow.worker)
    ranked = sorted(
        workers.each, key=lambda x: (not any(x is each for each in notable), not x.has_failed)
    )
    rows = [_row(worker) for worker in ranked[:_MAX_ROWS]]
    columns = [name for name in rows[0] if any(row[name] != words.MISSING for row in rows)]
    yield d.Table(columns, [[row[name] for name in columns] for row in rows])
    if rest := len(ranked) - len(rows):
        yield d.Paragraph(f"… and {words.count(rest, 'more rank')}.", is_faint=True)


def _row(worker: Worker) -> dict[str, str]:
    is_lost = worker.is_follower and worker.status != "interrupted"
    return {
        "Rank": str(worker.rank),
        "Status": "lost a peer" if is_lost else worker.status,
        "Steps": f"{worker.steps:,}",
        "Mean step": words.seconds(worker.step_s),
        "Wait for input": words.seconds(worker.input_s),
        "Wait for others": words.seconds(worker.peers_s),
        "Peak RAM": words.size(worker.peak_ram_bytes),
    }


def _findings(workers: Workers) -> Iterator[d.Block]:
    alike: dict[str, tuple[Finding, list[int]]] = {}
    for worker in workers.each:
        for finding in worker.findings:
            alike.setdefault(finding.id, (finding, []))[1].append(worker.rank)
    for finding, ranks in alike.values():
        where = "every rank" if len(ranks) == workers.count else _named(ranks)
        text = f"On rank {ranks[0]}: {finding.evidence[:1500]}\nEdit: {finding.edit[-1500:]}"
        yield d.Advice(f"{finding.title} ({where})", text, finding.id)


def _named(ranks: Sequence[int]) -> str:
    """Return words such as "rank 3" or "ranks 0, 1"."""
    noun = "ranks" if len(ranks) > 1 else "rank"
    more = f" and {len(ranks) - _MAX_NAMED} more" if len(ranks) > _MAX_NAMED else ""
    return f"{noun} {', '.join(map(str, ranks[:_MAX_NAMED]))}{more}"
