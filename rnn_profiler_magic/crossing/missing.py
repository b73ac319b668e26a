"""Provides the stand-in for an object that could not cross."""

from __future__ import annotations

from typing import Any, NoReturn

_MARK = "could not cross"


class Missing:
    """Raises an error on any use, because an old value in its place would be silently wrong."""

    def __init__(self, kind: str, reason: str) -> None:
        self.__dict__["_message"] = (
            f"this {kind} {_MARK} between the notebook and the process that "
            f"%%rnnprofile runs a cell in ({reason}). Make it again, or use --in-process"
        )

    def __repr__(self) -> str:
        return f"<{self._message}>"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(self.__dict__.get("_message", name))


def is_cause_of(message: str) -> bool:
    """Return True if an error with this message came from using a `Missing`.

    The message decides, because frameworks raise such an error again as one of their own.
    """
    return _MARK in message


def _fail(missing: Missing, *args: Any, **options: Any) -> NoReturn:
    raise RuntimeError(missing._message)


# Python looks these up on the class, and never asks `__getattr__`.
_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift"
_PROTOCOLS = (
    "call getitem setitem delitem setattr delattr iter next len bool contains enter exit await "
    "aiter aenter aexit int float index round abs neg invert eq ne lt le gt ge array fspath"
)
for _name in (*_PROTOCOLS.split(), *(x + y for x in ("", "r") for y in _OPERATORS.split())):
    setattr(Missing, f"__{_name}__", _fail)
