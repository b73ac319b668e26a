"""Lets a cell in the child talk to the notebook's page through the real kernel."""

from __future__ import annotations

import functools
import sys
from typing import Any

import wrapt
from ipykernel import kernelbase, zmqshell  # noqa: F401  # tqdm.auto looks for zmqshell.
from ipykernel.comm import CommManager
from ipykernel.comm import comm as kernel_comm

from rnn_profiler_magic.guard.child.link import Link
from rnn_profiler_magic.guard.messages import CommSent, PageRequest

# These run in the kernel, because they wait for the page's answer, use the kernel's sockets, or
# must outlive the cell.
_RUN_IN_KERNEL = (
    ("google.colab._message", "blocking_request"),
    ("google.colab.output._js", "eval_js"),
    ("google.colab.output._tags", "clear"),
    ("google.colab.output._widgets", "_install_custom_widget_manager"),
    ("google.colab.files", "download"),
    ("google.colab.drive", "mount"),
)


class _Session:
    def __init__(self, link: Link) -> None:
        self._link = link

    def send(self, socket: Any, kind: str, content: dict[str, Any], **options: Any) -> None:
        buffers = [bytes(buffer) for buffer in options.get("buffers") or ()]
        self._link.send(CommSent(kind, content, options.get("metadata"), buffers))


def connect(link: Link, request: dict[str, Any]) -> Any:
    """Return a kernel with no sockets. Every version of ipywidgets sends through its session."""

    class Kernel(kernelbase.Kernel):
        session = _Session(link)

        def get_parent(self, channel: str | None = None) -> dict[str, Any]:
            return request

    kernel = Kernel.instance()
    kernel.comm_manager = CommManager(kernel=kernel)
    if hasattr(kernel_comm, "BaseComm"):  # Since ipykernel 6.18, widgets use the `comm` package.
        vars(sys.modules["comm"])["create_comm"] = kernel_comm.BaseComm
    for module, name in _RUN_IN_KERNEL:
        wrapt.register_post_import_hook(functools.partial(_redirect, link, name), module)
    return kernel


def _redirect(link: Link, name: str, module: Any) -> None:
    if not hasattr(module, name):
        return

    @functools.wraps(getattr(module, name))
    def in_kernel(*args: Any, **options: Any) -> Any:
        return link.ask_user(PageRequest(module.__name__, name, args, options))

    setattr(module, name, in_kernel)
