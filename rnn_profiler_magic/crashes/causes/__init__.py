"""The known causes of a crash. Each is one block of data in one of these files.

A test holds the table in docs/diagnose.md to these blocks, and prints any row that it lacks.
"""

from dataclasses import replace

from rnn_profiler_magic.crashes.causes import (
    cudnn_limits,
    gpu,
    gpu_setup,
    machine,
    mistakes,
    process,
    slowdowns,
    workers,
)

# If two signatures of one rank match the same message, the earlier one wins. So narrow causes go
# before broad ones, both in this list and within each file.
_FILES = (mistakes, cudnn_limits, machine, gpu_setup, gpu, workers, process, slowdowns)

CAUSES = {name: cause for file in _FILES for name, cause in file.CAUSES.items()}
SIGNATURES = tuple(replace(x, cause=name) for name in CAUSES for x in CAUSES[name].signatures)
EXCEPTIONS = {exception: name for name in CAUSES for exception in CAUSES[name].exceptions}
NO_CAUSE = ("none", "unknown")
MISTAKES = frozenset(mistakes.CAUSES)  # No earlier failure of the machine can lead to these.
