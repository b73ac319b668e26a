"""JAX's tracers. A jitted function is native code, so its calls cannot be watched."""

from __future__ import annotations

from typing import Any

import jax

from rnn_profiler_magic.frameworks.keras.flavours.calls import CallSigns


class JaxCallSigns(CallSigns):
    def is_traced(self, tensor: Any) -> bool:
        return isinstance(tensor, jax.core.Tracer)
