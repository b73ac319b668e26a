"""Lets --device overrule the platforms that the notebook has chosen for JAX."""

from __future__ import annotations

from typing import Any


def adapt(startup: dict[str, Any], gpus: list[int]) -> None:
    startup.pop("jax.jax_platforms", None)
