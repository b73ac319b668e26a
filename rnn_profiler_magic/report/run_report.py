"""Puts together the report of one run."""

from __future__ import annotations

from collections.abc import Iterator

from rnn_profiler_magic.common import document as d
from rnn_profiler_magic.common import words
from rnn_profiler_magic.comparing import variant_table
from rnn_profiler_magic.crashes import of_run
from rnn_profiler_magic.cudnn import verdicts
from rnn_profiler_magic.findings import rules, wording
from rnn_profiler_magic.findings.finding import Finding
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.record.training import Training
from rnn_profiler_magic.report import ending, glance, layer_tables, postmortem, snapshot_offers
from rnn_profiler_magic.report.chart_builder import chart_of

_MAX_MODELS, _MAX_NOTES = 4, 20
_MAX_TEXT, _MAX_ADVICE = 600, 1500
_HOW_RUN = {"fit": "", "eager step": ", in training", "direct call": ", when called directly"}


def headline(summary: Summary) -> d.Headline:
    found = rules.find(summary)
    status = summary.ended.status if summary.ended else "crashed"
    tone: d.Tone = "warning" if status in ("interrupted", "timeout") else "bad"
    if status == "ok":
        tone = "warning" if any(finding.severity == "warning" for finding in found) else "plain"
        tone = "good" if not found and ending.is_mostly_model(summary) else tone
    ranked = summary.record.last(e.Ranked)
    whose = f"Rank {ranked.rank} of {ranked.ranks}: " if ranked else ""
    return d.Headline(whose + ending.headline(summary, found), tone)


def blocks(summary: Summary) -> list[d.Block]:
    ended = summary.ended
    if ended and not ended.work_kept and ended.position is None:  # nothing ran
        return [headline(summary), *notes(summary.notes)]
    is_ok = ended is not None and ended.status == "ok"
    return [
        headline(summary),
        *(glance.of_run(summary) if is_ok else ()),
        *_ending(summary),
        *(() if is_ok else glance.of_run(summary)),
        *_findings(summary, rules.find(summary)),
        *notes(summary.notes),
        *variant_table.blocks(summary),
        *_beyond_fit(summary),
        *_layers(summary),
        *_time(summary),
        *_missing_readings(summary),
        *_where(summary),
        *([chart] if (chart := chart_of(summary)).plots else []),
        *_details(summary),
    ]


def above_a_traceback(summary: Summary) -> list[d.Block]:
    """Return a short report, which leaves an ordinary exception's message in sight."""
    found = [each for each in rules.find(summary) if each.severity == "warning"]
    hint = d.Paragraph("`last_run()` shows the layers and the plots.", is_faint=True)
    return [
        headline(summary),
        *_ending(summary),
        *_findings(summary, found),
        *notes(summary.notes),
        *([hint] if summary.main else []),
    ]


def of_a_lost_kernel(summary: Summary) -> list[d.Block]:
    """Return the report about a cell that was running when the notebook's last kernel ended."""
    return [
        d.Paragraph(f"The last kernel ended while it ran a profiled cell: {subject(summary)}"),
        headline(summary),
        *_ending(summary),
        d.Paragraph(
            "Before you run that cell again, run the cells above it. `last_run()` shows its layers "
            "and plots.",
            is_faint=True,
        ),
    ]


def subject(summary: Summary) -> str:
    """Return a saved page's title, which names the notebook, the cell and the time."""
    if (started := summary.started) is None:
        return "rnnprofile report"
    where = started.notebook or summary.environment.get("script")
    cell = f"cell [{started.cell}]" if started.cell else None
    when = started.started_at[:16].replace("T", " ")
    return " · ".join(filter(None, (where, cell, started.first_line, when)))


def notes(texts: list[str]) -> Iterator[d.Block]:
    if texts:
        more = [f"… and {len(texts) - _MAX_NOTES} more."] if len(texts) > _MAX_NOTES else []
        yield d.Heading("Notes")
        yield d.Items(
            [" ".join(text[:_MAX_TEXT].split("\n")) for text in texts[:_MAX_NOTES]] + more
        )


def gpu_line(found: e.GpusFound) -> str:
    if not found.gpus:
        return f"No GPU readings: {found.problem}. CPU and RAM are measured."
    alike: dict[str, list[str]] = {}
    for gpu in found.gpus:
        kind = f"{gpu.name} ({words.size(gpu.memory_total_bytes)})"
        alike.setdefault(kind, []).append(str(gpu.index))
    return " ".join(f"GPU {', '.join(numbers)}: {kind}." for kind, numbers in alike.items())


