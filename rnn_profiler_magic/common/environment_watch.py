"""Tells of each secret that this process puts into its environment, at the moment that it does.

A child may crash right afterwards, and by then the kernel has to know what to redact in its log.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from rnn_profiler_magic.common import redaction, secret_names


def start(tell: Callable[[str], object]) -> None:
    """`os.environ` calls `os.putenv`. An audit hook would slow every call of `id` as well."""
    put = os.putenv

    @functools.wraps(put)
    def putenv(name: Any, value: Any, /) -> None:
        put(name, value)
        if secret_names.holds_secret(os.fsdecode(name), text := os.fsdecode(value)):
            redaction.remember(text)
            tell(text)

    os.putenv = putenv
