"""Work that is done early, or not done twice. How long it takes is for the benchmarks."""

import pytest
from kernels import SETUP, eventually

FIT = "%%rnnprofile {}\nmodel.fit(x, y, batch_size={}, verbose=0);"
TRACED = "any(step.is_traced for step in last_run().steps)"


def test_an_unchanged_model_is_not_profiled_twice_and_its_verdict_is_never_stale(new_kernel):
    kernel = new_kernel()  # The shared one may have code that sets a framework's options.
    kernel.run(f"%load_ext rnn_profiler_magic\n{SETUP}")

    def fit(options="", batch_size=8):
        report = kernel.run(FIT.format(options, batch_size)).report
        is_traced, kernel_name, share = kernel.eval(
            f"{TRACED}, last_run().layers[0].kernel, last_run().layers[0].time_share"
        )
        assert share > 0
        assert ("of an earlier cell" in report) != is_traced
        return is_traced, kernel_name

    kernel.run("model = sequential(layers.GRU(2, name='twice'))")
    assert [fit(), fit()] == [(True, "cudnn"), (False, "cudnn")]
    assert fit("--trace-steps 2") == fit(batch_size=6) == (True, "cudnn")
    kernel.run("model.layers[0].cell.activation = keras.activations.relu")
    assert fit(batch_size=6) == (True, "generic")


def test_masks_are_read_again_in_each_cell(kernel):
    kernel.run("model = sequential(layers.Masking(), layers.GRU(2))")
    for edit, verdict in (("", "cudnn"), ("x[3, 0] = 0", "error")):
        kernel.run(edit)
        kernel.run(FIT.format("", 48))
        assert kernel.eval("last_run().layers[0].kernel") == verdict


@pytest.mark.slow
def test_the_fork_server_starts_with_the_kernels_import_and_is_kept(bare_kernel):
    server = "__import__('sys').modules['rnn_profiler_magic.guard.parent.launch'].fork_server_pid()"
    bare_kernel.run("import importlib.util; importlib.util.find_spec('keras')")
    assert bare_kernel.eval(server) is None
    during = bare_kernel.eval(f"__import__('keras') and {server}")
    bare_kernel.run("import sklearn.cluster")
    bare_kernel.run(
        "%%rnnprofile\nimport os, sys\nfound = os.getppid(), 'sklearn.cluster' in sys.modules"
    )
    assert bare_kernel.eval("found") == (during, True)


@pytest.mark.frameworkless
def test_a_copy_that_cannot_fit_sends_the_cell_to_the_kernel(bare_kernel):
    bare_kernel.run("""
        import mmap, numpy as np, psutil
        size = 2 * (psutil.virtual_memory().total + psutil.swap_memory().total)
        with open("sparse.bin", "w+b") as file:
            file.truncate(size)
            huge = np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), "uint8")
    """)
    reply = bare_kernel.attempt("%%rnnprofile --guard\nfirst = huge[0]")
    assert reply.error == "CellNotStarted"
    assert "of memory is free" in reply.traceback
    assert "--in-process" in reply.traceback
    assert "because a second copy" in bare_kernel.run("%%rnnprofile\nfirst = huge[0]").stderr
    (bare_kernel.folder / "sparse.bin").unlink()
    assert eventually(lambda: bare_kernel.leftovers() == [])