def shows_slow_lines(summary: Summary) -> bool:
    """Return True if so much time went outside the model that the report lists the lines."""
    is_much = summary.seconds["rest of the cell"] >= max(0.5, summary.own_s / 5)
    return is_much and bool(summary.lines)


def _ending(summary: Summary) -> Iterator[d.Block]:
    if (retried := summary.record.last(e.Retried)) and (
        first := of_run.of_summary(summary, retried.crash)
    ):
        yield d.Paragraph(
            f"The first attempt crashed {ending.place(summary, retried.crash)}, and the "
            f"{summary.terms.job} was retried once on generic kernels. "
            "The table of layers shows the kernels that they get without the retry."
        )
        yield d.Folded(
            "Why the first attempt crashed", list(postmortem.blocks(summary, retried.crash, first))
        )
    if resumed := summary.record.last(e.Resumed):
        yield d.Paragraph(snapshot_offers.of_resuming(resumed))
    error = ""
    if summary.ended and summary.ended.status == "error" and summary.ended.error:
        yield d.Verbatim(error := ending.exception(summary.ended.error)[:_MAX_TEXT])
    if summary.ended and (diagnosis := of_run.of_summary(summary, summary.ended)):
        yield from postmortem.blocks(summary, summary.ended, diagnosis, error)
    else:
        yield from map(d.Paragraph, snapshot_offers.of_run(summary))
    if stalled := summary.record.last(e.Stalled):
        title = (
            f"No progress for {words.seconds(stalled.for_s)}, "
            f"{words.seconds(stalled.time_s)} into the run"
        )
        yield d.Folded(title, [d.Verbatim(stalled.stack[:4000])])


def _findings(summary: Summary, found: list[Finding]) -> Iterator[d.Block]:
    in_headline = ending.leading_finding(summary, found)
    for finding in found:
        maths = "This changes the maths." if finding.changes_maths else "The maths stays the same."
        title = f"Hint: {finding.title}" if finding.severity == "hint" else finding.title
        edit = finding.edit[-_MAX_ADVICE:]
        if not edit.endswith("`"):  # A full stop after code might be pasted with it.
            edit += "."
        text = f"{finding.evidence[:_MAX_ADVICE]}\n{maths} Edit: {edit}"
        yield d.Advice(None if finding is in_headline else title, text, finding.id)


def _beyond_fit(summary: Summary) -> Iterator[d.Block]:
    if inference := _shown([x for x in summary.trainings if not x.fit.trains and x.steps]):
        columns = ["Model", "Run by", "Calls", "Latency", "Samples/s"]
        rows = [
            [
                x.fit.model[:80],
                x.fit.function or x.fit.way,
                f"{x.calls:,}",
                words.seconds(x.latency_s),
                words.number(x.samples_per_s),
            ]
            for x in inference
        ]
        yield from (d.Heading("Inference"), d.Table(columns, rows))
    loops = (x for x in summary.trainings if x.fit.trains and x.fit.way != "fit")
    for text in filter(None, dict.fromkeys(wording.of(x.survey).loop_limits for x in loops)):
        yield d.Paragraph(text, is_faint=True)
    if shows_slow_lines(summary):
        yield d.Heading("Time outside the model")
        rows = [[words.seconds(seconds), f"`{line}`"] for line, seconds in summary.lines]
        yield d.Table(["Sampled", "Where"], rows)


def _shown(trainings: list[Training]) -> list[Training]:
    """Return the few trainings that took the most time, in their original order."""
    slowest = sorted(trainings, key=lambda x: -x.spent_s)[:_MAX_MODELS]
    return [x for x in trainings if any(x is each for each in slowest)]


def _layers(summary: Summary) -> Iterator[d.Block]:
    """Make a table of layers for each model. Models or calls with like verdicts share one."""
    groups: dict[str, list[Training]] = {}
    for training in summary.models:
        if training.survey is not None:
            kernels = [
                (x.kernel, [r.id for r in x.reasons]) for x in verdicts.of_training(training)
            ]
            groups.setdefault(repr((training.likeness, kernels)), []).append(training)
    ranked = sorted(groups.values(), key=lambda group: -sum(x.spent_s for x in group))
    for group in (each for each in groups.values() if any(each is x for x in ranked[:_MAX_MODELS])):
        training = next((each for each in group if each.op_profile), group[0])
        others = len({(x.fit.model, x.fit.model_number) for x in group}) - 1
        title = f"Recurrent layers of {training.fit.model[:80]}"
        if others:
            title += f" and {words.count(others, 'like model')}"
        yield d.Heading(title + _HOW_RUN.get(training.fit.way, f", run by {training.fit.way}"))
        found = verdicts.of_training(training)
        yield from layer_tables.blocks(found, training.op_profile)
        yield from layer_tables.other_costs(found, training.op_profile)
        if training.why_no_costs:
            yield d.Paragraph(f"No layer costs: {training.why_no_costs}.", is_faint=True)
        yield from _gpu_work(training)
        if group is ranked[0]:
            yield from layer_tables.hints(found, training.survey)
    if (hidden := len(groups) - _MAX_MODELS) > 0:
        yield d.Paragraph(f"`run.layers` also has {words.count(hidden, 'quicker model')}.", True)


