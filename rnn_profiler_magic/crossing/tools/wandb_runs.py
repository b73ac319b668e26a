"""Shares a Weights & Biases run between the processes.

One service holds the run, and a process that is given the pickled run attaches to it.
"""

from __future__ import annotations

import importlib.util
import os
import pickle
import sys
from typing import Any

from rnn_profiler_magic.common.recipe import Recipe, Rule, structure
from rnn_profiler_magic.crossing.reach import Reach
from rnn_profiler_magic.crossing.rules.names import resolve

_SERVICE = "WANDB_SERVICE"


def start_service_for(cell: Reach) -> None:
    """Start the service in the kernel if the cell begins a run, which must outlive the child."""
    begins_run = "wandb" in cell.imports and "init" in cell.attributes
    if begins_run and _SERVICE not in os.environ and importlib.util.find_spec("wandb"):
        resolve("wandb").setup()


def rules() -> list[tuple[type, Rule]]:
    run = resolve("wandb.sdk.wandb_run").Run
    return [
        (run, _run),
        (resolve("wandb.sdk.wandb_config").Config, _config),
        (resolve("wandb.sdk.wandb_summary").Summary, _summary),
    ]


def read() -> tuple[Any, ...]:
    run = getattr(sys.modules["wandb"], "run", None)
    return () if run is None else (run, run.config)


def write(state: tuple[Any, ...]) -> None:
    """Make the other process's current run the current one here, or none if it has none.

    Attaching to a run makes it the current one, so the wrong run may be current by now.
    """
    if state:
        resolve("wandb.sdk.wandb_init")._set_global_run(state[0])
    elif "wandb" in sys.modules:
        resolve("wandb.sdk.lib.module").unset_globals()


def _run(run: Any) -> Recipe:
    return Recipe(_attached, (pickle.dumps(run),), _fill_run, run._is_finished)


def _attached(pickled: bytes) -> Any:
    run = pickle.loads(pickled)
    if not run._is_finished:
        resolve("wandb")._attach(run=run)
    return run


def _fill_run(run: Any, is_finished: bool) -> None:
    if is_finished and not run._is_finished:
        # The service has ended the run, and would never answer a second request to end it.
        run._atexit_cleanup_called = True
        run._console_stop()
        if run._run_status_checker is not None:
            run._run_status_checker.stop()
        run.finish()


def _config(config: Any) -> Recipe:
    run = getattr(config._callback, "__self__", None)
    if run is None:
        return structure(config)
    return Recipe(getattr, (run, "config"), _fill_config, tuple(config._items.items()))


def _fill_config(config: Any, items: tuple[Any, ...]) -> None:
    config._items.update(items)  # The service has been told already.


def _summary(summary: Any) -> Recipe:
    return Recipe(getattr, (summary._get_current_summary_callback.__self__, "summary"))
