"""Detects that a page may have reloaded.

A busy kernel reads no request, but the server opens new connections to it for each page.
"""

from __future__ import annotations

import contextlib
import time
from typing import Any

import psutil

_LOOK_SECONDS = 1.0
# A page cannot say when its widgets are ready, so it is offered the panel at each of these delays.
_DELAYS_SECONDS = (2.0, 8.0, 30.0)

# These are kept between cells, since a cell may have been queued before the page reloaded.
_peers_by_page: dict[str, set[Any]] = {}


class Reloads:
    def __init__(self, page: str, port: int) -> None:
        self._port, self._looked_at = port, 0.0
        self._known = set(remember(page, port))
        self._due: list[float] = []

    def is_due(self) -> bool:
        """Return True if the panel should now be offered to a page that has newly connected."""
        now = time.monotonic()
        if now - self._looked_at < _LOOK_SECONDS:
            return False
        self._looked_at = now
        if new := _peers(self._port) - self._known:
            self._known |= new
            self._due = [now + delay for delay in _DELAYS_SECONDS]
        return bool(self._due and now >= self._due[0] and self._due.pop(0))


def remember(page: str, port: int) -> set[Any]:
    """Return the kernel's connections as they were when this page was first heard from."""
    if page not in _peers_by_page:
        _peers_by_page[page] = _peers(port)
    return _peers_by_page[page]


def _peers(port: int) -> set[Any]:
    process = psutil.Process()
    connections = getattr(process, "net_connections", None) or process.connections  # psutil 5
    with contextlib.suppress(psutil.Error, OSError):
        return {x.raddr for x in connections("tcp") if x.raddr and x.laddr.port == port}
    return set()
