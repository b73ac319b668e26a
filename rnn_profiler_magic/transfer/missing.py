"""What stands where an object could not cross."""

from __future__ import annotations

from typing import Any, NoReturn


class Missing:
    """Fails loudly on any use. An old value left in its place would be silently wrong."""

    def __init__(self, kind: str, reason: str) -> None:
        self.__dict__["_message"] = (
            f"this {kind} could not cross between the notebook and the process that "
            f"%%rnnprofile runs a cell in ({reason}). Make it again, or use --in-process"
        )

    def __repr__(self) -> str:
        return f"<{self._message}>"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(self.__dict__.get("_message", name))

    def _fail(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(self._message)

    __call__ = __getitem__ = __setitem__ = __iter__ = __next__ = __len__ = __bool__ = _fail
