"""The interface through which a snapshot of a loop saves and restores one kind of object."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from rnn_profiler_magic.common.errors import Unsupported

VARIABLES = "(variables)"  # the part that an object makes for itself as it is built


class Dump(NamedTuple):
    """The saved contents of one object."""

    facts: Any = None  # anything that JSON can hold
    arrays: tuple[Any, ...] = ()  # NumPy arrays that share no memory with the object


class Kind:
    """Says how to save and restore one kind of object.

    An object may have parts, which are other objects, and contents, which are numbers. A kind's
    class name is written into snapshots, so it must not change.
    """

    builds_after = 0  # kinds with a higher number are built later

    def holds(self, value: Any) -> bool:
        """Return True if the value is of this kind."""
        raise NotImplementedError

    def parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        """Return the name and value of each of the object's parts.

        A part whose name is in brackets is saved and restored in place, but never assigned.
        """
        return ()

    def form(self, value: Any) -> str:
        """Describe what must be the same for the saved state to fit, or return "" if unknown."""
        return ""

    def digest(self, value: Any) -> str | None:
        """Return a digest of the object's contents, or None if it has none."""
        return None

    def is_weight(self, value: Any) -> bool:
        """Return True for a weight. Weights are always saved, as a new kernel would draw others."""
        return False

    def steps(self, value: Any) -> int:
        """Return how many training steps the object shows to have been taken, at least."""
        return 0

    def memory(self, value: Any) -> Any:
        """Return a key that is equal for objects that view the same memory in the same way."""
        return None

    def is_under_way(self, value: Any) -> bool:
        """Return True if the object is a part of a computation that has not ended."""
        return False

    def dump(self, value: Any, is_new: bool) -> Dump:
        """Return the object's contents, or raise Unsupported if they cannot be saved.

        `is_new` says that the loop itself made the object.
        """
        return Dump()

    def why_not_made(self, value: Any) -> str | None:
        """Return why `make` could not make this object again, or None if it could."""
        return None

    def make(self, cls: Any, dump: Dump) -> Any:
        """Make a new object from a dump, without its parts."""
        raise Unsupported(f"a {cls.__name__} cannot be made anew")

    def view_of(self, value: Any) -> Any:
        """Return a new object that views the same memory."""
        return value

    def is_reused(self, value: Any) -> bool:
        """Return True to fill an object that the resumed cell has made again, not replace it."""
        return True

    def build(self, value: Any, dump: Dump, part: Any) -> None:
        """Have the object make its variables. `part(name)` returns one of its saved parts."""

    def load(self, value: Any, dump: Dump) -> None:
        """Put the contents back, in place."""

    def assign(self, value: Any, name: Any, part: Any) -> None:
        vars(value)[name] = part

    def remove(self, value: Any, name: Any) -> None:
        del vars(value)[name]
