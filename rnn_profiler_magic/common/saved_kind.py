"""How a snapshot of a loop reads one kind of object, and puts its state back."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from rnn_profiler_magic.common.errors import Unsupported

VARIABLES = "(variables)"  # the part that an object makes for itself as it is built


class Dump(NamedTuple):
    facts: Any = None  # as JSON can hold them
    arrays: tuple[Any, ...] = ()  # NumPy's, and copies


class Kind:
    """An object has parts, which are other objects, or contents, which are numbers, or both.

    A kind's class name is written into snapshots, so it must not change.
    """

    builds_after = 0  # kinds with a higher number are built later

    def holds(self, value: Any) -> bool:
        raise NotImplementedError

    def parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        """A part whose name is in brackets is followed, but never assigned."""
        return ()

    def form(self, value: Any) -> str:
        """What must be the same for the state to fit, in words. It is empty until that is known."""
        return ""

    def digest(self, value: Any) -> str | None:
        """Of its contents, if it has any."""
        return None

    def is_weight(self, value: Any) -> bool:
        """A weight is always saved, since a new kernel would draw other values for it."""
        return False

    def steps(self, value: Any) -> int:
        """How many training steps it shows at least."""
        return 0

    def memory(self, value: Any) -> Any:
        """The same for two objects that show the same memory in the same way."""
        return None

    def is_under_way(self, value: Any) -> bool:
        """Whether it is a part of a computation that has not ended."""
        return False

    def dump(self, value: Any, is_new: bool) -> Dump:
        """Raises Unsupported if it cannot be saved. A new one was made by the loop."""
        return Dump()

    def why_not_made(self, value: Any) -> str | None:
        return None

    def make(self, cls: Any, dump: Dump) -> Any:
        """One without its parts."""
        raise Unsupported(f"a {cls.__name__} cannot be made anew")

    def view_of(self, value: Any) -> Any:
        return value

    def is_reused(self, value: Any) -> bool:
        """Whether one that the resumed cell has made again is filled, instead of replaced."""
        return True

    def build(self, value: Any, dump: Dump, part: Any) -> None:
        """Have it make its variables. `part(name)` gives one of its saved parts."""

    def load(self, value: Any, dump: Dump) -> None:
        """Put the contents back, in place."""

    def assign(self, value: Any, name: Any, part: Any) -> None:
        vars(value)[name] = part

    def remove(self, value: Any, name: Any) -> None:
        del vars(value)[name]
