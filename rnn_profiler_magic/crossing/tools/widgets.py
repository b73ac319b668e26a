"""Connects a widget's twin to the same view in the page, so that an earlier bar still moves."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from rnn_profiler_magic.common.entries import Contents
from rnn_profiler_magic.common.recipe import Recipe, Rule, set_attributes, structure


def rules() -> list[tuple[type, Rule]]:
    newer = getattr(sys.modules.get("comm.base_comm"), "BaseComm", None)
    older = getattr(sys.modules.get("ipykernel.comm.comm"), "Comm", None)
    comms = [(cls, _comm) for cls in (newer, older) if cls is not None]
    return [(sys.modules["ipywidgets"].Widget, _widget), *comms]


def _widget(widget: Any) -> Recipe:
    return structure(widget)._replace(fill=_fill_widget)


def _fill_widget(widget: Any, contents: Contents) -> None:
    set_attributes(widget, contents)
    comm = vars(widget)["_trait_values"].get("comm")
    if comm is not None:  # The widget registers and listens to the page, as when it is opened.
        type(widget)._comm_changed(widget, {"new": comm})


def _comm(comm: Any) -> Recipe:
    return Recipe(_same_channel, (comm.target_name, comm.comm_id))


def _same_channel(target_name: str, comm_id: str) -> Any:
    from ipykernel.comm import Comm  # Colab's kernel predates the `comm` package.

    if (opened := open_comm(comm_id)) is not None:
        return opened
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return Comm(target_name, comm_id=comm_id, primary=False)


def open_comm(comm_id: str) -> Any:
    """Return the comm with this id, if this process's kernel has it open."""
    kernel = getattr(sys.modules["IPython"].get_ipython(), "kernel", None)
    return kernel and kernel.comm_manager.comms.get(comm_id)
