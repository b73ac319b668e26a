"""Kernels for tests/gpu: on the real card if there is one, and otherwise on the stand-in."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from kernels import Kernel, flavour_environ, require, unavailable
from places import ROOT
from standin.build import Unavailable
from standin.control import MOST_CARDS, Standin

# The framework of each flavour. "torch" is plain PyTorch.
FRAMEWORK_OF = {
    "keras3-tensorflow": "tensorflow",
    "tf_keras": "tensorflow",
    "keras3-jax": "jax",
    "keras3-torch": "torch",
    "torch": "torch",
}


def _nvidia_smi():
    query = ["--query-gpu=index,uuid,memory.total,memory.used", "--format=csv,noheader,nounits"]
    answer = subprocess.run(["nvidia-smi", *query], capture_output=True, text=True)
    return "" if answer.returncode else answer.stdout


@functools.cache
def has_real_gpu():
    return "STANDIN" not in os.environ and bool(shutil.which("nvidia-smi") and _nvidia_smi())


def cards(kernel):
    """{index: (uuid, total MiB, used MiB)} according to nvidia-smi."""
    text = _nvidia_smi() if kernel.is_real else kernel.standin.nvidia_smi()
    rows = (line.split(", ") for line in text.strip().splitlines())
    return {int(index): (uuid, int(total), int(used)) for index, uuid, total, used in rows}


def standin_for(folder, framework=None, **settings):
    try:
        return Standin(folder, framework, **settings)
    except Unavailable as error:
        return unavailable(str(error))


def steady_gpus(folder):
    """NVML alone, with two cards of 16 GiB. Card N is 40 + N percent busy, with N + 1 GiB in use."""
    standin = standin_for(folder, gpus=2, mib=16 * 1024, markup_in_name=True)
    for card in range(MOST_CARDS):
        standin.set(card, utilisation=40 + card, taken_mib=1024 * (card + 1))
    return standin


def start_gpu_kernel(folder, flavour, gpus=1, mib=4096, loads_extension=True, **environ):
    """On a real machine `gpus` is the fewest that the test needs, and `mib` means nothing."""
    folder.mkdir(parents=True, exist_ok=True)
    require(FRAMEWORK_OF[flavour])
    if flavour != "torch":
        require("keras")
        environ = {**flavour_environ(flavour), **environ}
    if has_real_gpu():
        if len(_nvidia_smi().splitlines()) < gpus:
            pytest.skip(f"this machine has fewer than {gpus} GPUs")
        standin = None
        recordings = Path(os.environ.get("RNNPROFILE_RECORDINGS", "gpu-recordings")).absolute()
        recordings.mkdir(parents=True, exist_ok=True)
    else:
        standin = standin_for(folder / "standin", FRAMEWORK_OF[flavour], gpus=gpus, mib=mib)
        # Keras 2 checks an argument of `fit` on the GPU, and raises if the garbage is true.
        standin.set(false_flags=flavour == "tf_keras")
        environ, recordings = {**standin.environ, **environ}, folder
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    kernel = Kernel(folder, sees_gpus=True, **{"PYTHONPATH": path, **environ})
    kernel.flavour, kernel.recordings = flavour, recordings
    kernel.standin, kernel.is_real = standin, standin is None
    try:
        if loads_extension:
            kernel.run("%load_ext rnn_profiler_magic")
    except BaseException:
        kernel.close()
        raise
    return kernel


def profile(kernel, name, cell, options=""):
    """Runs a profiled cell and saves its run, so that those of a real card can be kept."""
    path = kernel.recordings / f"{kernel.flavour}-{name}.json"
    reply = kernel.attempt(f"%%rnnprofile --save {str(path)!r} {options}\n{cell}")
    assert path.exists(), reply.traceback
    return reply
