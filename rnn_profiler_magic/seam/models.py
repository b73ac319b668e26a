"""What `check` and `compare` need of a framework's `models` part."""

from __future__ import annotations

from typing import Any, Protocol

from rnn_profiler_magic.record.layers import Survey
from rnn_profiler_magic.seam import frameworks


class Models(Protocol):
    def owns(self, model: Any) -> bool: ...

    def kind_of(self, model: Any) -> str:
        """Two models can be compared only if they are of one kind."""

    def survey(self, model: Any, data: Any, bad_data: type[ValueError]) -> Survey:
        """Survey a copy of the model. Raise `bad_data` for data that cannot be used."""

    def can_fix(self, model: Any) -> bool: ...

    def unread_masks(self, survey: Survey) -> list[str]:
        """Return the paths of the layers whose masks matter, and have not been looked at."""

    def pair(self, before: Any, after: Any, data: Any) -> Any:
        """Return a `verify.comparison.Pair` of these models."""


def of(model: Any, expected: str = "a Keras model or a torch module") -> Models:
    part: Models
    for part in frameworks.parts("models"):
        if part.owns(model):
            return part
    raise TypeError(f"expected {expected}, not {type(model).__name__}")
