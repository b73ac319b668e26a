"""Gives the child an IPython shell, so that magics, `!` commands and display() work in a cell."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from IPython.core.displaypub import DisplayPublisher
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.guard.child.link import Link
from rnn_profiler_magic.guard.messages import Outcome, ShellConfig, Shown

# These act on the kernel itself. In the child they would appear to work and change nothing.
_KERNEL_ONLY_MAGICS = (
    *("load_ext", "reload_ext", "unload_ext", "autoreload", "config", "store", "history"),
    *("debug", "pdb", "rerun", "recall", "load", "tensorboard", "rnnprofile", "rnncheck"),
)


class _Publisher(DisplayPublisher):
    send: Callable[[Shown], object]

    def publish(self, data: Any, metadata: Any = None, *args: Any, **options: Any) -> None:
        self.send(Shown("publish", {"data": data, "metadata": metadata, **options}))

    def clear_output(self, wait: bool = False) -> None:
        self.send(Shown("clear_output", {"wait": wait}))


class _Shell(InteractiveShell):
    def enable_gui(self, gui: str | None = None) -> None:
        """Do nothing. The child has no event loop, and inline figures need none."""

    def init_virtualenv(self) -> None:
        """Do nothing, because the kernel's sys.path arrives with the order."""

    def atexit_operations(self) -> None:
        """Do nothing, because the child ends with os._exit."""

    def ask_exit(self) -> None:
        raise SystemExit


def create() -> Any:
    """Create the shell. The fork server does this once, because it takes longer than a fork."""
    config = Config({"HistoryManager": {"enabled": False}})
    return _Shell.instance(config=config, display_pub_class=_Publisher)


def connect(shell: Any, link: Link, config: ShellConfig) -> None:
    shell.display_pub.send = link.send
    shell.colors = config.colors
    shell.InteractiveTB.set_mode(config.traceback_mode)
    shell.system = shell.system_piped
    shell.compile._filename_map = dict(config.cell_numbers)
    for name in _KERNEL_ONLY_MAGICS:
        shell.magics_manager.magics["line"][name] = _refusal(name)
    if config.is_kernel:
        _look_like_a_kernel(shell, link, config)
    else:
        shell.display_formatter.active_types = ["text/plain"]


def finish(link: Link, outcome: Outcome) -> None:
    """Render the traceback while its frames exist, and collect the figures that are still open."""
    shell = _Shell.instance()
    if (error := outcome.error) is not None:
        with faults.expected():  # If this fails, the kernel shows only the error's message.
            render = shell.InteractiveTB.structured_traceback
            outcome.traceback = render(type(error), error, error.__traceback__, tb_offset=0)
    shell.display_pub.send = outcome.after.append
    shell.events.trigger("post_execute")
    shell.display_pub.send = link.send


def _refusal(name: str) -> Callable[[str], None]:
    def refuse(line: str) -> None:
        raise UsageError(f"%{name} acts on the kernel, so put it in a cell without %%rnnprofile")

    return refuse


def _look_like_a_kernel(shell: Any, link: Link, config: ShellConfig) -> None:
    """Pass the tests by which Keras, rich, pandas and tqdm each detect a notebook."""
    from rnn_profiler_magic.guard.child import page

    type(shell).__name__ = "ZMQInteractiveShell"
    shell.kernel = page.connect(link, config.request)
    shell.config.IPKernelApp.parent_appname = "rnnprofile"
    if config.figure_formats is not None:
        shell.config.InlineBackend.figure_formats = set(config.figure_formats)