def _gpu_work(training: Training) -> Iterator[d.Block]:
    share, profile = training.gpu_busy_share, training.op_profile
    if share is not None and profile is not None:
        yield d.Paragraph(
            f"In the trace, a GPU kernel was running for {words.share(share)} of a step, with "
            f"{words.number(profile.gpu_launches)} launches a step."
        )


def _time(summary: Summary) -> Iterator[d.Block]:
    total_s = summary.total_s or 1.0
    parts = sorted(summary.seconds.items(), key=lambda part: -part[1])
    shown = [(f"{k} {words.seconds(v)}", v / total_s) for k, v in parts if v >= total_s / 200]
    yield d.Shares(f"Where the {words.seconds(total_s)} went", shown)
    if summary.gpus and summary.peak_tensors_bytes:
        text = f"Live tensors peaked at {words.size(summary.peak_tensors_bytes)}."
        yield d.Paragraph(
            f"{text} A GPU's memory also counts the framework's pool, and other processes.", True
        )


def _missing_readings(summary: Summary) -> Iterator[d.Block]:
    yield d.Paragraph(gpu_line(summary.found), is_faint=True)
    refusals: dict[tuple[tuple[str, ...], str], list[str]] = {}
    for refused in summary.record.all(e.ReadingsRefused):
        refusals.setdefault((refused.readings, refused.why), []).append(str(refused.gpu))
    for (readings, why), gpus in refusals.items():
        text = f"No readings of {', '.join(readings)} from GPU {', '.join(gpus)}: {why}."
        yield d.Paragraph(text, is_faint=True)


def _where(summary: Summary) -> Iterator[d.Block]:
    if moved := summary.record.last(e.MovedToKernel):
        yield d.Paragraph(f"It ran in the kernel, because {moved.reason[:_MAX_TEXT]}.", True)


def speed(training: Training) -> dict[str, str]:
    rate, timesteps = training.samples_per_s, training.timesteps
    return {
        "Median step": words.seconds(training.median_step_s),
        "p95 step": words.seconds(training.p95_step_s),
        "Samples/s": words.number(rate),
        "Timesteps/s": words.number(rate * timesteps if rate and timesteps else None),
    }


def memory(summary: Summary) -> dict[str, str]:
    found = {"Peak RAM": words.size(summary.peak_ram_bytes)}
    if summary.gpus:
        found["GPU: peak of live tensors"] = words.size(summary.peak_tensors_bytes)
        found["GPU: framework's pool"] = words.size(summary.peak_pool_bytes)
    for index, use in summary.gpus.items():
        found[f"GPU {index}: this process"] = words.size(use.peak_cell_bytes)
        found[f"GPU {index}: whole device"] = words.size(use.peak_bytes)
        found[f"GPU {index}: busy in steady steps"] = words.share(
            use.busy_percent and use.busy_percent / 100
        )
    return found


def _details(summary: Summary) -> Iterator[d.Block]:
    inner: list[d.Block] = []
    if trainings := _shown([x for x in summary.trainings if x.fit.trains]):
        rows = [
            [x.fit.model[:80], words.number(x.batch_size), f"{x.steps:,}", *speed(x).values()]
            for x in trainings
        ]
        inner.append(d.Table(["Model", "Batch", "Steps", *speed(trainings[0])], rows))
    readings = [row for row in memory(summary).items() if row[1] != words.MISSING]
    if readings:
        inner.append(d.Table(["Memory and load", "Reading"], readings))
    yield d.Folded("Speed and memory", inner, "on request")
    for training in {repr(x.likeness): x for x in reversed(trainings) if x.op_profile}.values():
        if training.op_profile and training.op_profile.has_costs:
            yield d.Folded(
                f"Cost of each layer of {training.fit.model[:80]}",
                list(layer_tables.costs(training.op_profile)),
                "on request",
            )
    versions = ", ".join(f"{k} {v}" for k, v in summary.environment.items())
    yield d.Folded("Versions", [d.Paragraph(versions)], "on a page")
