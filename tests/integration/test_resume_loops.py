"""A resumed loop ends as an unbroken one, with the same weights, variables and files."""

import html
import re
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from kernels import Kernel, in_flavour, only, require
from parity import DESCRIPTION, differences
from places import DATA
from resumed_cells import CELLS, KERAS, LIGHTNING, TORCH

from rnn_profiler_magic import load_run

MAGIC = "%%rnnprofile --trace-steps 0"
ERRORS = {
    "abort": {"CellCrashed"},
    "error": {"ZeroDivisionError"},
    "interrupt": {"KeyboardInterrupt", "SystemExit"},
}
UNSHRUNK = [Phase.explicit, Phase.generate]  # each example takes seconds
LOOP = "losses = []\nfor epoch in range(5):\n    losses.append(train_epoch(epoch))"
WEIGHTS = "model.head.weight.tolist(), adam.param_groups[0]['lr']"


class Notebook:
    def __init__(self, kernel, flavour=None):
        self.kernel, self.flavour = kernel, flavour

    def begin(self, setup):
        """In a new folder, with no snapshots."""
        self.kernel.reset()
        self.folder = Path(tempfile.mkdtemp(dir=self.kernel.folder))
        self.kernel.run(
            f"import os; os.chdir({str(self.folder)!r})\n{in_flavour(setup, self.flavour)}"
        )

    def restart(self, setup):
        self.kernel.run("%reset -f")
        self.kernel.run(in_flavour(setup, self.flavour))

    def fail(self, cell, way, epoch, step, options=""):
        (self.kernel.folder / f"{way} {epoch} {step}").touch()
        reply = self.kernel.attempt(f"{MAGIC} {options}\n{cell}")
        assert reply.error in ERRORS[way], reply.traceback
        return reply

    def resume(self, cell, options=""):
        """Returns the places that it went through."""
        (self.kernel.folder / "places").write_text("")
        self.reply = self.kernel.run(f"{MAGIC} --resume {options}\n{cell}")
        lines = (self.kernel.folder / "places").read_text().splitlines()
        return [tuple(map(int, line.split())) for line in lines]

    def refusal(self, cell):
        before = self.kernel.eval("repr(model.head.weight) if hasattr(model, 'head') else 0")
        reply = self.kernel.attempt(f"{MAGIC} --resume\n{cell}")
        assert reply.error == "ResumeRefused", reply.traceback
        assert (
            self.kernel.eval("repr(model.head.weight) if hasattr(model, 'head') else 0") == before
        )
        return reply.traceback

    def outcome(self):
        paths = sorted(x for x in self.folder.rglob("*") if x.is_file())
        files = {
            str(x.relative_to(self.folder)): x.suffix == ".ckpt" or x.read_bytes() for x in paths
        }
        return self.kernel.eval(DESCRIPTION) | files

    def end(self):
        self.kernel.run(
            f"import os; os.environ.pop('RNNPROFILE_SNAPSHOT_SECONDS', None); os.chdir({str(self.kernel.folder)!r})"
        )


@pytest.fixture(scope="module")
def torch_notebook(tmp_path_factory):
    require("torch")
    kernel = Kernel(tmp_path_factory.mktemp("resumed"))
    kernel.run("%load_ext rnn_profiler_magic")
    yield Notebook(kernel)
    kernel.close()


@pytest.fixture
def notebook(torch_notebook):
    torch_notebook.begin(TORCH)
    return torch_notebook


@pytest.fixture
def keras_notebook(flavoured):
    yield (notebook := Notebook(flavoured, flavoured.flavour))
    notebook.end()


FAILURE = st.tuples(
    st.sampled_from(list(ERRORS)), st.integers(1, 4), st.integers(0, 2), st.booleans()
)
FAILURES = st.lists(FAILURE, min_size=1, max_size=2, unique_by=lambda x: x[1]).map(
    lambda x: sorted(x, key=lambda each: each[1])
)


