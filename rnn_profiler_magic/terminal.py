"""Puts a script's run on show in a terminal."""

from __future__ import annotations

import getpass
import shutil
import sys
import threading
from collections.abc import Iterable
from typing import Any

from .analysis import verdicts
from .record import events as e
from .record.record import Record
from .views import layers, text
from .views.status import Status
from .worker.protocol import Look, Written

_LOG_LINE_SECONDS = 30


class Terminal:
    """The script's output passes through. Ours goes to stderr, and never splits a line of it."""

    look: Look | None = None
    hidden: Iterable[str] = ()

    def __init__(self, is_quiet: bool) -> None:
        self.namespace: dict[str, Any] = {}
        self.is_terminal = sys.stdout.isatty()
        self._is_quiet = is_quiet
        self._status = Status()
        self._lock = threading.Lock()
        self._is_mid_line = self._shows_status = False
        self._logged_at = 0.0

    def show_live(self, record: Record) -> None:
        if not self._is_quiet:
            record.listen(self._follow)

    def output(self, message: Any) -> None:
        if isinstance(message, Written):
            with self._lock:
                self._erase_status()
                stream = getattr(sys, message.stream)
                stream.write(message.text)
                stream.flush()
                self._is_mid_line = not message.text.endswith("\n")

    def ask(self, prompt: str, is_secret: bool) -> str:
        with self._lock:
            self._erase_status()
            self._is_mid_line = True
        return getpass.getpass(prompt) if is_secret else input(prompt)

    def say(self, lines: str) -> None:
        self.output(Written("stderr", "\n" * self._is_mid_line + lines + "\n"))

    def _follow(self, event: e.Event) -> None:
        self._status.add(event)
        if isinstance(event, e.Surveyed):
            self.say(text.render(layers.blocks(verdicts.of_survey(event.survey))))
        elif isinstance(event, e.Stalled):
            self.say(
                text.printable(
                    f"rnnprofile: no progress for {event.for_s:.0f} s, at:\n{event.stack}"
                )
            )
        elif isinstance(event, e.Sample):
            self._show_status(event)

    def _show_status(self, sample: e.Sample) -> None:
        loads = [
            ("CPU", sample.cpu_percent),
            *((f"GPU {g.index}", g.utilisation_percent) for g in sample.gpus),
        ]
        readings = [f"{name} {value:.0f}%" for name, value in loads if value is not None]
        line = " · ".join([f"rnnprofile: {self._status}", *readings])
        with self._lock:
            if self._is_mid_line:
                return
            if sys.stderr.isatty():
                sys.stderr.write(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}")
                self._shows_status = True
            elif sample.time_s - self._logged_at >= _LOG_LINE_SECONDS:
                sys.stderr.write(line + "\n")
                self._logged_at = sample.time_s
            sys.stderr.flush()

    def _erase_status(self) -> None:
        if self._shows_status:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
            self._shows_status = False
