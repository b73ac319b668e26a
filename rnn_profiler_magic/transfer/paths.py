"""Says where an object is in the user's own terms: `model.layers[2].connection`."""

from __future__ import annotations

import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

Edges = Callable[[int], Iterable[int]]


class Paths:
    """Shortest routes from variables to the objects that they reach."""

    def __init__(
        self, roots: Mapping[str, Iterable[int]], edges: Edges, objects: list[Any]
    ) -> None:
        self._objects = objects
        self._parents: dict[int, int | str] = {}
        waiting: deque[tuple[int | str, Iterable[int]]] = deque(roots.items())
        while waiting:
            parent, children = waiting.popleft()
            for child in children:
                if child not in self._parents:
                    self._parents[child] = parent
                    waiting.append((child, edges(child)))

    def __contains__(self, number: int) -> bool:
        return number in self._parents

    def to(self, number: int, namespace: Mapping[str, Any]) -> str:
        chain = [number]
        while isinstance(parent := self._parents[chain[-1]], int):
            chain.append(parent)
        path, holder = parent, namespace.get(parent)
        for link in reversed(chain):
            held = self._objects[link]
            # No step is found for the temporary objects of a class's pickling code.
            if held is not holder and (step := _step(holder, held)) is not None:
                path, holder = path + step, held
        return path if holder is self._objects[number] else f"something inside {path}"


def _step(holder: Any, held: Any, depth: int = 0) -> str | None:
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
