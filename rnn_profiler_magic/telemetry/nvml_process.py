"""Runs nvml_reader.py, and never waits long for it."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import queue
import subprocess
import sys
from pathlib import Path
from typing import Any

from rnn_profiler_magic.common import own_work

ANSWER_SECONDS = 6.0  # A cold driver takes a few seconds to wake a machine's GPUs.


class NoAnswer(Exception):
    """The reader gave no answer. The message says why, and a note holds what it printed."""


class NvmlProcess:
    def __init__(self) -> None:
        spec = importlib.util.find_spec("pynvml")
        if spec is None or spec.origin is None:
            raise NoAnswer("the nvidia-ml-py package is not installed")
        home = Path(spec.origin).parent
        if spec.submodule_search_locations:  # pynvml is a package here, and not a single file.
            home = home.parent
        program = str(Path(__file__).with_name("nvml_reader.py"))
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-S", program, str(home)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,  # out of reach of the user's interrupts
            )
        except OSError as error:
            raise NoAnswer(f"the process that reads NVML could not start ({error})") from error
        self._answers: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._printed = ""
        self._listener = own_work.in_background(self._listen)

    def ask(self) -> dict[str, Any]:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError, ValueError):  # If it has ended, `answer` will say so.
            self._process.stdin.write(b"\n")
        return self.answer()

    def answer(self) -> dict[str, Any]:
        try:
            if (found := self._answers.get(timeout=ANSWER_SECONDS)) is not None:
                return found
            why = f"NVML crashed, with return code {self._process.wait(1)}"
        except (queue.Empty, subprocess.TimeoutExpired):
            why = f"NVML did not answer within {ANSWER_SECONDS:.0f} s"
        error = NoAnswer(f"{why}. The driver may be at fault: try `nvidia-smi`")
        error.add_note(self._printed)
        raise error

    def close(self) -> None:
        assert self._process.stdin is not None
        self._process.kill()
        self._process.stdin.close()
        self._listener.join(1)  # a process that is stuck in the driver may never go

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with (
            self._process.stdout as pipe,
            open(pipe.fileno(), errors="replace", closefd=False) as lines,
        ):
            for line in lines:
                if line.startswith('{"') and line.endswith("}\n"):
                    self._answers.put(json.loads(line))
                elif line.strip():
                    self._printed = (self._printed + line)[-4000:]
        self._answers.put(None)
        self._process.wait()
