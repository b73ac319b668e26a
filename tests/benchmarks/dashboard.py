"""What the live panel costs the connection, the kernel and the page."""

import contextlib
import json
import shutil
import time

import psutil
from kernels import SETUP, Kernel
from lab import chromium, command, running
from measure import ready_kernel, show
from places import ROOT, SUPPORT

REPLAY = f"""
import sys, time, psutil
sys.path.append({str(SUPPORT)!r})
import records
from rnn_profiler_magic.record.record import Record
from rnn_profiler_magic.api.run import Run
from rnn_profiler_magic.frontends.notebook.panel import Panel

from rnn_profiler_magic.frontends.notebook.request import CellRequest
panel, record = Panel(CellRequest.of(get_ipython())), Record()
record.listen(panel.add)
display(panel.output.data, raw=True)
before = psutil.Process().memory_info().rss
for event in records.events(reports=4 * 86_400):
    record.append(event)
report = Run(record)._repr_html_()
print("replayed", psutil.Process().memory_info().rss - before, len(report), flush=True)
for _ in range(40):
    time.sleep(0.25)
    panel.add(records.e.Sample(86_401 + _, 50.0, 2**30, 2**30))
"""
LONGEST_FRAME = """() => new Promise((resolve) => {
    let longest = 0, last = performance.now();
    const end = last + 5000;
    const tick = () => {
        const now = performance.now();
        [longest, last] = [Math.max(longest, now - last), now];
        now < end ? requestAnimationFrame(tick) : resolve(longest);
    };
    tick();
})"""


def size(message):
    return len(json.dumps(message["content"])) + sum(len(part) for part in message["buffers"])


def traffic(folder):
    with contextlib.closing(Kernel(folder)) as kernel:
        kernel.run("%load_ext rnn_profiler_magic")
        for label in ("first", "next"):
            show(
                f"sent for the {label} short cell",
                [sum(map(size, kernel.run("%%rnnprofile\npass").messages)) / 1e6],
                2.5,
                "MB",
            )
    with ready_kernel(folder) as kernel:
        reply = kernel.run(
            "%%rnnprofile\nsequential(layers.LSTM(8)).fit(np.tile(x, (99, 1, 1)), np.tile(y, (99, "
            "1)), epochs=20, verbose=0)"
        )
        updates = [x for x in reply.messages if x["msg_type"] == "comm_msg"]
        sizes = [size(x) for x in updates if "ending" not in x["content"]["data"]["state"]]
        show("the largest update", [max(sizes) / 1000], 5, "kB")
        show(
            "the report",
            [sum(len(str(x)) for x in reply.of("update_display_data")) / 1000],
            300,
            "kB",
        )
    with chromium() as browser, running(folder, browser) as lab:
        lab.write(
            "paint.ipynb",
            "%load_ext rnn_profiler_magic\n" + SETUP,
            "time.sleep(15); print('ready')",
            *["%%rnnprofile\ntime.sleep(4)"] * 2,
        )
        page = lab.open("paint.ipynb")
        for _ in range(2):
            command(page, "notebook:run-cell-and-select-next")
        page.locator(".jp-OutputArea").get_by_text("ready").wait_for()
        for label in ("first", "next"):
            began = time.perf_counter()
            command(page, "notebook:run-cell-and-select-next")
            page.wait_for_selector(".rnnprofile-live .rnnprofile-plot svg")
            show(
                f"until the {label} cell's plots are painted", [time.perf_counter() - began], 2, "s"
            )
            page.wait_for_selector(".rnnprofile-live", state="detached")


def a_day(folder):
    with chromium() as browser, running(folder, browser) as lab:
        lab.write("day.ipynb", REPLAY)
        page = lab.open("day.ipynb")
        command(page, "notebook:run-all-cells")
        output = page.locator(".jp-OutputArea").get_by_text("replayed")
        output.wait_for(timeout=600_000)
        _, grown, report = output.inner_text().split()
        show("the page's longest frame after 24 hours", [page.evaluate(LONGEST_FRAME)], 200, "ms")
        show("the kernel's extra memory, with the report made", [int(grown) / 1e6], 100, "MB")
        show("the report", [int(report) / 1000], 300, "kB")


def memory_in_jupyterlab(folder):
    with chromium() as browser, running(folder, browser) as lab:
        shutil.copy(ROOT / "notebooks" / "1-quick-start.ipynb", folder / "quick.ipynb")
        page = lab.open("quick.ipynb")
        (server,) = (x for x in psutil.Process().children() if "jupyterlab" in x.cmdline())
        began, readings = time.perf_counter(), []
        command(page, "notebook:run-all-cells")
        while not page.locator(".jp-OutputArea").get_by_text("optimizer steps").count():
            with contextlib.suppress(psutil.Error):
                readings.append(
                    sum(
                        x.memory_full_info().pss for x in (server, *server.children(recursive=True))
                    )
                )
            time.sleep(0.5)
        show("the quick start, from Run All", [time.perf_counter() - began], 60, "s")
        show("peak PSS of server, kernel, fork server and child", [max(readings) / 1e9], 1.5, "GB")
