"""Collects what the child writes to descriptor 2: native logs and faulthandler's stack dumps."""

from __future__ import annotations

import re
import threading
from collections import deque
from collections.abc import Callable

from rnn_profiler_magic.common.ownership import is_users_file
from rnn_profiler_magic.common.redaction import MARK, redact
from rnn_profiler_magic.common.users_code import describe_line
from rnn_profiler_magic.guard.channel import read_text

_HEAD_CHARS, _TAIL_CHARS, _LINE_CHARS = 40_000, 160_000, 4000
_DUMP_START = re.compile(r"Fatal Python error|(Current thread|Thread) 0x[0-9a-f]+ |Stack \(most")
_DUMP_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_DUMP_REST = re.compile(r"$|  (<no Python frame>|\.\.\.|Garbage-collecting)|Extension modules")
_TOKEN_PART = re.compile(r"[\w+/=-]+")
# These lines are not shown, because they would repeat in every cell. A crash report has them.
_FRAMEWORK_LOG = re.compile(
    r"[IWEF]\d{4} \d\d:|\d{4}-\d\d-\d\d [\d:.]+: [IWEF] |WARNING: All log messages before"
    r"|=== Source Location Trace|external/|tensorflow/\S+:\d+$|To enable the following instr"
    r"|(USDT|STAGE|INFO|WARNING|ERROR):\d{4}-\d\d-\d\d [\d:]+ \d+:\d+ "  # torch's profiler
    r"|\*\*\* Check failure stack|    @ +0x"
)
# This matches the later lines of such a message.
_ITS_REST = re.compile(
    r"$|\s|in \S+\(\d+\): |If the cause is memory frag|Current allocation summary|\*+[*_x]+$"
    r"|(Limit|InUse|MaxInUse|NumAllocs|MaxAllocSize|(Peak)?Reserved|LargestFreeBlock): "
    r"|\d+ (successful op|derived err)|Skipping registering GPU|Searched for CUDA in"
    r"|Your kernel may have been built"
)


class NativeLog:
    def __init__(self, fd: int, pass_on: Callable[[str], None]) -> None:
        self._pass_on = pass_on
        self._lock = threading.Lock()
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._head_chars = self._tail_chars = self._dropped = 0
        self._dump: list[str] = []
        self._in_dump = self._in_message = self._begins_mid_word = False
        self.thread = threading.Thread(target=self._read, args=(fd,), daemon=True)
        self.thread.start()

    def text(self) -> str:
        with self._lock:
            gap = [f"[{self._dropped} lines left out]"] if self._dropped else []
            return "\n".join((*self._head, *gap, *self._tail))

    def forget_stack(self) -> None:
        with self._lock:
            self._dump = []

    def stack(self) -> str:
        """Return the main thread's part of the last stack dump, with the innermost call first."""
        with self._lock:
            starts = [n for n, line in enumerate(self._dump) if _DUMP_START.match(line)]
            # The main thread is dumped last.
            lines = self._dump[starts[-1] + 1 :] if starts else []
        return "\n".join(x for x in lines if _DUMP_FRAME.match(x) and "rnn_profiler_magic" not in x)

    def user_line(self) -> str | None:
        for filename, line, function in _DUMP_FRAME.findall(self.stack()):
            if is_users_file(filename):
                return describe_line(filename, int(line), function)
        return None

    def _read(self, fd: int) -> None:
        rest = ""
        for text in read_text(fd):
            *lines, rest = (rest + text).split("\n")
            self._add(lines)
            is_overlong = len(rest) > _HEAD_CHARS
            if is_overlong or "\r" in rest.rstrip("\r"):  # A progress bar has no line ends.
                self._pass_on(rest)
                self._begins_mid_word = is_overlong and bool(_TOKEN_PART.match(rest[-1]))
                rest = ""
        self._add([rest] if rest else [])

    def _add(self, lines: list[str]) -> None:
        shown = []
        with self._lock:
            for line in lines:
                self._keep(self._shortened(line))
                self._in_dump = bool(
                    _DUMP_START.match(line)
                    or (self._in_dump and (_DUMP_FRAME.match(line) or _DUMP_REST.match(line)))
                )
                self._in_message = bool(
                    _FRAMEWORK_LOG.match(line) or (self._in_message and _ITS_REST.match(line))
                )
                if self._in_dump:
                    self._dump.append(line)
                elif line and not self._in_message:
                    shown.append(line + "\n")
        if shown:
            self._pass_on("".join(shown))

    def _shortened(self, line: str) -> str:
        """Shorten a long line. Redact it first, as a secret that is cut in two cannot be found."""
        if self._begins_mid_word and (word := _TOKEN_PART.match(line)):
            line = MARK + line[word.end() :]
        self._begins_mid_word = False
        return redact(line)[:_LINE_CHARS] if len(line) > _LINE_CHARS else line

    def _keep(self, line: str) -> None:
        if self._head_chars < _HEAD_CHARS:
            self._head.append(line)
            self._head_chars += len(line) + 1
            return
        self._tail.append(line)
        self._tail_chars += len(line) + 1
        while self._tail_chars > _TAIL_CHARS:
            self._tail_chars -= len(self._tail.popleft()) + 1
            self._dropped += 1
