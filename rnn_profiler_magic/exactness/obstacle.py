"""An obstacle is a reason to run a cell in the kernel. Each framework adds some of its own.

A framework's `obstacles` part has `NAMES`, which is a `KnownNames`, and any of these functions:

    in_traces(code, needs)     yields obstacles for state that is kept inside traced functions
    in_gradients(code, needs)  yields obstacles for state that is kept for a later backward pass
    tensor_types()             returns the types that may share memory with a NumPy array
    shared_span(tensor)        returns the addresses of such a tensor's memory, or None

The cell itself may be the first to import a framework. So every framework's part is asked, loaded
or not, and a part must not import its framework.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rnn_profiler_magic.seam import frameworks


class Obstacle(NamedTuple):
    reason: str  # It completes "Not guarded, because ...".
    # --guard refuses a cell that is certain to differ or to fail. Otherwise it goes ahead.
    is_certain: bool = False


class KnownNames(NamedTuple):
    """The names in a framework's API that the checks look for in the user's code."""

    # Dotted names. process_bound.py and imports.py have the same lists for other libraries.
    act_on_the_process: tuple[str, ...] = ()
    cannot_come_back: tuple[str, ...] = ()
    run_other_code: tuple[str, ...] = ()
    # Setters whose switch crosses. test_switches.py tries each of them in both directions.
    carried_switches: tuple[str, ...] = ()
    # Functions that are named like setters, but change only the object that they are given.
    not_switches: tuple[str, ...] = ()
    # Packages that a cell may use through this framework, without naming them.
    runs_on: tuple[str, ...] = ()


@functools.cache
def known_names(field: str) -> tuple[str, ...]:
    """Return this field of `KnownNames`, joined over all frameworks."""
    parts = frameworks.all_parts("obstacles")
    return tuple(name for part in parts for name in getattr(part.NAMES, field))


def framework_checks(name: str) -> Iterator[Callable[..., Iterator[Obstacle]]]:
    """Yield the function of this name from each framework that has one."""
    parts = frameworks.all_parts("obstacles")
    return (getattr(part, name) for part in parts if hasattr(part, name))
