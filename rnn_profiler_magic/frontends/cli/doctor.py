"""Is the GPU set up? Judged from the record of a tiny guarded LSTM."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import re
from collections.abc import Iterator

from rnn_profiler_magic.common import document as d
from rnn_profiler_magic.crashes import of_run
from rnn_profiler_magic.cudnn import verdicts
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.report import run_report

_KERAS_SCRIPT = """
import keras
import numpy as np

model = keras.Sequential([keras.Input((8, 4)), keras.layers.LSTM(8), keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(np.ones((96, 8, 4), "float32"), np.ones((96, 1), "float32"), batch_size=8, verbose=0)
"""
_TORCH_SCRIPT = """
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.LSTM(4, 8).to(device)
optimizer = torch.optim.Adam(model.parameters())
for _ in range(12):
    model(torch.ones(8, 8, 4, device=device))[0].sum().backward()
    optimizer.step()
"""
_BACKENDS = ("tensorflow", "torch", "jax")
_NO_BACKEND = re.compile(rf"No module named '({'|'.join(_BACKENDS)})['.]")
_PACKAGES = re.compile(
    r"tensorflow|tf.keras|keras$|torch$|jax|nvidia-(cudnn|cuda-runtime|ml)|pynvml"
)


def installed() -> dict[str, str]:
    found = {
        (x.metadata["Name"] or "").lower(): x.version for x in importlib.metadata.distributions()
    }
    return {name: found[name] for name in sorted(found) if _PACKAGES.match(name)}


def script() -> str:
    if what_to_install():
        return ""
    return _KERAS_SCRIPT if importlib.util.find_spec("keras") else _TORCH_SCRIPT


def what_to_install() -> str | None:
    """Without torch, or Keras and a backend, there is nothing to train with."""
    present = [name for name in _BACKENDS if importlib.util.find_spec(name)]
    if not present:
        return (
            "No framework is installed. `%%rnnprofile` still guards a cell, but has no model to "
            "profile. Run `pip install 'tensorflow[and-cuda]'` for an NVIDIA GPU on Linux, or "
            "`pip install tensorflow` without one."
        )
    if importlib.util.find_spec("keras") is None and "torch" not in present:
        return (
            f"{present[0]} is installed, but Keras is not. Run `pip install keras`, and set "
            f"`KERAS_BACKEND={present[0]}`."
        )
    return None


def problems(summary: Summary, packages: dict[str, str]) -> Iterator[str]:
    facts, ended, training = summary.environment, summary.ended, summary.main
    driver, built = (_major(facts.get(name)) for name in ("driver_cuda", "cuda"))
    if driver and built and built > driver:
        yield (
            f"The framework is built for CUDA {facts['cuda']}, but driver {facts.get('driver')} "
            f"supports only CUDA {facts['driver_cuda']}. Update the driver."
        )
    cudnns = {
        name: version for name, version in packages.items() if name.startswith("nvidia-cudnn-cu")
    }
    if len(cudnns) > 1:
        yield (
            f"{' and '.join(cudnns)} are both installed, and overwrite each other's "
            "files. Keep one."
        )
    for name, version in cudnns.items():
        if _major(facts.get("cudnn")) not in (None, _major(version)):
            yield (
                f"The framework is built for cuDNN {facts['cudnn']}, but {name} {version} "
                "is installed."
            )
    if advice := what_to_install():
        yield advice
    elif ended is not None and (absent := _NO_BACKEND.search(ended.error or "")):
        present = next(name for name in _BACKENDS if importlib.util.find_spec(name))
        yield (
            f"Keras is set to use {absent[1]}, which is not installed. Set "
            f"`KERAS_BACKEND={present}`, or run `pip install {absent[1]}`."
        )
    elif ended is not None and ended.status != "ok":
        cause = of_run.diagnosis(ended, summary.terms) or ended.error or ended.status
        yield f"The tiny LSTM failed: {cause}"
    elif training and summary.gpus and not training.fit.gpus:
        yield f"There is a GPU, but the LSTM ran on the CPU: {training.fit.why_no_gpu}."
    elif training and any(
        v.kernel != "cudnn" and v.evidence == "observed" for v in verdicts.of_training(training)
    ):
        yield "A default LSTM ran on the GPU, but not on cuDNN."


def _major(version: str | None) -> int | None:
    match = re.search(r"\d+", (version or "").removeprefix("64_"))  # "64_8" on Windows
    return int(match.group()) if match else None


def blocks(summary: Summary, packages: dict[str, str], found: list[str]) -> Iterator[d.Block]:
    training = summary.main
    if found:
        yield d.Headline("The setup has a problem.", "bad")
        yield d.Items(found)
    elif training and training.fit.gpus:
        seen = any(verdict.evidence == "observed" for verdict in verdicts.of_training(training))
        proof = ", and a trace shows cuDNN." if seen else ". No trace could confirm cuDNN."
        yield d.Headline(f"A tiny LSTM trained on the GPU{proof}", "good")
    else:
        yield d.Headline("A tiny LSTM trained on the CPU. There is no GPU to use.", "plain")
    yield d.Paragraph(run_report.gpu_line(summary.found))
    names = {"driver": "NVIDIA driver", "driver_cuda": "newest CUDA for that driver"}
    names |= {"cuda": "the framework's CUDA", "cudnn": "the framework's cuDNN"}
    facts = {
        **dict.fromkeys(names, "not known" if summary.gpus else "none"),
        **summary.environment,
        **packages,
    }
    rows = [[names.get(name, name), value] for name, value in facts.items() if name != "script"]
    yield d.Table(["Part", "Version"], rows)
