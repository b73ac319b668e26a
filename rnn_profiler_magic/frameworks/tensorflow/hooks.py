"""Notes the folder of each summary writer as it is made, since the writer does not keep it."""

from __future__ import annotations

import contextlib
from typing import Any

from rnn_profiler_magic.frameworks.tensorflow.crossing import summaries


def install(package: Any, patches: contextlib.ExitStack) -> None:
    patches.enter_context(summaries.remembering_folders())
