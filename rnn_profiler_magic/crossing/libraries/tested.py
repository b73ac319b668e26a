"""Lists the libraries that are tested to give the same results under the guard as without it.

A cell that reaches any other library runs in the kernel. Each row has a notebook in
tests/support/tested_libraries.py, which must end the same with the magic and without it.
"""

from __future__ import annotations

import importlib.metadata
import sys
import types
from typing import Any, NamedTuple

from packaging.version import Version

from rnn_profiler_magic.common.ownership import is_users


class Library(NamedTuple):
    # The library's objects hold objects of these packages. Using them directly is not tested.
    parts: tuple[str, ...] = ()
    since: str | None = None  # The oldest version whose state can be carried.


_LIGHTNING = Library(("lightning_fabric", "lightning_utilities", "fsspec", "rich", "tensorboardX"))
_KERAS = Library(("optree", "ml_dtypes", "absl", "rich"))

# The keys are the names by which the libraries are imported.
TESTED = {
    "keras": _KERAS,
    "tf_keras": _KERAS,
    "tensorflow": Library(("google.protobuf", "wrapt", "ml_dtypes")),
    "jax": Library(("jaxlib", "ml_dtypes")),
    "torch": Library(("typing_extensions",)),
    "lightning": _LIGHTNING,
    "pytorch_lightning": _LIGHTNING,
    "torchmetrics": Library(),
    "numpy": Library(),
    "pandas": Library(("dateutil", "pytz", "pyarrow")),
    "polars": Library(),
    "scipy": Library(),
    "sklearn": Library(),
    "joblib": Library(),
    "h5py": Library(),
    "yaml": Library(),
    "PIL": Library(),
    "matplotlib": Library(("mpl_toolkits", "matplotlib_inline", "cycler", "kiwisolver")),
    "seaborn": Library(),
    "tqdm": Library(),
    "livelossplot": Library(),
    "IPython": Library(("ipykernel",)),
    "ipywidgets": Library(("traitlets", "comm")),
    "google.colab": Library(),
    "tensorboard": Library(("google.protobuf",)),
    "mlflow": Library(),
    "wandb": Library(("pydantic",), since="0.19.11"),
    "optuna": Library(("sqlalchemy", "alembic")),
    "keras_tuner": Library(),
    "scikeras": Library(),
    "rnn_profiler_magic": Library(("cloudpickle",)),
}
_PARTS = {part for library in TESTED.values() for part in library.parts}


def untested(module: str, *, allows_parts: bool = False) -> str | None:
    """Name the library that this module belongs to, or return None if it is a tested one."""
    package = ".".join(module.split(".")[: 2 if module.startswith("google.") else 1])
    if package in TESTED:
        since, version = TESTED[package].since, _version(package)
        return f"{package} {version}" if since and version and version < Version(since) else None
    is_known = package in sys.stdlib_module_names or (allows_parts and package in _PARTS)
    return None if is_known or is_users(module) or is_users(package) else package


def home_of(obj: Any) -> str:
    """Name the module that defines a function, a class or an object's class.

    For a module, return its own name.
    """
    if issubclass(type(obj), types.ModuleType):
        return str(vars(obj).get("__name__"))
    if type(obj) is types.FunctionType:
        home = obj.__globals__.get("__name__")
    else:
        is_named = issubclass(type(obj), type) or type(obj) is types.BuiltinFunctionType
        home = (obj if is_named else type(obj)).__module__
    # Generated code and native types may name a module that does not exist.
    return home if isinstance(home, str) and home in sys.modules else "builtins"


def _version(package: str) -> Version | None:
    if TESTED[package].since is None:
        return None
    if loaded := getattr(sys.modules.get(package), "__version__", None):
        return Version(loaded)
    return next((Version(x.version) for x in importlib.metadata.distributions(name=package)), None)
