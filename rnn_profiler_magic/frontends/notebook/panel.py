"""The panel that is shown while a cell runs, and that keeps its plots interactive afterwards.

The kernel answers no request from the page during a cell, so the widget's state must always be
complete. Points go into a ring of small traits, and an update resends only the newest. When the
ring is full, a thinned copy of everything becomes the new base.
"""

from __future__ import annotations

import dataclasses
import json
import secrets
import time
from collections.abc import Sequence
from typing import Any

from rnn_profiler_magic.common import document as d
from rnn_profiler_magic.common import words
from rnn_profiler_magic.common.chart import Point, thin
from rnn_profiler_magic.cudnn import verdicts
from rnn_profiler_magic.frontends.notebook import widgets
from rnn_profiler_magic.frontends.notebook.reloads import Reloads
from rnn_profiler_magic.frontends.notebook.request import Request
from rnn_profiler_magic.frontends.notebook.widgets import CHUNKS
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.report import html, layer_tables, run_report
from rnn_profiler_magic.report.glance import LiveGlance
from rnn_profiler_magic.report.outputs import Output
from rnn_profiler_magic.report.progress_line import ProgressLine
from rnn_profiler_magic.report.series import Series

CHUNK_POINTS = 120
_MIN_GAP_SECONDS = 0.2
_KEPT_INTERACTIVE = 20  # finished runs
_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_PLACEHOLDER = (
    "`%%rnnprofile` began this cell at {time}. If the kernel is still busy, training goes on, and "
    "the panel or the report returns here. If not, `last_run()` has the report, or the run ended "
    "with its kernel."
)

_finished: dict[str, Panel] = {}  # the latest of each cell


