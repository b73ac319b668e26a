"""Lets a profiled cell `await` on the kernel's own event loop.

IPython calls a magic as a plain function, and awaits only what it sees in the cell's transformed
text. So the magic's call is rewritten as an `await` when the code under it has one.
"""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Iterator
from typing import Any

_CALL = "get_ipython().run_cell_magic('rnnprofile', "
_AWAITED = "await get_ipython().magics_manager.registry['RnnProfileMagics'].awaiting("


@contextlib.contextmanager
def allowed_in(shell: Any) -> Iterator[None]:
    transformer = functools.partial(_awaited, shell)
    shell.input_transformers_post.append(transformer)
    try:
        yield
    finally:
        shell.input_transformers_post.remove(transformer)


def _awaited(shell: Any, lines: list[str]) -> list[str]:
    text = "".join(lines)
    if not text.startswith(_CALL) or not ("await" in text or "async" in text):
        return lines
    try:
        _, source = ast.literal_eval("(" + text.removeprefix(_CALL))
        python = shell.transform_cell(source)
    except (SyntaxError, ValueError):  # the magic will report it
        return lines
    is_async = shell.should_run_async(source, transformed_cell=python)
    return [_AWAITED + text.removeprefix(_CALL)] if is_async else lines