def assert_as_unbroken(notebook, name, failures, unbroken):
    """Each failure is a way, an epoch, a step, and whether the notebook then starts anew."""
    setup, cell = CELLS[name]
    if name not in unbroken:
        notebook.begin(setup)
        notebook.kernel.run(cell)
        unbroken[name] = notebook.outcome()
    notebook.begin(setup)
    for count, (way, epoch, step, restarts) in enumerate(failures):
        notebook.fail(cell, way, epoch, step, "--resume" * bool(count))
        if restarts:
            notebook.restart(setup)
    places = notebook.resume(cell)
    assert not (found := differences(notebook.outcome(), unbroken[name])), found[:6]
    way, epoch, step, _ = failures[-1]
    may_finish = way == "interrupt" and step == 2  # An interrupt waits for the step to end.
    assert places[0] in [(epoch, 0), (epoch + may_finish, 0)]
    assert notebook.kernel.eval("last_run().notes") == []
    assert list(notebook.kernel.folder.glob("home/runs/*/*/snapshot.*")) == [] or len(failures) > 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["torch", "torch, in folds", "torch, in two loops", "lightning"])
def test_torch_cells_that_fail_anywhere(torch_notebook, name):
    require(name.partition(",")[0])
    unbroken = {}

    @settings(max_examples=3, phases=UNSHRUNK)
    @example([("error", 1, 1, False), ("abort", 3, 2, True)])
    @given(FAILURES)
    def check(failures):
        assert_as_unbroken(torch_notebook, name, failures, unbroken)

    check()


@pytest.mark.parametrize("name", ["keras, in one fit", "keras, in a loop"])
def test_keras_cells_that_fail_anywhere(keras_notebook, name):
    unbroken = {}

    @settings(
        max_examples=2 if keras_notebook.flavour == "keras3-tensorflow" else 1, phases=UNSHRUNK
    )
    @example([("error", 1, 1, False), ("abort", 3, 2, True)])
    @given(FAILURES)
    def check(failures):
        if name == "keras, in one fit":  # where an error keeps the steps of the unfinished epoch
            failures = [("abort", *rest) for _, *rest in failures]
        assert_as_unbroken(keras_notebook, name, failures, unbroken)

    check()


@pytest.mark.slow
def test_the_kernel_resumes_too_and_edits_hold(notebook):
    kernel = notebook.kernel
    kernel.run(f"{LOOP}\n    if epoch == 3: break")
    unbroken = kernel.eval(f"{WEIGHTS}, losses")
    notebook.begin(TORCH + "pause = 0.001")
    cell = f"{LOOP}; time.sleep(pause)"
    assert "taken before `epoch = 2`" in notebook.fail(cell, "error", 2, 1, "--in-process").report
    kernel.run("pause = 0.002")
    notebook.resume(cell.replace("range(5)", "range(4)"), "--in-process")
    assert kernel.eval(f"{WEIGHTS}, losses") == unbroken
    assert "Resumed from a snapshot, at `epoch = 2`" in notebook.reply.report
    assert kernel.eval("pause, last_run().notes[0]") == (
        0.002,
        "Training goes on with your new value of `pause`.",
    )


@pytest.mark.slow
def test_other_work_is_refused_and_nothing_is_loaded(notebook):
    kernel = notebook.kernel
    notebook.fail(LOOP, "abort", 2, 0)
    for setup, cell, why in [
        (
            TORCH.replace("manual_seed(0)", "manual_seed(1)"),
            LOOP,
            "a different seed: it was 0, and is 1",
        ),
        (
            TORCH.replace("x.sum(", "x.mean("),
            LOOP,
            "trained on different data: `loader.dataset.tensors`",
        ),
        (
            TORCH.replace("LSTM", "GRU"),
            LOOP,
            "`model.rnn.weight_ih_l0` was (16, 3), and is (12, 3)",
        ),
        (TORCH.replace("(), 0.1)", "(), 0.2)"), LOOP, "which the loop itself changes"),
        (f"{TORCH}{LOOP}", LOOP, "has trained further"),
        (TORCH, LOOP.replace("range(5)", "range(1, 5)"), "went through different values"),
        (TORCH, LOOP.replace("range(5)", "range(2)"), "the loop now has no more"),
    ]:
        notebook.restart(setup)
        assert why in notebook.refusal(cell)
    (path,) = kernel.folder.glob("home/runs/*/*/snapshot.loop-*.zip")
    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == ["arrays.bin", "state.json"]
    whole = path.read_bytes()
    path.write_bytes(whole[:200] + bytes([whole[200] ^ 1]) + whole[201:])
    assert "cannot be read" in notebook.refusal(LOOP)


