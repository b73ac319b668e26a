"""--resume continues the same work, or refuses and names what differs."""

import os
import subprocess
import sys

import pytest
from kernels import IS_KERAS_2

from rnn_profiler_magic.profiling import store

WEIGHTS = "[w.tolist() for w in model.get_weights()]"
BUILD = """
def build(rate=0.1, loss="mse"):
    return sequential(layers.Flatten(), optimizer=keras.optimizers.SGD(rate), loss=loss)
model, crash_at = build(), 2
crash = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: epoch == crash_at and os.abort())
"""
FIT = "model.fit(x, y, epochs=3, verbose=0, callbacks=[crash])"
MAGIC = "%%rnnprofile --trace-steps 0"


@pytest.fixture
def kernel(kernel):
    kernel.run("os.environ['RNNPROFILE_SNAPSHOT_SECONDS'] = '0'; __vsc_ipynb_file__ = 'one.ipynb'")
    kernel.run(BUILD)
    yield kernel
    kernel.run("del os.environ['RNNPROFILE_SNAPSHOT_SECONDS']")


def crash(kernel, cell=FIT, **options):
    assert kernel.attempt(f"{MAGIC}\n{cell}", **options).error == "CellCrashed"
    kernel.run("crash_at = None")
    return max(kernel.folder.glob("home/runs/*/*/snapshot.weights.h5"))


def refusal(kernel, cell=FIT, **options):
    before = kernel.eval(WEIGHTS)
    reply = kernel.attempt(f"{MAGIC} --resume\n{cell}", **options)
    assert (reply.error, kernel.eval(WEIGHTS)) == ("ResumeRefused", before)
    return reply.traceback


def test_other_work_a_further_model_and_damage_are_refused(kernel):
    snapshot = crash(kernel)
    kernel.run("kept = x.copy(); x[7] += 1; model = build(loss='mae')")
    assert "the loss (it was mse, and is mae); the data (other values" in refusal(kernel)
    kernel.run(f"x = kept; model = build(); {FIT}")
    assert "has trained further: 6 steps against 4" in refusal(kernel)
    kernel.run("model.compile('sgd', 'mse')")
    assert "has trained further: 3 epochs against 2" in refusal(kernel)
    kernel.run("model = build()")
    whole = snapshot.read_bytes()
    for damaged in (whole[:-9], whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]):
        snapshot.write_bytes(damaged)
        assert "it is damaged" in refusal(kernel)


def test_another_cells_snapshot_is_neither_taken_nor_removed(kernel):
    snapshot = crash(kernel, cell_id="first")
    assert "another cell's work" in refusal(kernel, f"{FIT};", cell_id="second")
    kernel.run("other = build()")
    assert "its model is `model`" in refusal(kernel, FIT.replace("model", "other"))
    assert "not removed" in kernel.run(f"{MAGIC} --resume\n{FIT};").report
    assert snapshot.exists()
    kernel.run("model = build()")
    assert "other text" not in kernel.run(f"{MAGIC} --resume\n{FIT};", cell_id="first").report
    assert not snapshot.exists()


def test_the_snapshot_of_a_run_that_is_still_going_is_left_to_it(tmp_path, monkeypatch):
    monkeypatch.setenv("RNNPROFILE_HOME", str(tmp_path))
    monkeypatch.setenv("TMPDIR", os.path.dirname(store.beacon_path(tmp_path)))
    (script := tmp_path / "train.py").touch()
    folder = store.RunStore(str(script), "").new_folder()
    (folder / "snapshot.weights.h5").touch()
    store.beacon_path(folder).touch()
    command = [sys.executable, "-m", "rnn_profiler_magic", "run", "--resume", script]
    refused = subprocess.run(command, capture_output=True, text=True)
    store.beacon_path(folder).unlink()
    assert "still going" in refused.stderr


@pytest.mark.core
def test_an_edited_learning_rate_wins_and_a_lowered_one_is_restored(kernel):
    kernel.run("""
        class Lower(keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs=None):
                if epoch == 0: self.model.optimizer.learning_rate = 0.03125
    """)
    cell, rate = (
        FIT.replace("[crash]", "[crash, Lower()]"),
        "float(model.optimizer.learning_rate.numpy())",
    )
    crash(kernel, cell)
    kernel.run("model = build(rate=0.0625)")
    assert "rate that you have set, 0.0625" in kernel.run(f"{MAGIC} --resume\n{cell};").report
    assert kernel.eval(rate) == 0.0625
    kernel.run("model = build()")
    assert "learning rate" not in kernel.run(f"{MAGIC} --resume\n{cell}").report
    assert kernel.eval(rate) == 0.03125


