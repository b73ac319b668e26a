"""A cell ends as a plain one does, under the guard with a tested library, and else in the kernel."""

import re

import pytest
from kernels import NO_TELEMETRY, Kernel, require
from parity import LAST_RUN, assert_same
from places import ROOT
from quick_starts import QUICK_STARTS
from tested_libraries import NOTEBOOKS, SETUP

from rnn_profiler_magic.crossing.libraries.tested import TESTED


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    homes = {f"WANDB_{name}_DIR": str(folder) for name in ("CONFIG", "CACHE", "DATA")}
    kernel = Kernel(folder, **NO_TELEMETRY, **homes)
    kernel.run("%load_ext rnn_profiler_magic")
    yield kernel
    kernel.close()


def weight(library):
    """A cell is slower for each framework that the kernel has imported, so those come late."""
    text = "".join(NOTEBOOKS[library])
    return [
        "import tf_keras" in text,
        "import keras" in text,
        "jax" in text,
        "import torch" in text,
    ]


def test_each_row_of_the_table_has_its_notebook_and_is_in_the_manual():
    manual = (ROOT / "docs" / "crossing.md").read_text(encoding="utf-8")
    listed = manual.partition("as they are imported")[2].partition("\n\n")[0]
    assert NOTEBOOKS.keys() == TESTED.keys() == set(re.findall("`(.*?)`", listed))


@pytest.mark.slow
@pytest.mark.parametrize("library", sorted(NOTEBOOKS, key=weight))
def test_a_tested_library_is_guarded_and_exact(kernel, library):
    if library != "google.colab":
        require(library)
    first, *later = NOTEBOOKS[library]
    first += "\nrandom.seed(0); np.random.seed(0)"  # A library's first import may draw numbers.
    assert_same(kernel, first, *later, setup=SETUP, magic="%%rnnprofile --trace-steps 0")


@pytest.mark.slow
@pytest.mark.parametrize("library", QUICK_STARTS)
def test_another_library_runs_in_the_kernel_and_gets_a_report(kernel, library):
    require(library)
    assert_same(kernel, *QUICK_STARTS[library], setup=SETUP, is_guarded=False)
    report, steps, layers = kernel.eval(
        f"str(run := {LAST_RUN}), len(run.steps), [x.kernel for x in run.layers]"
    )
    assert "It ran in the kernel, because" in " ".join(report.split())
    # Flax's layers are not watched, so its report has only time and memory.
    assert (bool(steps), set(layers)) == (
        (False, set()) if library == "flax" else (True, {"cudnn"})
    )