class Panel:
    def __init__(self, request: Request, interval_s: float = 0.25) -> None:
        self._request, self._id = request, secrets.token_hex(6)
        place = dataclasses.asdict(request) | {"run": self._id, "interval_s": interval_s}
        line = d.Paragraph(_PLACEHOLDER.format(time=time.strftime("%H:%M")))
        data = {"text/plain": line.text, "text/html": html.render([line], f"rnnprofile-{self._id}")}
        placeholder = self._tagged(Output(data, {}), "panel")
        self._traits = {"place": _json(place | {"placeholder": _as_saved(placeholder)})}
        self._widgets = [widgets.open_for(request.page, **self._traits)]
        view = {"version_major": 2, "version_minor": 0, "model_id": self._widgets[0].model_id}
        self.output = placeholder._replace(data=data | {_WIDGET_VIEW: view})
        self._reloads = Reloads(request.page, request.port) if request.port else None
        self._series, self._status, self._glance = Series(), ProgressLine(), LiveGlance()
        self._layers = _CurrentLayers()
        self._chunk_number = 0
        self._chunk: dict[str, list[Point]] = {}
        self._pushed_at = 0.0
        self._gpu_line = ""
        self._notes: list[str] = []
        self._details: Any = None

    @property
    def widget(self) -> Any:
        return self._widgets[0]

    def add(self, event: e.Event) -> None:
        for part in (self._status, self._glance, self._layers):
            part.add(event)
        for key, point in self._series.add(event):
            self._chunk.setdefault(key, []).append(point)
        match event:
            case e.GpusFound():
                self._gpu_line = run_report.gpu_line(event)
            case e.Note() if event.text not in self._notes:
                self._notes.append(event.text)
        is_routine = isinstance(event, e.Progress | e.EpochEnded | e.FitStarted | e.FitEnded)
        waited_s = time.monotonic() - self._pushed_at
        if waited_s >= (
            1.0 if is_routine else _MIN_GAP_SECONDS if isinstance(event, e.Sample) else 0
        ):
            self.push()

    def push(self) -> None:
        self._pushed_at = time.monotonic()
        chart, status = self._series.chart().for_script(), self._status
        tiles = map(
            dataclasses.astuple, self._glance.tiles(self._series.gpus, self._layers.verdicts)
        )
        now = {"text": str(status), "fraction": status.fraction, "is_ending": status.is_ending}
        self._traits["status"] = _json(now | {"tiles": list(tiles)})
        self._traits |= {"frame": _json(chart["frame"]), "marks": _json(chart["marks"])}
        self._update_details()
        self._update_points()
        self._send()
        if self._reloads and self._reloads.is_due():
            self._widgets.append(widgets.open_for(secrets.token_hex(6), **self._traits))
            while len(self._widgets) > 2:  # the first may be on show elsewhere
                widgets.close(self._widgets.pop(1))

    def finish(self, report: Sequence[Output]) -> list[Output]:
        """Returns the report's outputs, marked as this run's."""
        report = [self._tagged(output, "report") for output in report]
        pictures = [x.data["image/png"][-40:] for x in report if "image/png" in x.data]
        ending = {"report": list(map(_as_saved, report)), "picture": next(iter(pictures), None)}
        self._traits["ending"], self._reloads = _json(ending), None
        self.push()
        cell = self._request.cell_id or self._request.source
        for name in [cell, *list(_finished)[: 1 - _KEPT_INTERACTIVE]]:
            if name in _finished:
                _finished.pop(name).close()
        _finished[cell] = self
        return report

    def close(self) -> None:
        while self._widgets:
            widgets.close(self._widgets.pop())

    def _tagged(self, output: Output, part: str) -> Output:
        return output._replace(
            metadata=output.metadata | {"rnnprofile": {"run": self._id, "part": part}}
        )

    def _send(self) -> None:
        for widget in self._widgets:
            with widget.hold_sync():  # only traits that differ are sent
                for name, value in self._traits.items():
                    setattr(widget, name, value)

    def _update_points(self) -> None:
        lines, traits = self._series.lines, self._traits
        if self._chunk_number == CHUNKS:
            buckets = 1200 // max(5, len(lines))
            traits["base"] = _json({k: thin(x.points, buckets) for k, x in lines.items()})
            traits |= {f"chunk{number}": "" for number in range(CHUNKS)}
            self._chunk_number, self._chunk = 0, {}
            return
        traits[f"chunk{self._chunk_number}"] = _json(
            {k: thin(v, 20) for k, v in self._chunk.items()}
        )
        if sum(map(len, self._chunk.values())) >= CHUNK_POINTS:
            self._chunk_number, self._chunk = self._chunk_number + 1, {}

    def _update_details(self) -> None:
        stalled, layers = self._status.stalled, self._layers
        key = (self._gpu_line, layers.surveyed, layers.op_profile, len(self._notes), stalled)
        if key == self._details:
            return
        self._details = key
        blocks: list[d.Block] = []
        if stalled:
            text = f"No progress for {words.seconds(stalled.for_s)}. The cell is here:"
            blocks += [d.Headline(text, "bad"), d.Verbatim(stalled.stack[:3000])]
        if layers.surveyed:
            blocks += layer_tables.blocks(layers.verdicts, layers.op_profile)
        blocks += [*run_report.notes(self._notes), d.Paragraph(self._gpu_line, is_faint=True)]
        self._traits["details"] = widgets.packed(html.render(blocks))


class _CurrentLayers:
    """Those of the model that runs now. A model is surveyed only when it is new or has changed."""

    def __init__(self) -> None:
        self.surveyed: e.Surveyed | None = None
        self.op_profile: e.Traced | None = None
        self.verdicts: list[verdicts.Verdict] = []
        self._model: tuple[str, int] | None = None
        self._known: dict[object, tuple[e.Surveyed | None, e.Traced | None]] = {}

    def add(self, event: e.Event) -> None:
        match event:
            case e.Surveyed():
                self._model = (event.model, event.model_number)
                self._known[self._model] = (event, None)
            case e.FitStarted():
                self._model = (event.model, event.model_number)
            case e.Traced():
                self._known[self._model] = (self.surveyed, event)
            case _:
                return
        surveyed, op_profile = self._known.get(self._model, (None, None))
        if surveyed is not self.surveyed or op_profile is not self.op_profile:
            self.surveyed, self.op_profile = surveyed, op_profile
            self.verdicts = verdicts.of_survey(surveyed.survey, op_profile) if surveyed else []


def _as_saved(output: Output) -> dict[str, Any]:
    return {"output_type": "display_data", **output._asdict()}


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