def test_a_fit_is_found_by_its_work_whatever_its_number_and_its_log_goes_on(kernel):
    first = "model.compile('adam', 'mse'); model.fit(x, y, verbose=0)\n"
    second = "model.compile('sgd', 'mse')\n" + FIT.replace(
        "[crash]", "[keras.callbacks.CSVLogger('log.csv'), crash]"
    )
    crash(kernel, first + second)
    with open(kernel.folder / "log.csv", "a") as log:
        log.write("2,0.5\n")  # an epoch that ended after the last snapshot
    baseline = "sequential(layers.Flatten(), layers.Dense(2)).fit(x, y, verbose=0)\n"
    for cell, steps in ((first + second, 2), (baseline + second, 4)):
        kernel.run("model = build()")
        kernel.run(f"{MAGIC} --resume\n{cell};")
        assert kernel.eval("len(last_run().steps), model.history.epoch") == (steps, [0, 1, 2])
        rows = (kernel.folder / "log.csv").read_text().split()
        assert [row.partition(",")[0] for row in rows] == ["epoch", "0", "1", "2"]


def test_a_sweep_with_more_epochs_resumes_only_its_last_model_on_the_same_random_data(kernel):
    sweep = """
np.random.seed(0); models = []
draw = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: np.random.rand())
def train(callbacks):
    models.append(model := build())
    model.fit(x, y, verbose=0, callbacks=[draw] * len(callbacks))
    model.fit(x + np.random.rand() * len(callbacks), y, epochs=epochs, verbose=0, callbacks=callbacks)
train([]); train([crash])
"""
    kernel.run("epochs = 3")
    crash(kernel, sweep)
    kernel.run("epochs = 4")
    kernel.run(f"{MAGIC} --resume{sweep}")
    assert kernel.eval("[(s.fit, s.epoch) for s in last_run().steps if s.step == 1]") == [
        (1, 1),
        (2, 1),
        (2, 2),
        (2, 3),
        (2, 4),
        (4, 3),
        (4, 4),
    ]


def test_a_dataset_is_told_by_its_values_and_not_by_its_batch_size(kernel):
    kernel.run(
        "import tensorflow as tf\nrows = tf.data.Dataset.from_tensor_slices; data = rows((x, y)).batch(16)"
    )
    cell = FIT.replace("x, y", "data")
    crash(kernel, cell)
    kernel.run("data = rows((x, y + 1)).batch(16)")
    assert "the data (other values" in refusal(kernel, cell)
    kernel.run("data = rows((x, y)).batch(8)")
    assert "Resumed from" in kernel.run(f"{MAGIC} --resume\n{cell}").report


RANDOM = """
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input(batch_shape=(16, 6, 3)), layers.SimpleRNN(2, stateful=True), layers.Dropout(0.5), layers.Dense(1)])
model.compile("adam", "mse")
draws = []
draw = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: draws.append((random.random(), np.random.rand())))
"""


@pytest.mark.skipif(IS_KERAS_2, reason="its dropout draws inside TensorFlow's runtime")
def test_a_resumed_fit_with_dropout_shuffling_and_states_equals_an_unbroken_one(kernel):
    cell = FIT.replace("[crash]", "[crash, draw], batch_size=16")
    kernel.run(RANDOM)
    crash(kernel, cell)
    kernel.run(cell)
    unbroken = kernel.eval(f"{WEIGHTS}, draws[-1]")
    kernel.run(RANDOM)
    kernel.run(f"{MAGIC} --resume\n{cell}")
    assert kernel.eval(f"{WEIGHTS}, draws[-1]") == unbroken


def test_a_snapshot_leaves_the_random_generators_to_a_loaders_threads(kernel):
    kernel.run(f"""
        %%rnnprofile --trace-steps 0
        import threading
        crash_at, drawn, done = None, [], []
        def load():
            while not done:
                drawn.append(random.random()); time.sleep(0.0002)
        start = keras.callbacks.LambdaCallback(on_train_begin=lambda logs: threading.Thread(target=load).start())
        {FIT.replace("[crash]", "[start]")}
        done.append(1)
    """)
    assert kernel.eval("len(drawn) > 10, len(drawn) - len(set(drawn))") == (True, 0)
