"""A tqdm bar needs its class's lock, which the first bar of each process makes."""

from __future__ import annotations

import sys
from typing import Any

from rnn_profiler_magic.common.recipe import Recipe, Rule, blank, structure


def rules() -> list[tuple[type, Rule]]:
    return [(sys.modules["tqdm"].tqdm, _bar)]


def _bar(bar: Any) -> Recipe:
    return structure(bar)._replace(create=_blank_bar)


def _blank_bar(cls: Any) -> Any:
    cls.get_lock()
    return blank(cls)
