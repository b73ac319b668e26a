"""Gathers the rules and settings of all trackers, progress bars and widgets."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.recipe import Recipe, Rule, Setting, blank, structure
from rnn_profiler_magic.crossing.reach import Reach
from rnn_profiler_magic.crossing.tools import mlflow_runs, wandb_runs, widgets

SETTINGS = [
    Setting("mlflow", mlflow_runs.read, mlflow_runs.write),
    Setting("wandb", wandb_runs.read, wandb_runs.write),
]


def rules() -> list[tuple[type, Rule]]:
    """Return the rules of the tools that this process has imported."""
    by_package: dict[str, Callable[[], list[tuple[type, Rule]]]] = {
        "ipywidgets": widgets.rules,
        "torch.utils.tensorboard": _writer_rules,
        "tqdm": _bar_rules,
        "wandb": wandb_runs.rules,
    }
    found = []
    for package, rules_of_tool in by_package.items():
        if package in sys.modules:
            with faults.expected():  # With an unknown version, its objects cross like any others.
                found += rules_of_tool()
    return found


def before_sending(cell: Reach) -> None:
    """Start the services that must outlive the child."""
    with faults.expected():  # The cell will meet the same error, and report it.
        wandb_runs.start_service_for(cell)


def flush() -> None:
    """Write out what the trackers have buffered, before the child ends."""
    if "mlflow" in sys.modules:
        with faults.expected():  # Older versions do not log in the background.
            mlflow_runs.flush()


def _bar_rules() -> list[tuple[type, Rule]]:
    return [(sys.modules["tqdm"].tqdm, _bar)]


def _bar(bar: Any) -> Recipe:
    return structure(bar)._replace(create=_blank_bar)


def _blank_bar(cls: Any) -> Any:
    """Make an empty tqdm bar, and its class's lock, which a process's first bar would make."""
    cls.get_lock()
    return blank(cls)


def _writer_rules() -> list[tuple[type, Rule]]:
    return [(sys.modules["torch.utils.tensorboard"].SummaryWriter, _writer)]


def _writer(writer: Any) -> Recipe:
    """Close the SummaryWriter, so that its next use in either process begins a new event file."""
    writer.close()  # The kernel's is closed too, as TensorBoard follows only the newest file.
    return structure(writer)
