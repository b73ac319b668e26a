"""Says how a snapshot of a loop holds JAX's objects."""

from rnn_profiler_magic.frameworks.saved_tensors import FixedTensor

KINDS = (FixedTensor(),)
WITHOUT_EFFECT = ("jax", "jaxlib")
COMPILERS = ("jaxlib",)
