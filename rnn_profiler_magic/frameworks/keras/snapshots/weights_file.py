"""Reads and writes the file that holds a snapshot of weights, optimizer and epoch.

A snapshot is an ordinary Keras weights file with more entries, so `model.load_weights` opens it.
"""

from __future__ import annotations

import io
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from rnn_profiler_magic.common import faults, nests
from rnn_profiler_magic.common.atomic_files import write_whole
from rnn_profiler_magic.common.errors import ResumeRefused
from rnn_profiler_magic.common.patching import patched
from rnn_profiler_magic.crossing import sandbox
from rnn_profiler_magic.frameworks.keras import model_tree
from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.frameworks.keras.snapshots import optimizers
from rnn_profiler_magic.frameworks.keras.snapshots.work import Work
from rnn_profiler_magic.snapshots.cell_snapshots import check_version, reading
from rnn_profiler_magic.snapshots.origin import Origin

VERSION = 3
_ENTRY = "rnn_profiler_magic"
_BEST_WEIGHTS = "rnn_profiler_magic_best_weights"
_HIDDEN = "rnn_profiler_magic_seeds_and_states"
# The file ends with this and a checksum of all before it. HDF5 ignores what follows its own end.
_SEAL = b"rnnprofile-xxh3:"
_SEAL_BYTES = len(_SEAL) + 16


@dataclass(kw_only=True)
class Description:
    model: list[str]  # the signature, and then the optimizer
    fit: int
    epochs_done: int
    step: int
    is_finished: bool  # whether fit has returned
    is_stopped: bool  # whether a callback has stopped it early
    histories: dict[str, dict[str, Any]]  # by the number of each fit of this model in the cell
    callbacks: dict[str, dict[str, float]]  # the callbacks' state, by class and position
    version: int = VERSION
    # Version 1 has none of the rest.
    fits: dict[str, Work] = field(default_factory=dict)  # every fit in the cell so far, by number
    names: list[str] = field(default_factory=list)  # the variables that held the model
    steps_taken: int | None = None  # the optimizer's step count
    rate: float | None = None
    last_weight: int | None = None  # a digest, to recognize a model with these very weights
    optimizers: dict[str, list[int]] | None = None
    generators: dict[str, Any] = field(default_factory=dict)
    # From version 3: the state in which the model's first fit began, and those resumed in since.
    origins: list[Origin] = field(default_factory=list)


def image_of(
    flavour: Flavour,
    model: Any,
    path: str,
    description: Description,
    best_weights: dict[str, list[Any]],
) -> io.BytesIO:
    """Build in memory the file that `write` is to put at `path`."""
    import h5py

    partial = _partial(path)
    # It is built in memory, because HDF5 can crash the process when a write to a full disk fails.
    image = io.BytesIO()

    class InMemory(h5py.File):
        def __init__(self, name: Any, *args: Any, **options: Any) -> None:
            super().__init__(image if str(name) == partial else name, *args, **options)

    # Saving builds layers of its own, which would take up names.
    with patched(h5py, "File", InMemory), sandbox.keeping_names():
        flavour.keras.Model.save_weights(model, partial)
    with h5py.File(image, "r+") as file:
        file[_ENTRY] = json.dumps(asdict(description))
        groups = {f"{_BEST_WEIGHTS}/{key}": arrays for key, arrays in best_weights.items()}
        groups[_HIDDEN] = list(map(nests.value_of, model_tree.hidden_variables(model)))
        for group, arrays in groups.items():
            for n, array in enumerate(arrays):
                is_foreign = array.dtype.kind == "V"  # such as bfloat16, which HDF5 lacks
                file[f"{group}/{n}"] = array.astype("f4") if is_foreign else array
    return image


def _partial(path: str) -> str:
    return os.path.join(os.path.dirname(path), "partial.weights.h5")


def write(image: io.BytesIO, path: str) -> None:
    # The image is closed here, because a reference cycle through `InMemory` would keep it for long.
    with image, image.getbuffer() as data:
        write_whole(path, data, _SEAL + xxhash.xxh3_128_digest(data), partial=_partial(path))


def describe(path: str) -> Description:
    import h5py

    with reading(path):
        is_sealed = _is_sealed(path)  # This comes first, since HDF5 can crash on a damaged file.
        with h5py.File(path, "r") as file:
            fields = json.loads(file[_ENTRY][()])
            if fields["version"] == 1 and "optimizer/vars/0" in file:
                fields["steps_taken"] = int(file["optimizer/vars/0"][()])
        check_version(fields["version"], VERSION)
        if fields["version"] > 1 and not is_sealed:
            raise ValueError("it is damaged: its end is missing")
        fields["fits"] = {n: Work(**each) for n, each in fields.get("fits", {}).items()}
        for each in fields["fits"].values():
            each.origin = each.origin and Origin(**each.origin)
        fields["origins"] = [Origin(**each) for each in fields.get("origins", ())]
        return Description(**fields)


def _is_sealed(path: str) -> bool:
    data = memoryview(Path(path).read_bytes())
    body, seal = data[:-_SEAL_BYTES], bytes(data[-_SEAL_BYTES:])
    if seal.startswith(_SEAL) and seal != _SEAL + xxhash.xxh3_128_digest(body):
        raise ValueError("it is damaged: its checksum does not match")
    return seal.startswith(_SEAL)


def best_weights(path: str) -> dict[str, list[Any]]:
    """Return the weights that callbacks such as EarlyStopping keep, keyed like their state."""
    import h5py

    with h5py.File(path, "r") as file:
        return {key: _arrays(group) for key, group in file.get(_BEST_WEIGHTS, {}).items()}


def _arrays(group: Any) -> list[Any]:
    return [group[str(n)][...] for n in range(len(group))]


def load(flavour: Flavour, model: Any, path: str, saved: Description) -> None:
    """Load the snapshot into the model. If that fails, the weights are left as they were."""
    import h5py

    optimizers.build(model, saved.optimizers)
    hidden = model_tree.hidden_variables(model)
    variables = [x for x in (*model.weights, *optimizers.variables(model)) if hasattr(x, "assign")]
    before = [nests.value_of(each).copy() for each in variables]
    try:
        with sandbox.keeping_names():
            flavour.keras.Model.load_weights(model, path)
        with h5py.File(path, "r") as file:
            values = _arrays(file.get(_HIDDEN, {}))
    except Exception as error:  # Keras and HDF5 raise many kinds of error.
        for variable, value in zip(variables, before, strict=True):
            variable.assign(value)
        cause = faults.handle(error, is_expected=True)
        raise ResumeRefused(f"the snapshot {path} is damaged, or does not fit: {cause}") from None
    # An epoch that was under way starts again, so states from its middle would be wrong.
    if not saved.step and [x.shape for x in values] == [tuple(x.shape) for x in hidden]:
        for variable, value in zip(hidden, values, strict=True):
            variable.assign(value)
