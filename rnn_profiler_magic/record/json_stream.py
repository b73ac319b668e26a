"""Reads JSON a value at a time. Parsed whole, a file can take thirty times its size in memory."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

LONGEST_VALUE_CHARS = 4 * 2**20
_SPACE = re.compile(r"\s*")


class JsonStream:
    """A reader of JSON whose methods raise ValueError if the text is not what they expect."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at = file, "", 0
        self._decoder = json.JSONDecoder()

    def peek(self) -> str:
        """Return the next character that is not white space, or "" at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            is_short = len(self._text) - self._at < LONGEST_VALUE_CHARS
            if not (is_short and (more := self._file.read(LONGEST_VALUE_CHARS))):
                return self._text[self._at : self._at + 1]
            self._text, self._at = self._text[self._at :] + more, 0

    def take(self, character: str) -> None:
        if self.peek() != character:
            raise ValueError(f"expected {character!r}")
        self._at += 1

    def value(self) -> Any:
        self.peek()
        try:
            value, self._at = self._decoder.raw_decode(self._text, self._at)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        return value

    def members(self, brackets: str) -> Iterator[None]:
        """Yield before each member of a list or an object, so that the caller can read it."""
        self.take(brackets[0])
        if self.peek() != brackets[1]:
            yield
            while self.peek() == ",":
                self.take(",")
                yield
        self.take(brackets[1])

    def is_on_last_line(self) -> bool:
        return "\n" not in self._text[self._at :].rstrip()