@pytest.mark.slow
def test_a_model_without_a_seed_resumes_only_where_the_snapshot_is_surely_its_own(new_kernel):
    require("torch")
    unseeded = TORCH.replace("; torch.manual_seed(0)", "").replace('"resumed.ipynb"', "None")
    first, second = Notebook(new_kernel()), Notebook(new_kernel())
    for each in (first, second):
        each.kernel.run(
            f"%load_ext rnn_profiler_magic\nimport os; os.makedirs('work', exist_ok=True); os.chdir('work')\n{unseeded}"
        )
    first.fail(LOOP, "abort", 3, 0)
    assert "may have been another notebook's" in second.refusal(LOOP)
    first.restart(unseeded)
    assert first.resume(LOOP)[0] == (3, 0)


@pytest.mark.slow
def test_a_loop_in_a_function_gets_one_line_that_loads_everything(notebook):
    kernel = notebook.kernel
    function = "def train(start):\n    for epoch in range(start, 5):\n        train_epoch(epoch)\n"
    result = f"{WEIGHTS}, random.random(), np.random.rand()"
    kernel.run(f"{function}train(0)")
    unbroken = kernel.eval(result)
    notebook.begin(TORCH + function)
    report = notebook.fail("train(0)", "abort", 3, 1).report
    assert "only outside any function. Start your loop from `epoch = 3`. Load it first" in report
    line = re.search("saved = .*", notebook.refusal("train(0)"))[0]
    kernel.run(f"random.seed(9); np.random.seed(9)\n{line}\ntrain(3)")
    assert kernel.eval(result) == unbroken


@pytest.mark.slow
@pytest.mark.parametrize("way", ["error", "interrupt"])
def test_an_exception_leaves_a_snapshot_though_none_was_due(notebook, way):
    notebook.kernel.run("os.environ['RNNPROFILE_SNAPSHOT_SECONDS'] = '60'")
    cell = "def train():\n    for epoch in range(5): train_epoch(epoch)\ntrain()"
    assert (
        "from `epoch = 1`, whose first 2 steps it has had" in notebook.fail(cell, way, 1, 1).report
    )
    notebook.begin(TORCH.replace('"0"', '"60"'))
    cell = f"{LOOP}; time.sleep(0.8 * (epoch == 1))"
    notebook.fail(cell, way, 2, 1)
    assert notebook.resume(cell)[0] <= (2, 0)
    assert notebook.kernel.eval("len(losses), schedule.last_epoch") == (5, 5)


@pytest.mark.slow
def test_a_loop_that_uses_hidden_state_says_so_and_is_not_entered(notebook):
    notebook.kernel.run("counter = iter(range(99))")
    cell = f"{LOOP}; next(counter)"
    assert "because it uses `counter`" in notebook.fail(cell, "error", 2, 1).report
    assert "saved = torch.load" in notebook.refusal(cell)


@pytest.mark.slow
def test_lightning_refuses_other_settings_and_its_snapshot_is_its_own_checkpoint(notebook):
    require("lightning")
    cell = CELLS["lightning"][1]
    notebook.begin(LIGHTNING)
    report = notebook.fail(cell, "abort", 2, 1).report
    assert (
        "A Lightning checkpoint was taken after 2 epochs" in report,
        "hand-written" in report,
    ) == (True, False)
    (path,) = notebook.kernel.folder.glob("home/runs/*/*/snapshot.ckpt")
    assert notebook.kernel.eval(
        f"torch.load({str(path)!r}, weights_only=True)['global_step'], Lit.load_from_checkpoint({str(path)!r}).hparams.rate"
    ) == (6, 0.1)
    notebook.restart(LIGHTNING.replace("Lit()", "Lit(0.5)"))
    assert "`rate` was 0.1, and is 0.5" in notebook.refusal(cell)


@pytest.mark.slow
def test_a_cell_that_takes_its_kernel_along_is_explained_once_and_resumes(new_kernel):
    require("torch")

    def start():
        notebook = Notebook(new_kernel(JPY_SESSION_NAME="resumed.ipynb"))
        loading = notebook.kernel.run("%load_ext rnn_profiler_magic")
        notebook.kernel.run(
            f"import os; os.makedirs('work', exist_ok=True); os.chdir('work')\n{TORCH}"
        )
        return notebook, loading

    first, _ = start()
    cell = f"{LOOP}\n    if epoch == 2 and not os.path.exists('died'):\n        open('died', 'w').close(); os.write(2, b'CUDNN_STATUS_EXECUTION_FAILED\\n'); os.abort()"
    first.kernel.start(f"{MAGIC} --in-process\n{cell}")
    first.kernel.process.wait(60)
    second, loading = start()
    for said in (
        "the kernel ended with it",
        "SIGABRT",
        "CUDNN_STATUS_EXECUTION_FAILED",
        "[cudnn-",
        "before `epoch = 2`",
        "--resume",
    ):
        assert said in loading.report
    assert second.kernel.run("%reload_ext rnn_profiler_magic").of("display_data") == []
    assert second.resume(cell, "--in-process")[0] == (2, 0)
    assert second.kernel.eval("len(losses)") == 5


