"""Shares MLflow's state between the processes, in the way that a worker process would.

`autolog` is called again in the other process, and runs are joined by their ids.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, NamedTuple

import wrapt

from rnn_profiler_magic.common.own_work import without_warnings_logged
from rnn_profiler_magic.crossing.rules.names import resolve


class _State(NamedTuple):
    tracking_uri: str | None
    registry_uri: str | None
    experiment: str | None
    runs: tuple[str, ...]  # The active runs, with the outermost first.
    last_run: str | None
    autolog: dict[str, dict[str, Any]]  # The arguments of `autolog` for each library.


def read() -> _State:
    fluent = resolve("mlflow.tracking.fluent")
    calls = resolve("mlflow.utils.autologging_utils").AUTOLOGGING_INTEGRATIONS
    return _State(
        resolve("mlflow.tracking._tracking_service.utils")._tracking_uri,
        resolve("mlflow.tracking._model_registry.utils")._registry_uri,
        fluent._active_experiment_id,
        tuple(run.info.run_id for run in _value(fluent, "_active_run_stack")),
        _value(fluent, "_last_active_run_id"),
        {k: dict(v) for k, v in sorted(calls.items()) if v and not v.get("globally_configured")},
    )


def _value(fluent: Any, name: str) -> Any:
    """Read one of MLflow's globals, which are kept for each thread since MLflow 2.18."""
    held = getattr(fluent, name)
    return held.get() if hasattr(held, "get") else held


def write(state: _State) -> None:
    # Importing MLflow takes seconds, but `autolog` also acts on a cell that never names it.
    if state.autolog:
        resolve("mlflow")
    wrapt.register_post_import_hook(functools.partial(_become, state), "mlflow")


def flush() -> None:
    sys.modules["mlflow"].flush_async_logging()


def _become(state: _State, mlflow: Any) -> None:
    fluent, now = resolve("mlflow.tracking.fluent"), read()
    for run in reversed(now.runs):
        if run not in state.runs:  # The other process has ended it, and set its status.
            mlflow.end_run(mlflow.get_run(run).info.status)
    if state.tracking_uri != now.tracking_uri:
        mlflow.set_tracking_uri(state.tracking_uri)
    if state.registry_uri != now.registry_uri:
        mlflow.set_registry_uri(state.registry_uri)
    # Otherwise a run of another experiment could not be joined.
    fluent._active_experiment_id = None
    for run in state.runs:
        if run not in now.runs:
            mlflow.start_run(run, nested=True, log_system_metrics=False)
    fluent._active_experiment_id = state.experiment
    if hasattr(fluent._last_active_run_id, "set"):
        fluent._last_active_run_id.set(state.last_run)
    else:
        fluent._last_active_run_id = state.last_run
    with without_warnings_logged():  # The user has already seen the warnings of `autolog`.
        for flavour in sorted(state.autolog, key=lambda name: name != "mlflow"):
            if state.autolog[flavour] != now.autolog.get(flavour):
                owner = mlflow if flavour == "mlflow" else resolve(f"mlflow.{flavour}")
                owner.autolog(**state.autolog[flavour])
