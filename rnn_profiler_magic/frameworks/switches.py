"""Wraps a framework's global switches as settings that are read and written through its API."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rnn_profiler_magic.common.recipe import Setting

Switch = tuple[Callable[[], Any], Callable[[Any], object]]  # A reader and a writer.


def available(package: str, switches: Mapping[str, Switch]) -> Iterator[Setting]:
    """Yield a setting for each switch that this version and build of the framework has."""
    for name, (read, write) in switches.items():
        try:
            read()
        except AttributeError:
            continue
        yield Setting(f"{package}.{name}", read, write)


def attribute(root: Any, path: str) -> Switch:
    """Return a switch that is assigned, as in `torch.backends.cudnn.benchmark = True`."""
    owner, _, name = path.rpartition(".")

    def write(value: Any) -> None:
        setattr(operator.attrgetter(owner)(root) if owner else root, name, value)

    return functools.partial(operator.attrgetter(path), root), write


def functions(root: Any, getter: str, setter: str, *args: Any) -> Switch:
    """Return a switch with one function to read it and one to write it. Both get `args` first."""
    return (
        lambda: operator.attrgetter(getter)(root)(*args),
        lambda value: operator.attrgetter(setter)(root)(*args, value),
    )


def toggle(root: Any, getter: str, enable: str, disable: str) -> Switch:
    """Return a switch that is turned on by one function, and off by another."""
    return (
        lambda: operator.attrgetter(getter)(root)(),
        lambda is_on: operator.attrgetter(enable if is_on else disable)(root)(),
    )
