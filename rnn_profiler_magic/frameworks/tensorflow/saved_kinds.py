"""Says how a snapshot of a loop holds TensorFlow's objects."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rnn_profiler_magic.common.saved_kind import Kind
from rnn_profiler_magic.frameworks.saved_tensors import FixedTensor, Variable, package_of

WITHOUT_EFFECT = ("tensorflow",)


class TensorFlowHolder(Kind):
    """An object that leads to variables and code, such as a `tf.function` or a checkpoint."""

    _LEADING_ON = ("python_function", "checkpoint", "save_counter", "state", "variables")

    def holds(self, value: Any) -> bool:
        holders = ("Function", "Checkpoint", "CheckpointManager", "Generator", "Module")
        return bool(package_of(value, ("tensorflow",), *holders))

    def parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        own = [each for name, each in vars(value).items() if name[0] != "_"]
        return [("(parts)", (*(getattr(value, name, None) for name in self._LEADING_ON), *own))]

    def why_not_made(self, value: Any) -> str:
        return "it belongs to TensorFlow"


KINDS = (Variable(("tensorflow",), ("Variable",)), FixedTensor(), TensorFlowHolder())