@pytest.mark.slow
def test_the_line_that_an_earlier_release_offered_still_loads_its_torch_snapshot(notebook):
    stored = DATA / "release-de1341c" / "torch"
    line = html.unescape(
        re.search(">(saved = .*?)</code>", load_run(stored / "record.jsonl")._repr_html_())[1]
    )
    line = re.sub("'/.*?'", repr(str(stored / "snapshot.pt")), line)
    notebook.kernel.run(f"net = nn.GRU(1, 1); adam = torch.optim.Adam(net.parameters())\n{line}")
    assert notebook.kernel.eval("int(adam.state[net.bias_hh_l0]['step'])") == 3


GRID = """
def train(rate):
    model = build(rate)
    model.fit(x, y, 8, epochs=3, callbacks=[Failing(3 * int(4 * rate))], verbose=0)
    models.append(model)
"""


def test_a_sweep_goes_on_at_its_own_point_or_is_refused(kernel):
    notebook, cell = Notebook(kernel), "models = []\nfor rate in rates: train(rate)"
    try:
        notebook.begin(f"{KERAS}{GRID}rates = [0.25, 0.5, 0.125]")
        notebook.fail(cell, "abort", 8, 0)
        kernel.run("rates = [0.5, 0.125]")
        assert "went through different values" in notebook.refusal(cell)
        kernel.run("rates = [0.25, 0.5]")
        assert notebook.resume(cell) == [(8, 0), (8, 1), (8, 2)]
        found = "[(int(x.optimizer.iterations.numpy()), float(x.optimizer.learning_rate.numpy())) for x in models]"
        assert kernel.eval(found) == [(9, 0.25), (9, 0.5)]

        notebook.begin(
            f"{KERAS}{GRID}models = []\ndef sweep(*rates):\n    for rate in rates: train(rate)"
        )
        notebook.fail("sweep(0.25, 0.5)", "abort", 8, 0)
        assert "(it was rate = 0.5, and is rate = 0.125)" in notebook.refusal("sweep(0.25, 0.125)")
    finally:
        notebook.end()


def test_fits_are_not_skipped_where_other_code_would_see_untrained_weights(kernel):
    notebook = Notebook(kernel)
    function = """
def train():
    for epoch in range(3):
        model.fit(x, y, 8, callbacks=[Failing(epoch)], verbose=0)
        model.save_weights(f"{epoch}.weights.h5")
"""
    try:
        notebook.begin(KERAS + function)
        crash = notebook.fail("train()", "abort", 2, 0)
        saved = (notebook.folder / "0.weights.h5").read_bytes()
        assert (
            "`model.save_weights(f'{epoch}.weights.h5')` would run on untrained"
            in notebook.refusal("train()")
        )
        assert (notebook.folder / "0.weights.h5").read_bytes() == saved

        notebook.restart(KERAS)
        kernel.run(html.unescape(re.search("load it with <code[^>]*>(.*?)</code>", crash.html)[1]))
        assert (
            "after 1 epoch of fit 2" in crash.report,
            kernel.eval("int(model.optimizer.iterations.numpy())"),
        ) == (True, 6)
    finally:
        notebook.end()


@pytest.mark.parametrize("loop", ["", "for _ in range(2): "])
def test_a_model_with_a_vocabulary_is_resumed(keras_notebook, loop):
    only(keras_notebook, "keras3-tensorflow", "tf_keras")
    setup = f"""{CELLS["keras, in one fit"][0]}
tokens = (x[:, :, 0] * 3).astype("int64"); lookup = layers.IntegerLookup(); lookup.adapt(tokens)
model = keras.Sequential([keras.Input((tokens.shape[1],), dtype="int64"), lookup, layers.Embedding(9, 2), layers.Flatten(), layers.Dense(1)])
model.compile("adam", "mse")
"""
    cell = f"{loop}model.fit(tokens, y, 8, epochs=3, callbacks=[Failing()], verbose=0)"
    keras_notebook.begin(setup)
    keras_notebook.fail(cell, "abort", 2, 0)
    assert keras_notebook.resume(cell)[0] == (2, 0)
    assert keras_notebook.kernel.eval("last_run().notes") == []
