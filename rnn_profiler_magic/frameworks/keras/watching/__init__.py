"""Records Keras's fit, and the other ways of running a Keras model."""

from rnn_profiler_magic.frameworks.keras.flavours.choosing import flavour_named as preload
from rnn_profiler_magic.frameworks.keras.watching.hooks import hook

__all__ = ["hook", "preload"]
