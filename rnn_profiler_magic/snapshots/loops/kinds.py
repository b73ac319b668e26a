"""The kinds of object that a snapshot of a loop can hold, and those that it leaves out.

A framework adds its own in its part `saved_kinds`, which may define any of these tuples:

    KINDS                 its kinds, which are tried before the general ones here
    WITHOUT_EFFECT        its modules whose other objects do not affect training, and are left out
    WITHOUT_HIDDEN_STATE  its packages whose objects may be left out if no kind holds them
    TRAINERS              the modules of trainers, whose state is not all in their attributes
    COMPILERS             its modules whose objects wrap a function of the user's
    VALUE_CLASSES         its classes of immutable values, for `values.py`
"""

from __future__ import annotations

import collections
import functools
import json
import random
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from rnn_profiler_magic.common import digests
from rnn_profiler_magic.common.entries import Entries
from rnn_profiler_magic.common.errors import Unsupported
from rnn_profiler_magic.common.ownership import is_users, is_users_code
from rnn_profiler_magic.common.recipe import members, set_attributes
from rnn_profiler_magic.common.saved_kind import Dump, Kind
from rnn_profiler_magic.seam import frameworks
from rnn_profiler_magic.snapshots import randomness

ATOMS = frozenset({type(None), bool, int, float, str})
# Training does not depend on these packages' objects, which only show, log, or never change.
_WITHOUT_EFFECT = (
    *("matplotlib", "seaborn", "plotly", "livelossplot", "tqdm", "rich", "IPython", "ipykernel"),
    *("ipywidgets", "logging", "mlflow", "wandb", "tensorboard", "tensorboardX", "tempfile"),
    *("threading", "multiprocessing", "concurrent", "io", "_io", "csv", "re"),
    *("pyarrow", "polars", "h5py", "PIL", "tokenizers", "sentencepiece", "rnn_profiler_magic"),
)
_IMMUTABLE_TYPE = 1 << 8  # Only classes that are written in C have this flag.


def available() -> dict[str, Kind]:
    """Return the kinds by their names. An object's kind is the first one that holds it."""
    general: list[Kind] = [Items(), Mapping(), Array(), Table(), RandomGenerator()]
    general += (Code(), Cell(), LocalModule(), Instance())
    found = _Kinds()
    for kind in (*of_frameworks("KINDS"), *general):
        found.setdefault(type(kind).__name__, kind)
    return found


class _Kinds(dict[str, Kind]):
    def __missing__(self, name: str) -> Kind:
        raise Unsupported("a framework that the snapshot needs is not imported yet")


def of_frameworks(name: str) -> tuple[Any, ...]:
    """Join the frameworks' tuples of this name.

    A framework comes before those that it is built on, since its objects may be theirs too.
    """
    loaded = frameworks.loaded_rows()
    # A loop may import a framework, so its kinds are there beforehand wherever they can be.
    usable = (x for x in frameworks.FRAMEWORKS if x in loaded or not x.kinds_import_it)
    parts = reversed([x.part("saved_kinds") for x in usable])
    return tuple(each for part in parts for each in getattr(part, name, ()))


def _is_from(value: Any, packages: tuple[str, ...]) -> bool:
    return f"{type(value).__module__}.".startswith(tuple(f"{each}." for each in packages))


def hides_its_state(value: Any) -> bool:
    """True if the loop may change this object, which has no kind, in ways that cannot be read."""
    if isinstance(value, Iterator) and not hasattr(value, "write"):
        return not getattr(value, "_persistent_workers", False)  # These restart in each epoch.
    package = str(type(value).__module__).partition(".")[0]
    if package in sys.stdlib_module_names or _is_from(value, _WITHOUT_EFFECT) or _is_named(value):
        return False
    harmless = of_frameworks("WITHOUT_EFFECT") + of_frameworks("WITHOUT_HIDDEN_STATE")
    return not _is_from(value, ("numpy", "pandas", *harmless))


def _is_named(value: Any) -> bool:
    """True for a class, a module or a function."""
    return issubclass(type(value), type | types.ModuleType | types.FunctionType)


