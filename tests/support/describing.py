"""Runs in a kernel, and describes its variables so that two runs can be compared.

Arrays count by their bytes, so equal means bit-identical. An object of an unknown type counts by
all of its state, and two names for one object are told from two equal objects. An object whose
state cannot be read is an error.
"""

import copyreg
import enum
import hashlib
import itertools
import logging
import random
import sys
import types
import weakref
from collections.abc import Iterator

import numpy as np

ATOMS = (int, float, complex, str, bytes, range, slice, np.generic, np.dtype, enum.Enum)
NAMED = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, np.ufunc)
WITHOUT_STATE = ("lock", "RLock", "object", "ellipsis", "PyCapsule", "dtype", "DType", "device")
# Their private attributes hold traces and handles, which belong to a process.
PUBLIC_ONLY = ("tensorflow", "keras", "tf_keras")
TRACES = ("train_function", "test_function", "predict_function", "train_tf_function")


def digest(array):
    if hasattr(array, "get_tensors"):  # Keras 2 lists a vocabulary among the variables
        return [digest(tensor) for tensor in array.get_tensors()]
    array = array.detach() if hasattr(array, "detach") else array
    array = np.asarray(array.numpy() if hasattr(array, "numpy") else array)
    data = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return f"{array.dtype}{array.shape}:{hashlib.md5(data).hexdigest()[:10]}"


def public_name(kind):
    """TensorFlow has private subclasses of these, which tell only how an object was made."""
    bases = {each.__name__ for each in kind.__mro__}
    return min(bases & {"DatasetV2", "BaseResourceVariable"}, default=kind.__name__)


class Describer:
    def __init__(self):
        self.seen = {}

    def of(self, value, path):
        """Yields pairs of a path and what is there."""
        kind = type(value)
        if value is None or issubclass(kind, ATOMS):
            yield path, repr(value)
        elif issubclass(kind, NAMED):
            yield path, getattr(value, "__qualname__", value.__name__)
        elif kind.__name__ in (*WITHOUT_STATE, "KerasTensor", "Missing"):
            yield path, kind.__name__
        elif id(value) in self.seen:
            yield path, f"the same as {self.seen[id(value)][0]}"
        else:
            if not issubclass(kind, tuple | frozenset):
                self.seen[id(value)] = path, value
            yield path, public_name(kind)
            for name, part in self.parts(value):
                yield from self.of(part, f"{path}.{name}")

    def parts(self, value):
        packages = {each.__module__.partition(".")[0] for each in type(value).__mro__}
        bases = {each.__name__ for each in type(value).__mro__}
        if "pandas" in packages and hasattr(value, "to_csv"):
            return {"text": value.to_csv(), "dtypes": str(value.dtypes)}.items()
        if "scipy" not in packages and hasattr(value, "shape") and hasattr(value, "dtype"):
            is_specification = "TypeSpec" in bases
            gradient = value.grad if "torch" in packages and value.is_leaf else None
            return {
                "data": repr(value) if is_specification else digest(value),
                "grad": gradient,
            }.items()
        if isinstance(value, dict):
            own = getattr(value, "__dict__", {}) if packages.isdisjoint(PUBLIC_ONLY) else {}
            return [*enumerate(value.items()), *own.items()]
        if isinstance(value, list | tuple):
            return enumerate(value)
        if isinstance(value, set | frozenset):
            return enumerate(sorted(value, key=repr))
        if isinstance(value, types.MethodType):
            return {"of": value.__self__, "function": value.__func__}.items()
        if isinstance(value, weakref.ref):
            return [("target", value())]
        if isinstance(value, logging.Logger):
            return [("name", value.name)]
        if "DatasetV2" in bases:
            return enumerate(value.take(2))
        if isinstance(value, Iterator):
            return enumerate(itertools.islice(value, 3))
        if not packages.isdisjoint(PUBLIC_ONLY):
            return framework_parts(value)
        return state_of(value)


def framework_parts(value):
    found = {
        k: v for k, v in getattr(value, "__dict__", {}).items() if k[0] != "_" and k not in TRACES
    }
    if hasattr(value, "_flatten_layers"):
        found = {
            "names": [layer.name for layer in value._flatten_layers()],
            "flags": (value.built, value.trainable),
            "optimizer": getattr(value, "optimizer", None),
        }
    variables = getattr(value, "variables", ())
    found["variables"] = list(map(digest, variables() if callable(variables) else variables))
    return sorted(found.items())


def state_of(value):
    """Both its attributes and what it would pickle, since either may leave something out."""
    own = dict(getattr(value, "__dict__", {}))
    for name in copyreg._slotnames(type(value)):
        own[name] = getattr(value, name, None)
    try:
        _, arguments, *rest = value.__reduce_ex__(4)
    except TypeError:
        if not own:
            raise TypeError(f"the state of a {type(value)} cannot be compared") from None
    else:
        state, *items = rest or [None]
        own["(pickled)"] = arguments, None if own else state, [list(x or ()) for x in items[:2]]
    return sorted(own.items())


def next_draws():
    found = {"random": random.random(), "numpy": np.random.rand()}
    if keras := sys.modules["__main__"].__dict__.get("keras"):
        found["names"] = [keras.layers.Dense(1).name, keras.Sequential().name]
        if hasattr(keras, "ops"):
            found["keras"] = digest(keras.random.uniform(()))
        if keras.backend.backend() == "tensorflow":
            found["tensorflow"] = digest(sys.modules["tensorflow"].random.uniform(()))
    if "torch" in sys.modules["__main__"].__dict__ or (
        keras and keras.backend.backend() == "torch"
    ):
        found["torch"] = digest(sys.modules["torch"].rand(()))
    return found


def of_notebook(shell):
    """A variable whose name begins with `_` is left out, as it may hold times or addresses."""
    names = sorted(x for x in shell.user_ns if x[0] != "_" and x not in shell.user_ns_hidden)
    describer = Describer()
    found = dict(pair for name in names for pair in describer.of(shell.user_ns[name], name))
    return found | dict(describer.of(next_draws(), "next draws"))
