"""Names a place inside a library, so that another process can find it."""

from __future__ import annotations

import functools
import sys
import types
from typing import Any, NamedTuple

import wrapt

from rnn_profiler_magic.common.entries import ABSENT
from rnn_profiler_magic.common.ownership import is_users

# The state of these packages belongs to one process, or crosses as a setting.
PROCESS_OWN = frozenset(
    {
        *("sys", "logging", "warnings", "linecache", "threading", "rnn_profiler_magic"),
        *("IPython", "ipykernel", "comm", "debugpy", "_pydevd_bundle", "_pydev_bundle"),
        *("matplotlib_inline", "google", "dbruntime", "_pytest", "pytest"),
    }
)


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


class Site(NamedTuple):
    module: str
    path: tuple[str, ...]

    @classmethod
    def of(cls, module: str, *path: str) -> Site | None:
        """Return the site at this path, or None unless a library has an attribute there."""
        site = cls(module, tuple(filter(None, path)))
        while len(site.path) > 1:
            inner = cls(site.module, site.path[:1]).read()
            name = vars(inner).get("__name__") if isinstance(inner, types.ModuleType) else None
            if name is None or name not in sys.modules:
                break
            site = cls(name, site.path[1:])
        is_library = not is_users(site.module) and package_of(site.module) not in PROCESS_OWN
        return site if is_library and site.path and site.read() is not ABSENT else None

    def read(self) -> Any:
        found: Any = sys.modules.get(self.module)
        for name in self.path:
            found = getattr(found, "__dict__", {}).get(name, ABSENT)
        return found

    def write(self, value: Any) -> None:
        """Assign the value now, or when the module is imported."""

        def assign(module: Any) -> None:
            own = self.read()
            if type(own) is type(value) and type(own) in (list, dict, set):
                # It is changed in place, as other modules may have imported it.
                if own is not value:
                    own.clear()
                    (own.extend if type(own) is list else own.update)(value)
            else:
                setattr(functools.reduce(getattr, self.path[:-1], module), self.path[-1], value)

        wrapt.register_post_import_hook(assign, self.module)

    def __str__(self) -> str:
        return ".".join((self.module, *self.path))
