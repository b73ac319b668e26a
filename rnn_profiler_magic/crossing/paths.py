"""Says where an object is in the user's own terms: `model.layers[2].connection`."""

from __future__ import annotations

import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from rnn_profiler_magic.common.ownership import is_users

Edges = Callable[[int], Iterable[int]]


# The attributes of these modules' objects are the user's own, unlike those of other libraries.
_PLAIN_HOLDERS = ("types", "argparse")


class Place(NamedTuple):
    """An object's path, or the path of the library's object that it is a part of."""

    path: str
    found: Any  # The object at that path.
    is_exact: bool

    def naming(self, obj: Any) -> str:
        """Describe the object by its path and its type, for use in a sentence."""
        own = f"`{self.path}` ({kind_of(self.found)})"
        return own if self.is_exact else f"the {kind_of(obj)} in {own}"

    def __str__(self) -> str:
        return f"`{self.path}`" if self.is_exact else f"Part of `{self.path}`"


def kind_of(obj: Any) -> str:
    cls = type(obj)
    module = str(cls.__module__).partition(".")[0].lstrip("_")
    return cls.__name__ if module in ("builtins", "main__") else f"{module}.{cls.__name__}"


class Paths:
    """The shortest routes from variables to the objects that they reach."""

    def __init__(
        self, roots: Mapping[str, Iterable[int]], edges: Edges, objects: list[Any]
    ) -> None:
        self.objects, self._edges = objects, edges
        self._parents: dict[int, int | str] = {}
        self.follow(roots.items())

    def follow(self, starts: Iterable[tuple[int | str, Iterable[int]]]) -> None:
        """Add all that can be reached from these variables, or from these known objects."""
        waiting = deque(starts)
        while waiting:
            parent, children = waiting.popleft()
            for child in children:
                if child not in self._parents:
                    self._parents[child] = parent
                    waiting.append((child, self._edges(child)))

    def __contains__(self, number: int) -> bool:
        return number in self._parents

    def __iter__(self) -> Iterator[int]:
        return iter(self._parents)

    def holders(self, number: int) -> list[int]:
        """Return the numbers along the route, from a variable's value down to the object."""
        chain = [number]
        while isinstance(parent := self._parents[chain[-1]], int):
            chain.append(parent)
        return chain[::-1]

    def to(self, number: int, namespace: Mapping[str, Any]) -> Place:
        chain = self.holders(number)
        path = str(self._parents[chain[0]])
        holder, cut = namespace.get(path), None
        for link in chain:
            held = self.objects[link]
            # No step is found for the temporary objects of a class's pickling code.
            if held is not holder and (step := _step(holder, held)) is not None:
                if cut is None and _leads_inside(holder, step):
                    cut = Place(path, holder, is_exact=False)
                path, holder = path + step, held
                if is_users(type(held).__module__) and "._" not in path:
                    cut = None
        return cut or Place(path, holder, holder is self.objects[number])


def _leads_inside(holder: Any, step: str) -> bool:
    """Return whether this step enters a private attribute or a library's object."""
    module = type(holder).__module__
    is_open = is_users(module) or module in _PLAIN_HOLDERS
    return step.startswith("._") or (step.startswith(".") and not is_open)


def _step(holder: Any, held: Any, depth: int = 0) -> str | None:
    """Return the text that leads from the holder to the held object, such as `.layers` or `[2]`."""
    for label, value in _members(holder):
        if value is held:
            return label
        if type(value) is tuple and depth < 4 and (rest := _step(value, held, depth + 1)):
            return label + rest
    return None


def _members(holder: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(holder, types.CellType):
        yield ".cell_contents", holder.cell_contents
    elif isinstance(holder, types.MethodType):
        yield ".__self__", holder.__self__
    elif isinstance(holder, types.FunctionType):
        yield ".__closure__", holder.__closure__
        yield ".__defaults__", holder.__defaults__
    elif isinstance(holder, dict):
        yield from ((f"[{key!r:.40}]", value) for key, value in holder.items())
    elif isinstance(holder, list | tuple | deque):
        yield from ((f"[{position}]", value) for position, value in enumerate(holder))
    yield from ((f".{name}", value) for name, value in getattr(holder, "__dict__", {}).items())
    yield ".__class__", type(holder)
