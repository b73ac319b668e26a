"""Reads the values that the user has put into libraries, and writes them in the other process."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from typing import Any

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.entries import ABSENT
from rnn_profiler_magic.crossing.libraries.sites import Site
from rnn_profiler_magic.crossing.missing import Missing
from rnn_profiler_magic.crossing.reach import Reach

Carried = tuple[tuple[str, tuple[str, ...], Any], ...]
_MAY_PATCH = re.compile("setattr|patch", re.IGNORECASE)


def may_patch(cell: Reach) -> bool:
    """Return whether the cell may have patched a library, so that a slow new scan is needed."""
    is_tqdm_pandas = "pandas" in cell.attributes and "tqdm" in sys.modules
    return is_tqdm_pandas or any(map(_MAY_PATCH.search, cell.attributes))


def read(sites: Iterable[Site]) -> Carried:
    values = ((site, site.read()) for site in sorted(sites))
    return tuple((*site, value) for site, value in values if value is not ABSENT)


def write(carried: Carried) -> list[str]:
    """Put each value in its place, and return a note for each one that failed."""
    notes: list[str] = []
    for module, path, value in carried:
        site = Site(module, path)
        try:
            if type(value) is Missing:
                raise RuntimeError(repr(value))
            site.write(value)
        except Exception as error:  # The library may forbid it.
            cause = faults.handle(error, is_expected=True)
            notes.append(f"The value that was given to `{site}` did not cross: {cause}")
    return notes
