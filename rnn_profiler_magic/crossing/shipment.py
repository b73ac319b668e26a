"""What one end of a cell's round trip sends to the other."""

from __future__ import annotations

import linecache
import os
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rnn_profiler_magic.crossing.libraries.sites import Site
from rnn_profiler_magic.crossing.parcel import Parcel
from rnn_profiler_magic.crossing.settings import Surroundings

# Each shell has its own of these.
SHELLS_OWN = frozenset({"get_ipython", "exit", "quit", "__builtins__", "__builtin__", "_dh"})


@dataclass
class Shipment:
    surroundings: Surroundings
    parcel: Parcel
    # Where one library has patched another in the sender. See libraries/patches.py.
    foreign: dict[Site, str] = field(default_factory=dict)

    def raw_parts(self) -> Iterator[memoryview]:
        return self.parcel.raw_parts()


@dataclass(frozen=True)
class Arrival:
    """How the child differs from the kernel, before the cell has begun."""

    not_rebuilt: dict[int, str]  # with the reasons
    lacked_patches: dict[Site, str]  # with the module that each comes from
    problems: list[str]  # whole sentences, about settings


@dataclass(kw_only=True)
class Reply(Shipment):
    before: Surroundings  # what the child started the cell with
    notes: list[str]


def sources_of(objects: list[Any], *more: str) -> dict[str, list[str]]:
    """Source of code that has no file: other cells."""
    files = {obj.co_filename for obj in objects if type(obj) is types.CodeType}.union(more)
    return {file: linecache.getlines(file) for file in files if not os.path.isfile(file)}