class Items(Kind):
    def holds(self, value: Any) -> bool:
        return issubclass(type(value), list | set | collections.deque)

    def parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        return [("items", frozenset(value) if isinstance(value, set) else tuple(value))]

    def dump(self, value: Any, is_new: bool) -> Dump:
        return Dump(getattr(value, "maxlen", None))

    def make(self, cls: Any, dump: Dump) -> Any:
        return cls.__new__(cls) if dump.facts is None else cls((), dump.facts)

    def assign(self, value: Any, name: Any, part: Any) -> None:
        value.clear()
        (value.update if isinstance(value, set) else value.extend)(part)


class Mapping(Kind):
    """A dict. Each key is wrapped in a tuple, so that it cannot be taken for an attribute."""

    def holds(self, value: Any) -> bool:
        return issubclass(type(value), dict)

    def parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        yield from (((key,), each) for key, each in value.items())
        if isinstance(value, collections.defaultdict):
            yield "default_factory", value.default_factory
        if (own := getattr(value, "__dict__", value)) is not value:
            yield from own.items()

    def make(self, cls: Any, dump: Dump) -> Any:
        return cls.__new__(cls)

    def assign(self, value: Any, name: Any, part: Any) -> None:
        if type(name) is tuple:
            value[name[0]] = part
        else:
            object.__setattr__(value, name, part)

    def remove(self, value: Any, name: Any) -> None:
        if type(name) is tuple:
            value.pop(name[0])
        else:
            vars(value).pop(name)


class Array(Kind):
    def holds(self, value: Any) -> bool:
        return issubclass(type(value), np.ndarray)

    def digest(self, value: Any) -> str:
        return f"{value.shape} {digests.of_array(np.asarray(value))}"

    def is_reused(self, value: Any) -> bool:
        return False  # It may be a view of the data.

    def dump(self, value: Any, is_new: bool) -> Dump:
        if isinstance(value, np.ma.MaskedArray):
            raise Unsupported("it has a mask")
        return Dump(None, (storable(value),))

    def make(self, cls: Any, dump: Dump) -> Any:
        return dump.arrays[0].copy()

    def load(self, value: Any, dump: Dump) -> None:
        if value.flags.writeable:  # Otherwise it is a view, which changes with its base.
            value[...] = dump.arrays[0]


def storable(array: Any) -> Any:
    """Return a copy of the array. Raise Unsupported if it holds objects other than plain values."""
    if array.dtype.hasobject and not ATOMS.issuperset(map(type, array.flat)):
        raise Unsupported("it holds objects")
    return np.array(array)


