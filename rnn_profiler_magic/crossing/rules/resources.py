"""Makes the recipes for objects that belong to a process: files, locks, generators and so on."""

from __future__ import annotations

import _thread
import csv
import gc
import inspect
import io
import os
import stat
import sys
import threading
import types
import weakref
from typing import Any

from rnn_profiler_magic.common.recipe import CannotCross, Recipe, Rule, fetched, nothing
from rnn_profiler_magic.crossing.rules import objects
from rnn_profiler_magic.crossing.rules.names import resolve

_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)


def rules(in_kernel: bool) -> list[tuple[type, Rule]]:
    found: list[tuple[type, Rule]] = [
        *((cls, _file) for cls in _FILES),
        (type(csv.writer(io.StringIO())), _csv_writer),
        (type(threading.Lock()), _lock),
        (type(threading.RLock()), lambda _: Recipe(threading.RLock)),
        (_thread._local, _thread_local),
        (threading.Thread, _thread_object),
        (weakref.ref, _weak_reference),
        *((cls, _weak_proxy) for cls in weakref.ProxyTypes),
        (types.GeneratorType, fetched if in_kernel else _generator_from_cell),
        (types.TracebackType, lambda _: Recipe(nothing)),
        (BaseException, objects.exception),
    ]
    if stream := getattr(sys.modules.get("ipykernel.iostream"), "OutStream", None):
        found.append((stream, lambda out: Recipe(resolve, ("sys", out.name))))
    if shell := sys.modules.get("IPython.core.interactiveshell"):
        found.append((shell.InteractiveShell, lambda _: Recipe(resolve("IPython", "get_ipython"))))
    return found


def _thread_object(thread: Any) -> Recipe:
    raise CannotCross("a thread cannot leave its process")


def _file(file: Any) -> Recipe:
    """Open the same file again, at the same position."""
    path, mode = file.name, file.mode
    if file.closed:
        text = (file.encoding, file.errors) if isinstance(file, io.TextIOWrapper) else (None, None)
        return Recipe(_closed_file, (path, mode, *text), _fill_file, None)
    status = os.fstat(file.fileno())
    if isinstance(path, int) or not (stat.S_ISREG(status.st_mode) or path == os.devnull):
        raise CannotCross("it is not a regular file with a name")
    if not os.path.samestat(status, os.stat(path)):
        raise CannotCross("its name now belongs to another file")
    if file.writable():
        file.flush()
    args = (path, os.path.abspath(path), mode, _options_of(file))
    return Recipe(_open_file, args, _fill_file, file.tell())


def _options_of(file: Any) -> tuple[tuple[str, Any], ...]:
    """Return the further arguments of `open` that give a file like this one."""
    if not isinstance(file, io.TextIOWrapper):
        return (("buffering", 0 if isinstance(file, io.FileIO) else -1),)
    # A file's `newline` can be read only through the garbage collector, which lists it between the
    # encoding and the errors.
    texts = [each for each in gc.get_referents(file) if type(each) is str]
    between = texts[texts.index(file.encoding) + 1 : texts.index(str(file.errors))]
    return (
        ("encoding", file.encoding),
        ("errors", file.errors),
        ("newline", next((x for x in between if x in ("", "\n", "\r", "\r\n")), None)),
        ("buffering", 1 if file.line_buffering else -1),
    )


def _open_file(name: Any, path: str, mode: str, options: Any) -> Any:
    def keep_contents(_: Any, flags: int) -> int:
        return os.open(path, flags & ~(os.O_TRUNC | os.O_EXCL))

    return open(name, mode, opener=keep_contents, **dict(options))


def _closed_file(name: Any, mode: str, encoding: Any, errors: Any) -> Any:
    options = {"encoding": encoding, "errors": errors}
    return _open_file(str(name) if isinstance(name, int) else name, os.devnull, mode, options)


def _fill_file(file: Any, position: int | None) -> None:
    if position is None:
        file.close()
    else:
        file.seek(position)


def _csv_writer(writer: Any) -> Recipe:
    # The writer's file can be found only through the garbage collector.
    file = next(held.__self__ for held in gc.get_referents(writer) if hasattr(held, "__self__"))
    options = {
        name: getattr(writer.dialect, name) for name in dir(writer.dialect) if name[0] != "_"
    }
    return Recipe(_make_csv_writer, (file, options))


def _make_csv_writer(file: Any, options: dict[str, Any]) -> Any:
    return csv.writer(io.StringIO() if getattr(file, "closed", False) else file, **options)


def _generator_from_cell(generator: Any) -> Recipe:
    """Send a generator that has not started as the call that made it."""
    if inspect.getgeneratorstate(generator) != inspect.GEN_CREATED:
        return fetched(generator)
    code, values = generator.gi_code, generator.gi_frame.f_locals
    closure = tuple(types.CellType(values[name]) for name in code.co_freevars)
    function = types.FunctionType(code, generator.gi_frame.f_globals, closure=closure)
    names = inspect.getargs(code)
    positional = (
        *(values[name] for name in names.args[: code.co_argcount]),
        *values.get(names.varargs, ()),
    )
    keywords = {name: values[name] for name in names.args[code.co_argcount :]} | values.get(
        names.varkw, {}
    )
    return Recipe(_call, (function, positional, keywords))


def _call(function: Any, positional: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return function(*positional, **keywords)


def _lock(lock: Any) -> Recipe:
    return Recipe(threading.Lock)


def _thread_local(local: Any) -> Recipe:
    return Recipe(_make_local, (type(local),), _fill_local, tuple(vars(local).items()))


def _make_local(cls: Any) -> Any:
    return cls.__new__(cls)


def _fill_local(local: Any, members: tuple[Any, ...]) -> None:
    vars(local).clear()
    vars(local).update(members)


def _weak_reference(reference: Any) -> Recipe:
    cls = weakref.WeakMethod if isinstance(reference, weakref.WeakMethod) else weakref.ref
    target = reference()
    return Recipe(_dead_reference) if target is None else Recipe(cls, (target,))


def _weak_proxy(proxy: Any) -> Recipe:
    return Recipe(weakref.proxy, (proxy.__repr__.__self__,))


def _dead_reference() -> Any:
    return weakref.ref(set())
