"""A SummaryWriter crosses closed. Its next use, in either process, begins a new event file."""

from __future__ import annotations

import sys
from typing import Any

from rnn_profiler_magic.common.recipe import Recipe, Rule, structure


def rules() -> list[tuple[type, Rule]]:
    return [(sys.modules["torch.utils.tensorboard"].SummaryWriter, _writer)]


def _writer(writer: Any) -> Recipe:
    writer.close()  # in the kernel too: TensorBoard follows only a folder's newest file
    return structure(writer)
