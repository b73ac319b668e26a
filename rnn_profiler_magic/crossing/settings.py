"""Reads and writes process-wide state, which crosses with the variables in both directions."""

from __future__ import annotations

import contextlib
import csv
import decimal
import locale
import logging
import multiprocessing
import os
import random
import socket
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import wrapt

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.ownership import is_users, working_folder
from rnn_profiler_magic.common.recipe import ByValue, Setting
from rnn_profiler_magic.crossing.rules import names
from rnn_profiler_magic.crossing.tools import all_tools
from rnn_profiler_magic.seam import framework_objects, frameworks, placement


@dataclass(frozen=True)
class Surroundings:
    """The state that must be in place before any object is built. It holds only plain data."""

    folder: str | None
    path: list[str]
    environ: dict[str, str]
    argv: list[str]
    startup: dict[str, Any]

    @classmethod
    def read(cls) -> Surroundings:
        startup = {setting.name: setting.read() for setting in framework_objects.startup_settings()}
        return cls(working_folder(), list(sys.path), dict(os.environ), list(sys.argv), startup)

    def on_devices(self, changes: Mapping[str, str | None]) -> Surroundings:
        """Return a copy with these environment variables, which overrule the notebook's GPUs."""
        if not changes:
            return self
        environ = {k: v for k, v in {**self.environ, **changes}.items() if v is not None}
        startup = dict(self.startup)
        # A child may have read these settings, so this process may not have imported the framework.
        for part in frameworks.all_parts("chosen_gpus"):
            part.adapt(startup, placement.chosen(environ) or [])
        return replace(self, environ=environ, startup=startup)

    def write(self, before: Surroundings | None = None) -> list[str]:
        """Apply what differs from `before`, which defaults to this process's state.

        Return a note for each setting that failed.
        """
        before = before or Surroundings.read()
        if self.folder is None and before.folder is not None:  # The other process has deleted it.
            os.chdir(gone := tempfile.mkdtemp())
            os.rmdir(gone)
        elif self.folder is not None and self.folder != before.folder:
            with contextlib.suppress(FileNotFoundError):
                os.chdir(self.folder)
        if self.path != before.path:
            sys.path[:] = self.path
        if self.argv != before.argv:
            sys.argv[:] = self.argv
        for name in before.environ.keys() - self.environ.keys():
            os.environ.pop(name, None)
        os.environ.update(self.environ.items() - before.environ.items())
        _import_frameworks(self.startup)
        now = {setting.name: setting for setting in framework_objects.startup_settings()}
        changed = {
            name: state
            for name, state in self.startup.items()
            if name in now and state != before.startup.get(name, now[name].read())
        }
        return _apply(now, changed)


RANDOM = [
    Setting("random", random.getstate, random.setstate),
    Setting(
        "numpy.random",
        lambda: np.random.get_state(legacy=False),
        np.random.set_state,
    ),
]


def current() -> list[Setting]:
    """Return the settings of Python and of the libraries that this process has imported."""
    found = [
        *RANDOM,
        Setting("numpy.errors", np.geterr, lambda state: np.seterr(**state)),
        Setting("numpy.printing", np.get_printoptions, lambda state: np.set_printoptions(**state)),
        Setting("sys.recursion", sys.getrecursionlimit, sys.setrecursionlimit),
        Setting("decimal", lambda: ByValue(decimal.getcontext()), decimal.setcontext),
        Setting("locale", lambda: locale.setlocale(locale.LC_ALL), _write_locale),
        Setting("csv", csv.field_size_limit, csv.field_size_limit),
        Setting("socket", socket.getdefaulttimeout, socket.setdefaulttimeout),
        Setting("multiprocessing", _read_start_method, _write_start_method),
        Setting("warnings", _read_filters, _write_filters),
        Setting("logging", _read_logging, _write_logging),
        *framework_objects.settings(),
    ]
    return found + [setting for setting in _OPTIONAL if setting.name in sys.modules]


def write(states: dict[str, Any]) -> list[str]:
    """Apply settings by name, and return a note for each one that failed."""
    _import_frameworks(states)
    return _apply({setting.name: setting for setting in (*current(), *_OPTIONAL)}, states)


def _import_frameworks(states: dict[str, Any]) -> None:
    for name in states:
        if (package := name.partition(".")[0]) in frameworks.PACKAGES:
            names.resolve(package)


def _apply(known: dict[str, Setting], states: dict[str, Any]) -> list[str]:
    notes = []
    for name, state in states.items():
        try:
            known[name].write(state)
        except Exception as error:  # For example, a device may already be in use.
            cause = faults.handle(error, is_expected=True)
            notes.append(f"The settings of `{name}` did not cross: {cause}")
    return notes


