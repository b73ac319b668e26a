"""The table of recurrent layers, shared by the live panel, the report and `check`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rnn_profiler_magic.common import document as d
from rnn_profiler_magic.common import words
from rnn_profiler_magic.cudnn.verdicts import Kernel, Verdict
from rnn_profiler_magic.findings import wording
from rnn_profiler_magic.record.events import Traced
from rnn_profiler_magic.record.layers import Survey

MAX_ROWS = 40
_TONES: dict[Kernel, d.Tone] = {
    "cudnn": "good",
    "generic": "warning",
    "mixed": "warning",
    "error": "bad",
}
_URGENCY = ("error", "generic", "mixed", "unknown", "cudnn")
_WHY = "Why, and the edit"
_SIGNS = {"cudnn": "✓", "generic": "▲", "mixed": "▲", "error": "✕"}
_QUICK_OPS = (
    "To keep the trace small, TensorFlow's quickest ops were left out of these times, so a small "
    "layer seems cheaper than it is. `--trace-steps 1` includes them, up to 1,000 timesteps."
)


def blocks(verdicts: Sequence[Verdict], op_profile: Traced | None = None) -> Iterator[d.Block]:
    if not verdicts:
        yield d.Paragraph("The model has no recurrent layer.")
        return
    shown = sorted(verdicts, key=lambda x: _URGENCY.index(x.kernel))[:MAX_ROWS]
    has_costs = op_profile is not None and op_profile.has_costs
    rows = [_row(verdict) for verdict in shown]
    is_empty = {
        "Device, dtype": all(x.device is None and x.dtype in (None, "float32") for x in shown),
        "Time": not has_costs,
        _WHY: not any(row[_WHY] for row in rows),
    }
    columns = [name for name in rows[0] if not is_empty.get(name)]
    cells = [[row[name] for name in columns] for row in rows]
    yield d.Table(columns, cells, has_prose=_WHY in columns)
    if len(shown) < len(verdicts):
        yield d.Paragraph(f"`run.layers` has the other {len(verdicts) - len(shown)}.", True)
    if has_costs and op_profile and op_profile.skips_quick_ops:
        yield d.Paragraph(_QUICK_OPS, is_faint=True)


def offers(survey: Survey) -> Iterator[d.Block]:
    """Yield the code that gets cuDNN and keeps the maths, and then that for the other layers."""
    for offer in wording.of(survey).offers(survey):
        names = ", ".join(f"`{path[-80:]}`" for path in offer.paths[:MAX_ROWS])
        maths = "changes" if offer.changes_maths else "keeps"
        yield d.Paragraph(f"This gets cuDNN for {names}, and {maths} the maths:")
        yield d.Verbatim("\n".join(offer.statements))


def hints(verdicts: Sequence[Verdict], survey: Survey | None) -> Iterator[d.Block]:
    has_cudnn = any(x.kernel == "cudnn" for x in verdicts)
    if survey and has_cudnn and (hint := wording.of(survey).export_hint(survey)):
        yield d.Paragraph(hint, is_faint=True)


def _row(verdict: Verdict) -> dict[str, d.Cell]:
    sign, share = _SIGNS.get(verdict.kernel, "?"), verdict.time_share
    return {
        "Layer": f"{verdict.path[-80:]} ({verdict.layer})",
        "Kernel on a GPU": d.Mark(f"{sign} {verdict.label}", _TONES.get(verdict.kernel, "plain")),
        "Evidence": verdict.evidence,
        "Device, dtype": f"{verdict.device or 'default'}, {verdict.dtype}",
        "Time": words.MISSING if share is None else d.Bar(words.share(share), [share]),
        _WHY: "\n".join([*map(str, verdict.reasons), *verdict.notes]),
    }


def other_costs(verdicts: Sequence[Verdict], op_profile: Traced | None) -> Iterator[d.Block]:
    """Yield a note on the traced time that the table of recurrent layers does not show."""
    if op_profile is None or not op_profile.has_costs:
        return
    listed = {verdict.path for verdict in verdicts}
    others = [(x.path[-80:], x.seconds) for x in op_profile.layers if x.path not in listed]
    others = [
        *sorted(others, key=lambda x: -x[1])[:4],
        ("loss, optimizer and unnamed ops", op_profile.unattributed_s),
    ]
    parts = [
        f"{name} {words.share(op_profile.share(seconds))}" for name, seconds in others if seconds
    ]
    where = "GPU kernels" if op_profile.on_gpu else "ops on the CPU"
    text = f"Time is the share of {where} in {words.count(op_profile.steps, 'traced step')}"
    text += " of an earlier cell, with the same model." if op_profile.is_from_earlier_cell else "."
    if parts:
        text += f" The rest: {', '.join(parts)}."
    yield d.Paragraph(text, is_faint=True)


def costs(op_profile: Traced) -> Iterator[d.Block]:
    def row(name: str, forward_s: float, backward_s: float, launches: str) -> list[d.Cell]:
        parts = [op_profile.share(seconds) or 0.0 for seconds in (forward_s, backward_s)]
        return [name, d.Bar(words.share(sum(parts)), parts), *map(words.share, parts), launches]

    ranked = sorted(op_profile.layers, key=lambda cost: -cost.seconds)[:MAX_ROWS]
    rows = [row(x.path[-80:], x.forward_s, x.backward_s, words.number(x.launches)) for x in ranked]
    rows.append([*row("unattributed", op_profile.unattributed_s, 0.0, "")[:2], "", "", ""])
    unit = "Kernel launches per step" if op_profile.on_gpu else "CPU ops per step"
    yield d.Table(["Layer", "Time", "Forward", "Backward", unit], rows)
    text = "Unattributed time is the loss, the optimizer, and ops that carry no layer's name."
    yield d.Paragraph(text, is_faint=True)
