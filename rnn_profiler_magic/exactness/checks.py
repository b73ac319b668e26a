"""Runs all the checks, at three moments before a cell starts. The cheapest come first."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from rnn_profiler_magic.crossing import reach
from rnn_profiler_magic.crossing.kernel_end import Sent
from rnn_profiler_magic.crossing.libraries import tested
from rnn_profiler_magic.crossing.libraries.sites import Site, package_of
from rnn_profiler_magic.crossing.needs import Needs
from rnn_profiler_magic.crossing.shipment import SHELLS_OWN, Arrival
from rnn_profiler_magic.exactness import (
    imports,
    process_bound,
    set_order,
    shared_memory,
    sources,
    switch_calls,
    under_way,
)
from rnn_profiler_magic.exactness.obstacle import Obstacle, framework_checks
from rnn_profiler_magic.seam import framework_objects, frameworks

_PICKLING = ("__reduce__", "__reduce_ex__", "__deepcopy__", "__copy__")


def of_text(cell: ast.Module, namespace: Mapping[str, Any]) -> Iterator[Obstacle]:
    """Yield the obstacles that show in the cell's own text, before a child is started."""
    yield from _untested_variables({x: namespace.get(x) for x in reach.of_cell(cell).names})
    own = sources.of_cell(cell, namespace)
    yield from imports.obstacles(own)
    for source in own:
        yield from process_bound.obstacles(source)
        yield from switch_calls.of_code(source)
        yield from process_bound.of_the_cell_itself(source)
        yield from shared_memory.of_the_cell_itself(source)


def of_objects(cell: ast.Module, sent: Sent) -> Iterator[Obstacle]:
    """Yield the obstacles that show once everything that the cell reaches has been packed."""
    needs = sent.possible
    yield from (imports.uses(name) for number, name in sent.untested.items() if number in needs)
    yield from _untested_variables(needs.variables())
    yield from _stuck(sent.failures, sent)
    for reasons, is_certain in ((sent.differing, True), (sent.doubts, False)):
        for number in filter(needs.__contains__, reasons):
            yield Obstacle(f"{_place(needs, number)} {reasons[number]}", is_certain)
    for number, names in sent.left_out.items():
        used = [x for x in names if x in needs.code.attributes and not x.startswith("_")]
        if used and number in needs and (place := _place(needs, number)).is_exact:
            yield Obstacle(f"{place} would lose `{used[0]}`, which its pickling leaves out")
    yield from _modes(needs)

    own = sources.of_cell(cell, needs.table.namespace)
    functions = filter(None, map(sources.of_function, needs.functions))
    code = imports.with_new_local_modules([*own, *functions])
    yield from imports.obstacles(code)
    for source in code[len(own) :]:
        yield from process_bound.obstacles(source)
        yield from switch_calls.of_code(source)
    yield from set_order.obstacles(code, needs)
    yield from shared_memory.obstacles(code, needs)
    yield from under_way.of_generators(code, needs)
    yield from under_way.of_threads(needs)
    for check in (*framework_checks("in_traces"), *framework_checks("in_gradients")):
        yield from check(code, needs)


def of_arrival(arrival: Arrival, sent: Sent) -> Iterator[Obstacle]:
    """Yield the obstacles that show once the child has built its copies."""
    yield from _stuck(arrival.not_rebuilt, sent)
    yield from (Obstacle(x[0].lower() + x[1:].rstrip(".")) for x in arrival.problems)
    packages = packages_of(sent.possible)
    for site, source in sorted(arrival.lacked_patches.items()):
        library = tested.untested(source, allows_parts=True)
        if library and _may_use(sent.possible.code, packages, site):
            yield Obstacle(f"{library} has changed `{site}` in the kernel")


def _untested_variables(variables: Mapping[str, Any]) -> Iterator[Obstacle]:
    for name in sorted(variables.keys() - SHELLS_OWN):
        value = variables[name]
        # A library's function may return an object of one of its parts, such as a JAX array.
        is_code = callable(value) or type(value) is type(sys)
        if library := tested.untested(tested.home_of(value), allows_parts=not is_code):
            yield imports.uses(library)


def _place(needs: Needs, number: int) -> Any:
    return needs.place(needs.table.objects[number])


def _stuck(failures: Mapping[int, str], sent: Sent) -> Iterator[Obstacle]:
    """Yield an obstacle for each needed object that failed to cross, the certain ones first."""
    for needs in (sent.certain, sent.possible):
        for number in filter(needs.__contains__, failures):
            name = _place(needs, number).naming(needs.table.objects[number])
            reason = f"{name} cannot cross to another process: {failures[number]}"
            yield Obstacle(reason, is_certain=needs is sent.certain)


def _modes(needs: Needs) -> Iterator[Obstacle]:
    """Yield an obstacle for each global mode of the kernel that the child cannot be put in."""
    packages = packages_of(needs)
    for framework in frameworks.loaded():
        if framework in packages and (switch := framework_objects.uncarried_switch(framework)):
            yield Obstacle(f"{switch} is on in the kernel, and cannot be copied to another process")
    if not packages.isdisjoint(frameworks.PACKAGES):
        yield from switch_calls.of_earlier_cells(needs.table.namespace, packages)
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot and pyplot.get_fignums() and packages & {"matplotlib", "seaborn"}:
        yield Obstacle("an earlier cell has left a pyplot figure open")


def packages_of(needs: Needs) -> set[str]:
    """Return the packages that the cell imports, or whose objects it reaches."""
    found = set(map(package_of, {*needs.code.imports, *map(tested.home_of, needs.objects())}))
    for package in found.intersection(frameworks.PACKAGES):
        if part := frameworks.of_package(package).part("obstacles"):
            found.update(part.NAMES.runs_on)
    return found


def _may_use(code: reach.Reach, packages: set[str], site: Site) -> bool:
    """Return whether the cell names what was patched, or uses a library that may call it."""
    package = package_of(site.module)
    if site.path[-1] in _PICKLING:
        return bool(code.attributes & {"dump", "dumps", "copy", "deepcopy"})
    is_named = site.path[-1] in code.attributes
    return package in packages and (is_named or package not in sys.stdlib_module_names)
