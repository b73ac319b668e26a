"""Provides `portable`, which copies a Keras model so that it needs no GPU."""

from __future__ import annotations

import warnings
from typing import Any

from rnn_profiler_magic.common import own_work
from rnn_profiler_magic.frameworks.keras.fix import porting


@own_work.unwatched()
def portable(model: Any) -> Any:
    """Return a copy with no cuDNN op, which predicts without a GPU what the model does with one.

    Legacy CuDNNLSTM and CuDNNGRU layers become LSTM and GRU, with their weights converted.
    The model that you pass is not changed, and shares no weights with the copy.
    """
    copy, moved = porting.without_cudnn(model)
    if moved:
        warnings.warn(
            "The copy treats padded timesteps as cuDNN does, so it predicts what this model does "
            f"on a GPU. Without a GPU, the model's own predictions differ from those by {moved:.2g}"
            ", on made-up inputs. If it was trained without a GPU, use the model itself.",
            stacklevel=2,
        )
    return copy
