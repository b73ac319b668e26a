"""Real Jupyter kernels, driven through jupyter_client."""

import ast
import os
import re
import sys
import time
from dataclasses import dataclass, field

import psutil
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager


@dataclass
class Reply:
    messages: list = field(default_factory=list)

    def of(self, *kinds):
        return [message["content"] for message in self.messages if message["msg_type"] in kinds]

    def stream(self, name):
        return "".join(each["text"] for each in self.of("stream") if each["name"] == name)

    @property
    def stdout(self):
        return self.stream("stdout")

    @property
    def stderr(self):
        return self.stream("stderr")

    @property
    def error(self):
        return next((each["ename"] for each in self.of("error")), None)

    @property
    def traceback(self):
        text = "\n".join(line for each in self.of("error") for line in each["traceback"])
        return re.sub(r"\x1b\[[0-9;]*m", "", text)

    @property
    def value(self):
        return next((each["data"]["text/plain"] for each in self.of("execute_result")), None)

    def _report(self):
        shown = self.of("display_data", "update_display_data")
        return [x["data"] for x in shown if "rnnprofile-report" in x["data"].get("text/html", "")][
            -1
        ]

    @property
    def report(self):
        """As text, on one line."""
        return " ".join(self._report()["text/plain"].split())

    @property
    def html(self):
        return self._report()["text/html"]


class Kernel:
    def __init__(self, folder, python=sys.executable, **environ):
        self.folder = folder
        self.manager = KernelManager()
        # Not the "python3" kernelspec, which may belong to another environment.
        argv = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        self.manager._kernel_spec = KernelSpec(argv=argv, language="python")
        defaults = {
            "RNNPROFILE_HOME": str(folder / "home"),
            "IPYTHONDIR": str(folder / "ipython"),
            "KERAS_BACKEND": "tensorflow",
        }
        inherited = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
        with open(folder / "kernel.log", "ab") as log:
            environ = {**inherited, **defaults, **environ}
            self.manager.start_kernel(cwd=str(folder), env=environ, stdout=log, stderr=log)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(60)

    @property
    def process(self):
        return psutil.Process(self.manager.provisioner.process.pid)

    def start(self, code, **options):
        self._id = self.client.execute(code, stop_on_error=False, **options)
        self._reply = Reply()

    def wait(self, until=None, timeout=180):
        """For the cell's end, or until its reply so far satisfies `until`."""
        deadline = time.monotonic() + timeout
        while not (until and until(self._reply)):
            message = self.client.get_iopub_msg(timeout=max(0.01, deadline - time.monotonic()))
            is_ours = message["parent_header"].get("msg_id") == self._id
            if is_ours or message["msg_type"].startswith("comm"):
                self._reply.messages.append(message)
            if is_ours and message["content"].get("execution_state") == "idle":
                assert until is None, f"the cell ended first:\n{self._reply.traceback}"
                self.client.get_shell_msg(timeout=10)
                break
        return self._reply

    def attempt(self, code, **options):
        self.start(code, **options)
        return self.wait()

    def run(self, code, **options):
        reply = self.attempt(code, **options)
        assert reply.error is None, reply.traceback
        return reply

    def eval(self, expression):
        return ast.literal_eval(self.run(f"print(repr({expression}))").stdout)

    def interrupt(self):
        self.manager.interrupt_kernel()

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
