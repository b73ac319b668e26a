"""Finds the libraries that code imports, directly or through local modules that it imports."""

from __future__ import annotations

import ast
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.common.ownership import is_users, is_users_file
from rnn_profiler_magic.crossing.libraries import tested
from rnn_profiler_magic.exactness import sources
from rnn_profiler_magic.exactness.obstacle import Obstacle, known_names
from rnn_profiler_magic.exactness.sources import Source, is_within, last_name

_IMPORTERS = ("import_module", "__import__")
_RUNS_OTHER_CODE = ("runpy", "importlib.reload", "importlib.spec_from_file_location")


def uses(library: str) -> Obstacle:
    return Obstacle(f"this cell uses {library}")


def with_new_local_modules(code: list[Source]) -> list[Source]:
    """Return the code, followed by each local module that it would be the first to import."""
    found, seen = list(code), set[Path]()
    folders: dict[Source, Path] = {}
    for source in found:
        for level, name in _imports(source):
            if level:
                above = folders.get(source)
                files = _files_in(above.parents[level - 1], name) if above else []
            else:
                files = _new_local_files(name)
            for file in sorted(set(files) - seen):
                seen.add(file)
                if module := sources.of_file(str(file)):
                    folders[module] = file
                    found.append(module)
    return found


def obstacles(code: list[Source]) -> Iterator[Obstacle]:
    paths = [path for source in code for _, path in source.references()]
    moves_path = any(is_within(x, "sys.path") or is_within(x, "os.chdir") for x in paths)
    for source in code:
        for name in (name for level, name in _imports(source) if not level):
            if (library := tested.untested(name)) is None or _new_local_files(name):
                continue
            if library != "google" and _exists(name):  # `google` alone is only a folder.
                yield uses(library)
            elif moves_path and not _exists(name):
                yield Obstacle(f"this cell changes the path that {library} is imported from")
        for call in source.all(ast.Call):
            if last_name(call.func) in _IMPORTERS and _imported_by(call) is None:
                yield Obstacle("this cell imports a module whose name is known only when it runs")
    for name in _RUNS_OTHER_CODE + known_names("run_other_code"):
        if any(is_within(path, name) for path in paths):
            yield Obstacle(f"this cell runs other code through `{name}`")


def _imports(source: Source) -> Iterator[tuple[int, str]]:
    """Yield each imported name that may be a module, after the number of its leading dots."""
    for node in source.nodes:
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (".".join(filter(None, (node.module, x.name))) for x in node.names)
            yield from ((node.level, name) for name in names)
        elif isinstance(node, ast.Call) and (name := _imported_by(node)):
            yield 0, name


def _imported_by(call: ast.Call) -> str | None:
    """Return the module that a call such as `import_module("a")` names with a literal."""
    first = call.args[0] if call.args and last_name(call.func) in _IMPORTERS else None
    return str(first.value) if isinstance(first, ast.Constant) else None


def _exists(name: str) -> bool:
    package = name.partition(".")[0]
    return sys.modules.get(package) is not None or bool(_places(package))


def _places(package: str) -> list[str]:
    """Return the package's folders or the module's file, without importing anything."""
    with faults.expected():  # The name may not be a module's.
        if spec := importlib.util.find_spec(package):
            return [*(spec.submodule_search_locations or filter(None, [spec.origin]))]
    return []


def _new_local_files(name: str) -> list[Path]:
    package = name.partition(".")[0]
    if package == "__main__" or (package in sys.modules and not is_users(package)):
        return []
    places = [Path(x) for x in _places(package) if Path(x).is_absolute() and is_users_file(x)]
    loaded = {
        getattr(sys.modules[x], "__file__", None) for x in _prefixes(name) if x in sys.modules
    }
    return [x for place in places for x in _files_in(place.parent, name) if str(x) not in loaded]


def _prefixes(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]


def _files_in(folder: Path, name: str) -> list[Path]:
    """Return the files that Python would run to import `name` from this folder."""
    stems = (folder.joinpath(*prefix.split(".")) for prefix in _prefixes(name))
    files = (file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")))
    return [file for file in files if file.is_file()]
