"""Lets the child call functions that stayed in the kernel, such as a generator's next()."""

from __future__ import annotations

import io
import pickle
import traceback
from collections.abc import Callable
from typing import Any

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.crossing import settings
from rnn_profiler_magic.crossing.parcel import ObjectTable


def caller(table: ObjectTable, position: int, ask: Callable[[bytes], bytes]) -> Callable[..., Any]:
    """Return the child's stand-in for the kernel's function at `position`."""

    def call(*args: Any) -> Any:
        # The random generators go along, since a plain cell would share them with the function.
        states = [setting.read() for setting in settings.RANDOM]
        result, error, changed = _load(table, ask(pickle.dumps((position, args, states))))
        for index, state in changed:
            settings.RANDOM[index].write(state)
        if error is not None:
            raise error
        return result

    return call


def serve(table: ObjectTable, request: bytes) -> bytes:
    """Run the child's call in the kernel, with the child's random generators, and answer it."""
    position, args, states = pickle.loads(request)
    own = [setting.read() for setting in settings.RANDOM]
    result = error = None
    for setting, state in zip(settings.RANDOM, states, strict=True):
        setting.write(state)
    before = [pickle.dumps(setting.read()) for setting in settings.RANDOM]
    try:
        result = table.kernel_functions[position](*args)
    except BaseException as raised:  # The cell gets the error, whatever it is.
        error = raised
        error.add_note(
            "Raised in the kernel:\n" + "".join(traceback.format_tb(error.__traceback__))
        )
    after = [setting.read() for setting in settings.RANDOM]
    for setting, state in zip(settings.RANDOM, own, strict=True):
        setting.write(state)
    changed = [(i, state) for i, state in enumerate(after) if pickle.dumps(state) != before[i]]
    try:
        return _dump(table, (result, error, changed))
    except Exception as problem:
        faults.handle(problem, is_expected=True)
        text = f"an item from the kernel cannot cross ({error or problem}); use --in-process"
        return _dump(table, (None, RuntimeError(text), []))


def _dump(table: ObjectTable, value: Any) -> bytes:
    class Pickler(pickle.Pickler):
        def persistent_id(self, obj: Any) -> int | None:
            return table.numbers.get(id(obj)) if isinstance(obj, type) else None

    stream = io.BytesIO()
    Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(value)
    return stream.getvalue()


def _load(table: ObjectTable, data: bytes) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return table.objects[number]

    return Unpickler(io.BytesIO(data)).load()
