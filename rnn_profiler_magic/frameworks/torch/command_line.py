"""Serves `rnnprofile doctor`. It can be imported without PyTorch."""

from __future__ import annotations

import importlib.util
from pathlib import Path

MODEL_SUFFIX = None
DISTRIBUTIONS = r"torch$"
HOW_TO_INSTALL = "For PyTorch, run `pip install torch`."
DOCTOR_SCRIPT = """
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.LSTM(4, 8).to(device)
optimizer = torch.optim.Adam(model.parameters())
for _ in range(12):
    model(torch.ones(8, 8, 4, device=device))[0].sum().backward()
    optimizer.step()
"""


def can_train() -> bool:
    return importlib.util.find_spec("torch") is not None


def missing_piece() -> None:
    """PyTorch needs no second package."""


def explain_failure(error: str) -> None:
    """The general diagnosis covers PyTorch's failures."""


def load_model(path: Path) -> None:
    """A saved torch module cannot be loaded without running code from the file."""
