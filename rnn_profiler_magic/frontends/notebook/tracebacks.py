"""Makes IPython show the cell's own traceback, without any of our frames."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Any

_PACKAGE_FOLDER = f"{Path(__file__).parents[2]}{os.sep}"
_OUR_QUOTED_FRAME = re.compile(
    rf'^ +File "{re.escape(_PACKAGE_FOLDER)}.*\n(?:\n| {{4,}}[^ F].*\n)?', re.M
)


def without_our_frames(text: str) -> str:
    """Remove our frames from the stack that TensorFlow quotes in a graph error's message."""
    return _OUR_QUOTED_FRAME.sub("", text)


def shown_as(shell: Any, error: BaseException, lines: list[str]) -> BaseException:
    """Return the error, prepared so that IPython shows `lines` as its traceback."""
    # A custom handler, such as Colab's for ImportError, shows our frames and not the cell's.
    if isinstance(error, shell.custom_exceptions):
        print(*lines, sep="\n", file=sys.stderr)
    if not hasattr(type(error), "_render_traceback_"):
        vars(error)["_render_traceback_"] = lambda: lines
    if isinstance(error, SyntaxError):
        _show_next_syntax_error(shell)
    return error


def of_bad_syntax(shell: Any, error: SyntaxError) -> BaseException:
    return shown_as(shell, error, shell.SyntaxTB.structured_traceback(type(error), error, []))


def _show_next_syntax_error(shell: Any) -> None:
    """Make IPython use `_render_traceback_` for the next SyntaxError, as it does for others."""

    def show(*args: Any, **options: Any) -> None:
        del shell.showsyntaxerror
        kind, error, _ = shell._get_exc_info()
        if render := getattr(error, "_render_traceback_", None):
            shell._showtraceback(kind, error, render())
        else:  # Our error was caught, and this is another one.
            shell.showsyntaxerror(*args, **options)

    shell.showsyntaxerror = show
