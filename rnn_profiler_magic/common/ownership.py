"""Tells the user's own modules from installed libraries."""

from __future__ import annotations

import csv
import functools
import os
import site
import sys
import sysconfig
import types
from pathlib import Path

# Even as a source checkout, these hold native state that only an import can set up.
_ALWAYS_IMPORTED = frozenset(
    {"rnn_profiler_magic", "keras", "tf_keras", "tensorflow", "torch", "jax"}
    | {"IPython", "ipykernel", "ipywidgets", "traitlets", "numpy", "pandas"}
)


def is_users(module_name: object) -> bool:
    """Return True for the notebook, and for Python source that no distribution has installed."""
    if not isinstance(module_name, str):
        return False
    package = module_name.partition(".")[0]
    if package == "__main__":
        return True
    if package in _ALWAYS_IMPORTED:
        return False
    own = getattr(sys.modules.get(module_name), "__dict__", {})
    if file := own.get("__file__"):
        return file.endswith(".py") and _is_loose(file)
    folders = list(own.get("__path__") or ())  # a package without __init__.py
    return bool(folders) and all(map(_is_loose, folders))


def is_users_code(obj: object) -> bool:
    """Return True for a function or a class that the user wrote.

    A function is judged by its globals, since `functools.wraps` gives it the module name of
    another.
    """
    if type(obj) is types.FunctionType:
        return is_users(obj.__globals__.get("__name__"))
    return issubclass(type(obj), type) and is_users(vars(obj).get("__module__"))


def working_folder() -> str | None:
    """Return the working folder, or None if it has been deleted, which a plain cell survives."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


def users_modules() -> list[str]:
    return [name for name in list(sys.modules) if name != "__main__" and is_users(name)]


@functools.cache
def _is_loose(path: str) -> bool:
    """Return True if a file belongs neither to Python itself nor to an installed distribution."""
    real = Path(os.path.realpath(path))
    if {"site-packages", "dist-packages"} & set(real.parts):
        return False
    homes = [sysconfig.get_path("stdlib"), *site.getsitepackages()]
    if any(real.is_relative_to(os.path.realpath(home)) for home in homes if home != sys.prefix):
        return False
    return not any(map(_is_installed, (real, *real.parents)))


def _is_installed(entry: Path) -> bool:
    """Return True if pip has put this package or module into its folder, as `--target` does."""
    try:
        return entry.name in _installed_in(entry.parent, entry.parent.stat().st_mtime_ns)
    except OSError:
        return False


@functools.lru_cache(maxsize=256)
def _installed_in(folder: Path, modified: int) -> set[str]:
    """Return the names that pip has installed in a folder.

    `modified` is only a part of the cache's key, so that a later installation is noticed.
    """
    records = (x.read_text("utf-8", "replace") for x in folder.glob("*.dist-info/RECORD"))
    rows = (row for record in records for row in csv.reader(record.splitlines()) if row)
    return {row[0].partition("/")[0] for row in rows}


def is_users_file(filename: str) -> bool:
    """Return True if this file name belongs to a cell, a script or a local module."""
    if filename.startswith("<"):
        return filename.startswith("<ipython-input")
    return _is_loose(filename) and not any(
        folder.name in _ALWAYS_IMPORTED and (folder / "__init__.py").exists()
        for folder in Path(filename).parents
    )
