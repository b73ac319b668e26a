"""Which cell a code's file name stands for. IPython 7, as on Colab, does not keep that itself."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def kept_by(compiler: Any) -> Iterator[None]:
    if hasattr(compiler, "_filename_map"):
        yield
        return
    cache, numbers = compiler.cache, dict[str, int]()

    def numbered(*args: Any, **options: Any) -> Any:
        name = cache(*args, **options)
        numbers[name] = inspect.signature(cache).bind(*args, **options).arguments.get("number", 0)
        return name

    compiler._filename_map, compiler.cache = numbers, numbered
    try:
        yield
    finally:
        del compiler._filename_map
        if compiler.cache is numbered:
            del compiler.cache
