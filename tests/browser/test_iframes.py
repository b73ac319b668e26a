"""The panel alone in a fresh iframe, as on Colab."""

import json

import pytest
from iframes import IsolatedOutputs
from places import ROOT

pytestmark = [pytest.mark.core, pytest.mark.slow]
QUICK_START = ROOT / "notebooks" / "1-quick-start.ipynb"


def has_points(panel):
    lines = "document.querySelector('.rnnprofile-plot')?.data"
    return f"{lines}?.find(line => line.meta === {panel!r})?.y.length > 2"


def test_the_quick_start_has_live_plots_and_so_has_a_later_cell(browser, new_kernel):
    cells = json.loads(QUICK_START.read_text(encoding="utf-8"))["cells"]
    load, build, train, after, *_ = (
        "".join(x["source"]) for x in cells if x["cell_type"] == "code"
    )
    wait_for_test = "\nwhile not os.path.exists('seen'): time.sleep(0.05)\nos.remove('seen')"
    notebook = IsolatedOutputs(browser, new_kernel())
    for cell in (load, "import os, time", build):
        assert notebook.run(cell).error is None

    frame = notebook.start(train + wait_for_test)
    notebook.wait(until=f"{has_points('loss')} && {has_points('ram')}")
    assert "generic (fell back)" in frame.inner_text(".rnnprofile-details")
    assert not frame.is_visible(".rnnprofile-stop")
    assert "interrupt the kernel" in frame.inner_text(".rnnprofile-how-to-stop")
    (notebook.kernel.folder / "seen").touch()
    assert notebook.wait().error is None
    assert "would fall back" in frame.inner_text(".rnnprofile-report")
    assert frame.locator(".rnnprofile-live").count() == 0
    assert "optimizer steps: 565" in notebook.run(after).stdout

    notebook.start("%%rnnprofile" + wait_for_test)
    notebook.wait(until=has_points("ram"))
    (notebook.kernel.folder / "seen").touch()
    assert sum(len(str(each)) for each in notebook.wait().of("comm_open")) < 100_000
    assert notebook.errors == []
