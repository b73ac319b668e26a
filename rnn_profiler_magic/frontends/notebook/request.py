"""Reads what the front end has said about the cell that it asked the kernel to run."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class CellRequest:
    page: str  # the session id of the browser's page, which is new after a reload
    request: str | None = None  # the id of its message
    cell_id: str | None = None
    count: int | None = None  # the number in the cell's prompt
    notebook: str | None = None  # its file's name
    options: str = ""
    source: str = ""
    port: int | None = None  # the kernel's port for outputs, if the page has named the cell

    @classmethod
    def of(cls, shell: Any, options: str = "", source: str = "") -> CellRequest:
        header, path, cell_id = header_of(shell), notebook_path(shell), _cell_id(shell)
        ports = getattr(getattr(shell, "kernel", None), "_recorded_ports", None) or {}
        return cls(
            page=str(header.get("session")),
            request=header.get("msg_id"),
            cell_id=cell_id,
            # Since 9.7, IPython counts a cell before it runs it.
            count=shell.execution_count - (sys.modules["IPython"].version_info >= (9, 7)),
            notebook=path and os.path.basename(path),
            options=options,
            source=source,
            port=ports.get("iopub_port") if cell_id else None,
        )


def header_of(shell: Any) -> dict[str, Any]:
    return dict((getattr(shell, "parent_header", None) or {}).get("header", {}))


def notebook_path(shell: Any) -> str | None:
    names = (shell.user_ns.get("__vsc_ipynb_file__"), os.environ.get("JPY_SESSION_NAME"))
    return next((name for name in names if isinstance(name, str) and name.endswith(".ipynb")), None)


def _cell_id(shell: Any) -> str | None:
    metadata = (getattr(shell, "parent_header", None) or {}).get("metadata") or {}
    found = metadata.get("cellId") or metadata.get("colab", {}).get("cell_id")
    # VS Code's id is a position, which changes when the notebook is opened again.
    return found if isinstance(found, str) and not found.startswith("vscode") else None