class Table(Kind):
    """A DataFrame or Series of pandas."""

    def holds(self, value: Any) -> bool:
        return _is_from(value, ("pandas",)) and hasattr(type(value), "iloc")

    def digest(self, value: Any) -> str:
        rows = value.iloc[:: 1 + len(value) // 4096]
        try:
            found = digests.of_array(sys.modules["pandas"].util.hash_pandas_object(rows).to_numpy())
        except TypeError:  # Its cells hold lists.
            found = 0
        return f"{value.shape} {found}"

    def is_reused(self, value: Any) -> bool:
        return False

    def dump(self, value: Any, is_new: bool) -> Dump:
        frame = value.to_frame() if value.ndim == 1 else value
        columns = [frame.index, frame.columns, *(column for _, column in frame.items())]
        names = [frame.index.name, frame.columns.name, getattr(value, "_name", None)]
        facts = [storable(np.array(names, object)).tolist(), [str(x.dtype) for x in columns]]
        return Dump(facts, tuple(storable(each.to_numpy()) for each in columns))

    def make(self, cls: Any, dump: Dump) -> Any:
        pandas, (names, dtypes) = sys.modules["pandas"], dump.facts
        index, labels, *columns = (
            pandas.Series(array, dtype=dtype)
            for array, dtype in zip(dump.arrays, dtypes, strict=True)
        )
        frame = pandas.DataFrame(dict(enumerate(columns)), range(len(index)))
        frame.index, frame.columns = (
            pandas.Index(index, name=names[0]),
            pandas.Index(labels, name=names[1]),
        )
        return frame.iloc[:, 0].rename(names[2]) if issubclass(cls, pandas.Series) else frame

    def load(self, value: Any, dump: Dump) -> None:
        type(value).__init__(value, self.make(type(value), dump))


class RandomGenerator(Kind):
    def holds(self, value: Any) -> bool:
        return type(value) in (random.Random, np.random.RandomState, np.random.Generator)

    def parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        if type(value) is random.Random:
            state: Any = value.getstate()
        elif type(value) is np.random.RandomState:
            state = value.get_state(legacy=False)
        else:
            state = value.bit_generator.state
        return [("state", json.dumps(randomness.encoded(state)))]

    def dump(self, value: Any, is_new: bool) -> Dump:
        return Dump(type(value) is np.random.Generator and type(value.bit_generator).__name__)

    def make(self, cls: Any, dump: Dump) -> Any:
        return cls(getattr(np.random, dump.facts)()) if dump.facts else cls()

    def assign(self, value: Any, name: Any, part: Any) -> None:
        state = randomness.decoded(json.loads(part))
        if type(value) is np.random.Generator:
            value.bit_generator.state = state
        else:
            (value.setstate if type(value) is random.Random else value.set_state)(state)


class Code(Kind):
    """A function or class. It is not saved, but the state that it refers to is.

    An example of such state is a model in a closure.
    """

    _WRAPPERS = (types.MethodType, functools.partial, staticmethod, classmethod, property)
    _LEADING_ON = ("__self__", "__func__", "func", "args", "fget", "__wrapped__", "__defaults__")

    def __init__(self) -> None:
        self._compilers = of_frameworks("COMPILERS")

    def holds(self, value: Any) -> bool:
        is_wrapper = isinstance(value, types.FunctionType) and hasattr(value, "__wrapped__")
        if is_users_code(value) or is_wrapper or type(value) in self._WRAPPERS:
            return True
        return _is_from(value, self._compilers) and hasattr(value, "__wrapped__")

    def parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        if isinstance(value, type):
            own = vars(value).items()
            yield from ((k, v) for k, v in own if k[0] != "_" and not callable(v))
            yield "(code)", (*value.__bases__, *(v for _, v in own if self.holds(v)))
            return
        yield "(code)", tuple(getattr(value, name, None) for name in self._LEADING_ON)
        yield "(keywords)", tuple(getattr(value, "keywords", {}).values())
        if type(value) is types.FunctionType and is_users_code(value):
            yield "(closure)", value.__closure__
            yield "(module)", sys.modules.get(value.__globals__["__name__"])

    def why_not_made(self, value: Any) -> str:
        return "it is code"

    def assign(self, value: Any, name: Any, part: Any) -> None:
        setattr(value, name, part)

    def remove(self, value: Any, name: Any) -> None:
        delattr(value, name)


class Cell(Kind):
    """A variable of a closure."""

    def holds(self, value: Any) -> bool:
        return type(value) is types.CellType

    def parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        return [] if value == types.CellType() else [("value", value.cell_contents)]

    def assign(self, value: Any, name: Any, part: Any) -> None:
        value.cell_contents = part

    def remove(self, value: Any, name: Any) -> None:
        del value.cell_contents


class LocalModule(Kind):
    def holds(self, value: Any) -> bool:
        is_module = type(value) is types.ModuleType
        return is_module and value.__name__ != "__main__" and is_users(value.__name__)

    def parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        return [(k, v) for k, v in vars(value).items() if not k.startswith("__")]

    def why_not_made(self, value: Any) -> str:
        return "it is a module"


class Instance(Kind):
    """Any object whose state is all in its attributes."""

    def __init__(self) -> None:
        self._others = _WITHOUT_EFFECT + of_frameworks("WITHOUT_EFFECT") + of_frameworks("TRAINERS")

    def holds(self, value: Any) -> bool:
        if _is_from(value, self._others) or _is_named(value):
            return False
        creators = (x for x in type(value).__mro__ if "__new__" in vars(x))
        native = next(x for x in creators if type(vars(x)["__new__"]) is types.BuiltinFunctionType)
        is_written_in_c = type(value).__flags__ & _IMMUTABLE_TYPE
        return native is types.SimpleNamespace or (native is object and not is_written_in_c)

    def parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        return [*members(value).items(), ("(class)", type(value))]

    def make(self, cls: Any, dump: Dump) -> Any:
        return (cls if issubclass(cls, types.SimpleNamespace) else object).__new__(cls)

    def assign(self, value: Any, name: Any, part: Any) -> None:
        set_attributes(value, Entries.of(members(value) | {name: part}))

    def remove(self, value: Any, name: Any) -> None:
        set_attributes(value, Entries.of({k: v for k, v in members(value).items() if k != name}))
