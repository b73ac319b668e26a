"""Builds the stand-in against the frameworks of this environment, and keeps the result."""

import hashlib
import importlib.util
import itertools
import os
import platform
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import platformdirs

SOURCES = Path(__file__).with_name("src")
LIBRARY, NVML = "standin.so", "libnvidia-ml.so.1"
DRIVER_NAMES = ("libcuda.so.1", "libcuda.so", NVML)
CUDA_12_NAMES = (
    *("libcudart.so.12", "libcublas.so.12", "libcublasLt.so.12", "libcudnn.so.9"),
    *("libcupti.so.12", "libcufft.so.11", "libcusolver.so.11", "libcusparse.so.12"),
    *("libnvrtc.so.12", "libnvJitLink.so.12"),
)
CUDA_13_NAMES = (
    "libcudart.so.13",
    "libcublas.so.13",
    "libcublasLt.so.13",
    "libcudnn.so.9",
    "libcusolver.so.12",
)
NVIDIA_FUNCTION = re.compile(
    r"(cu|cuda|__cuda|cudnn|cublas|cublasLt|cusolverDn|cupti|nvml)[A-Z]\w+"
)
API_HEADERS = ("cuda.h", "cuda_runtime_api.h", "cublas*.h", "cudnn*.h", "cusolverDn.h")
GCC = ("gcc", "-O1", "-D_GNU_SOURCE", "-Wall", "-Wno-deprecated-declarations")
SHARED = ("-shared", "-fPIC", "-pthread", "-Wl,-Bsymbolic")
MACHINE = ("settings.c", "cards.c")


class Unavailable(Exception):
    """This machine lacks something that the build needs."""


@dataclass(frozen=True)
class Framework:
    libraries: list[Path]  # These call NVIDIA's functions.
    headers: list[Path]
    names: tuple[str, ...]  # The stand-in answers to these, beside the driver's.
    preloaded: tuple[str, ...] = ()  # These must win over the real libraries that pip installs.


def _package(name):
    spec = importlib.util.find_spec(name)
    if spec is None:
        raise Unavailable(f"{name} is not installed")
    return Path(next(iter(spec.submodule_search_locations)))


def _tensorflow():
    """Its wheel has NVIDIA's headers, and it opens their libraries by name."""
    package = _package("tensorflow")
    headers = sorted(package.glob("include/external/cuda_*/include"))
    return Framework(sorted(package.glob("libtensorflow_*.so.2")), headers, CUDA_12_NAMES)


def _torch():
    """It is linked to the libraries in NVIDIA's wheels, whose functions a preloaded one overrides."""
    package = _package("torch")
    if not (package / "lib" / "libtorch_cuda.so").exists():
        raise Unavailable("torch is not a CUDA build")
    headers = sorted(package.parent.glob("nvidia/*/include"))
    return Framework(sorted(package.glob("lib/*.so")), headers, (), (LIBRARY,))


def _jax():
    """It loads the libraries in NVIDIA's wheels, and then opens whichever first had their names."""
    packages = _package("jax").parent
    plugins = [*packages.glob("jax_plugins/xla_cuda13/*.so"), *packages.glob("jax_cuda13*/*.so")]
    if not plugins:
        raise Unavailable("JAX has no plugin for CUDA 13")
    headers = sorted(packages.glob("nvidia/*/include"))
    return Framework(sorted(plugins), headers, CUDA_13_NAMES, CUDA_13_NAMES)


FRAMEWORKS = {"tensorflow": _tensorflow, "torch": _torch, "jax": _jax}


def xla_flags():
    """XLA does without CUDA graphs and timing its kernels, and takes `ptxas` from pip."""
    flags = ["--xla_gpu_enable_command_buffer=", "--xla_gpu_autotune_level=0"]
    if importlib.util.find_spec("nvidia"):
        compilers = sorted(_package("nvidia").glob("*/bin/ptxas"))
        flags += [f"--xla_gpu_cuda_data_dir={path.parents[1]}" for path in compilers[:1]]
    return " ".join(flags)


def build_nvml():
    """Returns a folder with NVML and `nvidia-smi` alone, which need nothing but gcc."""

    def make(folder):
        _gcc(folder / NVML, *SHARED, *MACHINE, "nvml.c")
        _make_smi(folder)

    return _cached("nvml", [], make)


def build(name):
    """Returns a folder with all of the libraries, as one of FRAMEWORKS expects them."""
    framework = FRAMEWORKS[name]()
    cuda, cudnn = (_header(framework, name, header) for header in ("cuda.h", "cudnn.h"))

    def make(folder):
        (folder / "generated.c").write_text(_generated(framework))
        sources = [path.name for path in SOURCES.glob("*.c") if path.name != "smi.c"]
        includes = [f"-isystem{path}" for path in (SOURCES, *framework.headers)]
        _gcc(folder / LIBRARY, *SHARED, *includes, *sources, folder / "generated.c", "-ldl")
        _make_smi(folder)
        for alias in (*DRIVER_NAMES, *framework.names):
            (folder / alias).symlink_to(LIBRARY)

    return _cached(name, [cuda, cudnn, *framework.libraries], make)


def _header(framework, name, header):
    for folder in framework.headers:
        if (folder / header).exists():
            return folder / header
    raise Unavailable(f"{name} came without {header}, so it is not a CUDA build from PyPI")


def _generated(framework):
    """C for each function that may be called. What src/ defines overrides these weak ones."""
    listing = subprocess.run(
        ["nm", "--dynamic", *framework.libraries], check=True, capture_output=True, text=True
    ).stdout
    names = set(re.findall(r" (\w+)(?:@.*)?$", listing, re.MULTILINE))
    # Many functions are looked up by name, so that listing does not have them all.
    for folder, pattern in itertools.product(framework.headers, API_HEADERS):
        for header in folder.glob(pattern):
            names |= set(re.findall(r"\b(cu\w+) ?\(", header.read_text(errors="replace")))
    pynvml = Path(importlib.util.find_spec("pynvml").origin).read_text()
    names |= set(re.findall(r'Pointer\("(nvml\w+)"', pynvml))
    lines = ['#include "nvml.h"', "int generated_call(const char *name);"]
    for name in sorted(filter(NVIDIA_FUNCTION.fullmatch, names)):
        result = "NVML_ERROR_NOT_SUPPORTED" if "nvml" in name else f'generated_call("{name}")'
        lines.append(f"__attribute__((weak)) int {name}(void) {{ return {result}; }}")
    return "\n".join(lines) + "\n"


def _make_smi(folder):
    (folder / "bin").mkdir()
    _gcc(folder / "bin" / "nvidia-smi", "-pthread", *MACHINE, "smi.c")


def _gcc(output, *arguments):
    subprocess.run([*GCC, *arguments, "-o", output], check=True, cwd=SOURCES)


def _cached(name, inputs, make):
    """A build appears whole or not at all, so test processes may race for it."""
    if platform.system() != "Linux" or not (shutil.which("gcc") and shutil.which("nm")):
        raise Unavailable("building the stand-in for NVIDIA's libraries needs Linux and gcc")
    digest = hashlib.sha256(repr([(path, path.stat().st_size) for path in inputs]).encode())
    for path in (Path(__file__), *sorted(SOURCES.rglob("*.[ch]"))):
        digest.update(path.read_bytes())
    cache = platformdirs.user_cache_path("rnnprofile-standin")
    built = cache / f"{name}-{digest.hexdigest()[:16]}"
    if not built.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            folder = Path(scratch, name)
            folder.mkdir()
            make(folder)
            try:
                os.rename(folder, built)
            except OSError:
                if not built.exists():
                    raise
    return built
