"""The tools that this process has imported, as one."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.recipe import Rule, Setting
from rnn_profiler_magic.crossing.reach import Reach
from rnn_profiler_magic.crossing.tools import (
    bars,
    mlflow_runs,
    torch_summaries,
    wandb_runs,
    widgets,
)

_TOOLS = {
    "ipywidgets": widgets,
    "mlflow": mlflow_runs,
    "torch.utils.tensorboard": torch_summaries,
    "tqdm": bars,
    "wandb": wandb_runs,
}
SETTINGS = [
    Setting("mlflow", mlflow_runs.read, mlflow_runs.write),
    Setting("wandb", wandb_runs.read, wandb_runs.write),
]


def _calls(name: str, *args: Any) -> Iterator[Any]:
    for package, tool in _TOOLS.items():
        if package in sys.modules and hasattr(tool, name):
            with faults.expected():  # another version. Its objects then cross like any others
                yield getattr(tool, name)(*args)


def rules() -> list[tuple[type, Rule]]:
    return [rule for found in _calls("rules") for rule in found]


def before_sending(cell: Reach) -> None:
    with faults.expected():  # the cell will meet the same error
        wandb_runs.start_service_for(cell)


def flush() -> None:
    """Before the child ends."""
    list(_calls("flush"))