def _write_locale(name: str) -> None:
    locale.setlocale(locale.LC_ALL, name)


def _read_start_method() -> str | None:
    return multiprocessing.get_start_method(allow_none=True)


def _write_start_method(method: str | None) -> None:
    multiprocessing.set_start_method(method, force=True)


def _read_filters() -> tuple[Any, ...]:
    # Categories are sent by name, because importing every library with a filter takes seconds.
    return tuple(
        (action, text, kind if is_users(kind.__module__) else _name(kind), module, line)
        for action, text, kind, module, line in warnings.filters
    )


def _name(cls: Any) -> tuple[str, str]:
    return cls.__module__, cls.__qualname__


def _write_filters(filters: tuple[Any, ...]) -> None:
    usable = []
    for action, text, kind, module, line in filters:
        if isinstance(kind, tuple):
            try:
                kind = names.resolve(*kind) if kind[0] in sys.modules else None
            except AttributeError:
                kind = None
        if kind is not None:
            usable.append((action, text, kind, module, line))
    # Keep the filters of libraries that the other process never imported.
    theirs = {entry[2] for entry in filters} | {entry[2] for entry in usable}
    kept = [
        entry
        for entry in warnings.filters
        if entry[2].__module__ != "builtins" and not theirs & {entry[2], _name(entry[2])}
    ]
    warnings.resetwarnings()
    warnings.filters[:] = [*usable, *kept]  # type: ignore[index]


def _read_logging() -> tuple[Any, ...]:
    root = logging.getLogger()
    loggers = [root, *(x for x in root.manager.loggerDict.values() if type(x) is logging.Logger)]
    return root.manager.disable, tuple(
        (log.name, log.level, log.propagate, log.disabled, tuple(_users_handlers(log)))
        for log in loggers
        if log.level or log.disabled or log.handlers or log is root
    )


def _users_handlers(logger: logging.Logger) -> list[logging.Handler]:
    # A library sets up its own logger's handlers when it is imported.
    package = logger.name.partition(".")[0]
    if (package in sys.modules and not is_users(package)) or package == "IPKernelApp":
        return []
    return [handler for handler in logger.handlers if not _is_library_handler(handler)]


def _is_library_handler(handler: logging.Handler) -> bool:
    module = type(handler).__module__
    return not (module in ("logging", "logging.handlers") or is_users(module))


def _write_logging(state: tuple[Any, ...]) -> None:
    disabled_up_to, loggers = state
    logging.disable(disabled_up_to)
    for name, level, propagate, disabled, handlers in loggers:
        logger = logging.getLogger(name)
        logger.setLevel(level)
        logger.propagate, logger.disabled = propagate, disabled
        old = _users_handlers(logger)
        logger.handlers = [*(each for each in logger.handlers if each not in old), *handlers]


def _read_matplotlib() -> tuple[Any, ...]:
    # This uses dict's own items(), because asking rcParams for the backend would start one.
    params = dict.items(sys.modules["matplotlib"].rcParams)
    return tuple(item for item in params if item[0] != "backend")


def _write_matplotlib(params: tuple[Any, ...]) -> None:
    def apply(matplotlib: Any) -> None:
        dict.update(matplotlib.rcParams, params)

    _now_or_on_import("matplotlib", apply)


def _read_pandas() -> tuple[Any, ...]:
    pandas = sys.modules["pandas"]
    with warnings.catch_warnings(action="ignore"):  # Deprecated options warn.
        return tuple(_options_in(pandas.options, ""))


def _options_in(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for name in dir(group):
        if type(value := getattr(group, name)) is type(group):
            yield from _options_in(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _write_pandas(options: tuple[Any, ...]) -> None:
    def apply(pandas: Any) -> None:
        own = dict(_read_pandas())
        with warnings.catch_warnings(action="ignore"):
            for name, value in options:
                if name in own and value != own[name]:
                    pandas.set_option(name, value)

    _now_or_on_import("pandas", apply)


def _now_or_on_import(package: str, apply: Any) -> None:
    wrapt.register_post_import_hook(apply, package)


_OPTIONAL = [
    *all_tools.SETTINGS,
    Setting(
        "sklearn",
        lambda: sys.modules["sklearn"].get_config(),
        lambda state: _now_or_on_import("sklearn", lambda sklearn: sklearn.set_config(**state)),
    ),
    Setting("matplotlib", _read_matplotlib, _write_matplotlib),
    Setting("pandas", _read_pandas, _write_pandas),
]
