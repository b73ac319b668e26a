"""Names what in a cell's use of JAX would keep the cell in the kernel."""

from rnn_profiler_magic.exactness.obstacle import KnownNames

NAMES = KnownNames(cannot_come_back=("jax.jit", "jax.pmap"))
