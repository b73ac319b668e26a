"""Finds code that acts on the kernel's process, or makes an object that could not come back."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator

from rnn_profiler_magic.crossing.reach import SHELL_CALLS
from rnn_profiler_magic.exactness import sources
from rnn_profiler_magic.exactness.obstacle import Obstacle, known_names
from rnn_profiler_magic.exactness.sources import Source, is_within, last_name

# The effect of these lasts only in the calling process, or they need the kernel's own state.
_ACT_ON_THE_PROCESS = (
    *("sqlite3.connect", "atexit.register", "resource.setrlimit", "os.umask", "os.nice"),
    *("fcntl.flock", "fcntl.lockf", "tracemalloc.start", "sys.settrace", "sys.setprofile"),
    *("asyncio.create_task", "asyncio.ensure_future", "asyncio.get_event_loop"),
    *("asyncio.get_running_loop", "pdb", "rnn_profiler_magic.last_run"),
    *(f"google.colab.{x}" for x in ("output", "widgets", "auth", "runtime", "data_table")),
)
# The objects that these make belong to their process. That matters only if the code keeps them.
_CANNOT_COME_BACK = (
    *("socket.socket", "socket.create_connection", "shelve.open", "dbm.open", "mmap.mmap"),
    *("threading.Thread", "threading.Timer", "subprocess.Popen", "os.popen"),
    *("concurrent.ThreadPoolExecutor", "concurrent.ProcessPoolExecutor"),
    *(f"multiprocessing.{x}" for x in ("Process", "Pool", "ThreadPool", "Manager", "Queue")),
    *("gzip.open", "bz2.open", "lzma.open", "zipfile.ZipFile", "tarfile.open"),
    *("tempfile.TemporaryFile", "h5py.File", "pandas.HDFStore", "pandas.ExcelWriter"),
)
_MAGICS_FOR_ANY_PROCESS = sources.PYTHON_MAGICS | {
    *("sx", "system", "env", "set_env", "cd", "pwd", "ls", "cat", "cp", "mv", "rm", "mkdir"),
    *("who", "whos", "who_ls", "writefile", "bash", "sh"),
}
_HOLDERS = (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.IfExp, ast.BoolOp, ast.Starred, ast.keyword)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)
_KEEP_THEIR_ARGUMENTS = {"append", "add", "extend", "update", "partial", "dict"}
_IN_THE_BACKGROUND = re.compile(r"(?<!&)&\s*$")


def obstacles(source: Source) -> Iterator[Obstacle]:
    act_on_the_process = _ACT_ON_THE_PROCESS + known_names("act_on_the_process")
    cannot_come_back = _CANNOT_COME_BACK + known_names("cannot_come_back")
    for node, path in source.references():
        for name in act_on_the_process:
            if is_within(path, name):
                yield Obstacle(
                    f"this cell uses `{ast.unparse(node)}`, which must run in the kernel"
                )
        if any(is_within(path, name) for name in cannot_come_back):
            call = source.parent(node)
            if _is_kept(source, node) or any(map(_is_daemon, getattr(call, "keywords", ()))):
                yield Obstacle(
                    f"the result of `{ast.unparse(node)}` could not come back from another process"
                )
    for name, _ in sources.magics(source):
        if name not in _MAGICS_FOR_ANY_PROCESS:
            yield Obstacle(f"this cell uses `%{name}`, which acts on the kernel")
    for call in source.all(ast.Call):
        called, after = last_name(call.func), last_name(source.parent(call))
        if called == "get_ipython" and after not in (*SHELL_CALLS, "__class__", None):
            yield Obstacle(f"this cell uses `get_ipython().{after}`, which acts on the kernel")
        elif called == "system" and call.args and _IN_THE_BACKGROUND.search(_text(call.args[0])):
            yield Obstacle("this cell starts a command in the background")


def of_the_cell_itself(cell: Source) -> Iterator[Obstacle]:
    """Find `await`, and iterators that the cell keeps.

    Only the top level counts, because a function may use these and be done with them.
    """
    generators = {
        function.name
        for node in cell.nodes
        if isinstance(node, ast.Yield | ast.YieldFrom)
        and isinstance(function := cell.function_around(node), ast.FunctionDef)
    }
    for node in cell.nodes:
        if isinstance(node, ast.Await | ast.AsyncFor | ast.AsyncWith):
            if cell.function_around(node) is None:
                yield Obstacle("this cell uses `await`, which needs the kernel's event loop")
        elif isinstance(node, ast.GeneratorExp | ast.Call):
            name = last_name(node.func) if isinstance(node, ast.Call) else "iter"
            makes_one = name in (*generators, "iter") or _is_generator(cell.scope.get(name or ""))
            if makes_one and cell.function_around(node) is None and _is_kept(cell, node):
                yield Obstacle(
                    f"the iterator `{ast.unparse(node):.60}` could not come back "
                    "from another process"
                )


def _is_generator(function: object) -> bool:
    return type(function) is type(_is_generator) and inspect.isgeneratorfunction(function)


def _is_daemon(keyword: ast.keyword) -> bool:
    return keyword.arg == "daemon" and getattr(keyword.value, "value", True) is not False


def _text(node: ast.expr) -> str:
    """Return the last piece of a string literal or an f-string, or "" for any other node."""
    last = node.values[-1] if isinstance(node, ast.JoinedStr) and node.values else node
    return str(last.value) if isinstance(last, ast.Constant) else ""


def _is_kept(source: Source, node: ast.AST) -> bool:
    """Return whether this expression's value, or the result of calling it, outlasts the cell."""
    parent = source.parent(node)
    match parent:
        case ast.Call(func=function) if function is node:
            return _is_kept(source, parent)
        case ast.Call(func=function) if last_name(function) in _KEEP_THEIR_ARGUMENTS:
            if last_name(function) in ("partial", "dict"):
                return _is_kept(source, parent)
            return isinstance(function, ast.Attribute) and _outlasts(source, function.value)
        case ast.Assign(targets=targets):
            is_unpacked = isinstance(node, ast.GeneratorExp | ast.Call)
            return any(
                _outlasts(source, x)
                for x in targets
                if not (is_unpacked and isinstance(x, ast.Tuple))
            )
        case ast.AnnAssign(target=target) | ast.NamedExpr(target=target):
            return node is parent.value and _outlasts(source, target)
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            is_part = node in (*parent.decorator_list, *getattr(parent, "bases", ()))
            return is_part and _name_outlasts(source, parent, name)
        case ast.Return():
            return True
    return isinstance(parent, (*_HOLDERS, *_COMPREHENSIONS)) and _is_kept(source, parent)


def _outlasts(source: Source, target: ast.expr) -> bool:
    return not isinstance(target, ast.Name) or _name_outlasts(source, target, target.id)


def _name_outlasts(source: Source, place: ast.AST, name: str) -> bool:
    """Return whether the name is a global, or is returned by the function that binds it."""
    if (function := source.function_around(place)) is None:
        return True
    return any(
        name in node.names if isinstance(node, ast.Global) else _returns(node, name)
        for node in ast.walk(function)
    )


def _returns(node: ast.AST, name: str) -> bool:
    value = node.value if isinstance(node, ast.Return) else None
    return any(getattr(each, "id", None) == name for each in getattr(value, "elts", [value]))
