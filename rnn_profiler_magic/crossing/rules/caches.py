"""Makes the recipe for a function under `functools.cache`, with the results that it holds.

The cache has no API for its entries. They are read from the references that it reports to the
garbage collector. They are written by calling it while the function's code is replaced with code
that only returns the stored result.
"""

from __future__ import annotations

import functools
import gc
import types
from typing import Any

from rnn_profiler_magic.common.entries import ABSENT, Contents, Entries
from rnn_profiler_magic.common.recipe import Recipe, Rule

Call = tuple[tuple[Any, ...], tuple[tuple[str, Any], ...]]


def rules() -> list[tuple[type, Rule]]:
    return [(type(functools.cache(len)), _cached)]


def _cached(cached: Any) -> Recipe:
    args = (cached.__wrapped__, tuple(cached.cache_parameters().items()))
    if type(cached.__wrapped__) is not types.FunctionType:
        doubt = "has a cache that cannot be copied" if cached.cache_info().currsize else None
        return Recipe(_make, args, doubt=doubt)
    return Recipe(_make, args, _fill, Entries.of(_results(cached)))


def _make(function: Any, parameters: Any) -> Any:
    return functools.lru_cache(**dict(parameters))(function)


def _stored(cached: Any) -> dict[Any, Any]:
    """Return the results by the cache's own keys, with the least recently used first."""
    held = gc.get_referents(cached)
    stored: dict[Any, Any] = [x for x in held if type(x) is dict and x is not vars(cached)][-1]
    if cached.cache_parameters()["maxsize"] is None or not stored:
        return stored
    link = type(next(iter(stored.values())))  # Each link reports its key, result and type.
    ends = [position for position, each in enumerate(held) if each is link][: len(stored)]
    return {held[end - 2]: held[end - 1] for end in ends}


@functools.cache
def _keyword_mark() -> object:
    """Return the private object that comes before the keyword arguments in a cache's key."""
    probe = functools.cache(lambda **_: None)
    probe(any=1)
    return next(iter(_stored(probe)))[0]


def _results(cached: Any) -> dict[Call, Any]:
    is_typed = cached.cache_parameters()["typed"]
    return {_call_of(key, is_typed): result for key, result in _stored(cached).items()}


def _call_of(key: Any, is_typed: bool) -> Call:
    """Return the positional and keyword arguments that a cache's key stands for.

    A key holds the positional arguments, a mark, the keywords' names and values in turn, and then,
    for a typed cache, the types.
    """
    if type(key) is not tuple:
        return (key,), ()
    mark = next((n for n, each in enumerate(key) if each is _keyword_mark()), None)
    if mark is None:
        return key[: len(key) // 2] if is_typed else key, ()
    named = key[mark + 1 :]
    if is_typed:
        named = named[: 2 * (len(named) - mark) // 3]
    return key[:mark], tuple(zip(named[::2], named[1::2], strict=True))


def _fill(cached: Any, contents: Contents) -> None:
    results = _results(cached)
    for call, result in list(contents.changes_to(results)):
        results.pop(call) if result is ABSENT else results.update({call: result})
    function, answers = cached.__wrapped__, list(results.values())[::-1]
    own, answering = function.__code__, _answer.__code__
    constants = tuple(answers if each == "answers" else each for each in answering.co_consts)
    function.__code__ = answering.replace(co_consts=constants, co_freevars=own.co_freevars)
    try:
        cached.cache_clear()
        for args, named in results:
            cached(*args, **dict(named))
    finally:
        function.__code__ = own


def _answer(*args: Any, **named: Any) -> Any:
    """Return the next stored result. `_fill` replaces the constant "answers" with their list."""
    answers: Any = "answers"
    return answers.pop()
