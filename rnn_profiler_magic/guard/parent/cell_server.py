"""Shows a guarded cell's output, asks its prompts, and calls the objects left in the kernel."""

from __future__ import annotations

import functools
import queue
import threading
from collections.abc import Callable
from typing import assert_never

from rnn_profiler_magic.crossing import calls
from rnn_profiler_magic.crossing.kernel_end import KernelEnd
from rnn_profiler_magic.crossing.rules import names
from rnn_profiler_magic.crossing.shipment import Arrival, Reply
from rnn_profiler_magic.guard import messages as m
from rnn_profiler_magic.guard.parent.guard import Guard
from rnn_profiler_magic.guard.parent.job import Frontend


class CellServer:
    def __init__(
        self, guard: Guard, end: KernelEnd, frontend: Frontend, admit: Callable[[Arrival], None]
    ) -> None:
        """`admit` is called when the variables have arrived. It raises if the cell may not run."""
        self._guard, self._end, self._frontend, self._admit = guard, end, frontend, admit
        self._calls: queue.SimpleQueue[tuple[int, bytes] | None] = queue.SimpleQueue()
        self._caller: threading.Thread | None = None
        self.captured: m.CapturedFit | None = None
        self.raised: m.Outcome | None = None  # the text of the cell's error, sent before the reply

    def handle(self, message: m.ForJob) -> Reply | m.GpuFailed | None:
        match message:
            case Reply() | m.GpuFailed():
                return message
            case m.Outcome():
                self.raised = message
            case m.CapturedFit():
                self.captured = message
            case m.Question():
                self._answer(message)
            case m.Written() | m.Shown() | m.CommSent():
                self._frontend.output(message)
        return None

    def close(self) -> None:
        if self._caller is not None:
            self._calls.put(None)
            self._caller.join(timeout=5)
            self._caller = None

    def _answer(self, question: m.Question) -> None:
        match request := question.request:
            case m.KernelCall():
                self._call(question.ticket, request.request)
            case m.Prompt(text, is_secret):
                self._guard.answer(question, functools.partial(self._frontend.ask, text, is_secret))
            case m.PageRequest(module, name, args, options):
                self._guard.answer(question, lambda: names.resolve(module, name)(*args, **options))
            case Arrival():
                self._admit(request)
                self._guard.child.send(m.Answer(question.ticket, None))
            case _:
                assert_never(request)

    def _call(self, ticket: int, request: bytes) -> None:
        """Make the call on another thread, so that the limits hold while a generator is stuck."""

        def serve() -> None:
            while (call := self._calls.get()) is not None:
                self._guard.child.send(m.Answer(call[0], calls.serve(self._end.table, call[1])))

        if self._caller is None:
            self._caller = threading.Thread(target=serve, name="rnnprofile-calls", daemon=True)
            self._caller.start()
        self._calls.put((ticket, request))
