"""Which GPUs a framework uses, and what it was built with."""

from __future__ import annotations

import abc
import os
from typing import Any


class Devices(abc.ABC):
    package: str
    cuda_install: str  # This command installs a build with CUDA.

    @abc.abstractmethod
    def gpu_ordinals(self, model: Any) -> list[int]:
        """Return CUDA's numbers of the GPUs that the model trains on."""

    def last_resort_ordinals(self) -> list[int]:
        """Return the GPU that runs an op which has no kernel on the device that it was given."""
        return []

    @abc.abstractmethod
    def is_cuda_build(self) -> bool: ...

    @abc.abstractmethod
    def cuda_versions(self) -> dict[str, str]:
        """Return the versions of "cuda" and "cudnn", as far as they are known."""

    def why_no_gpu(self) -> str:
        if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            return "CUDA_VISIBLE_DEVICES hides every GPU"
        if not self.is_cuda_build():
            return f"this build of {self.package} has no CUDA support (`{self.cuda_install}` has)"
        return (
            f"{self.package} found no usable GPU. Most often its CUDA libraries are "
            f"missing, which `{self.cuda_install}` installs"
        )


def dotted(number: int, major: int, minor: int) -> str:
    return f"{number // major}.{number % major // minor}"


def cudnn_version(number: int) -> str:
    return dotted(number, 10_000 if number >= 90_000 else 1000, 100)
