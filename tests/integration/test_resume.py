"""Snapshots, and --resume."""

import hashlib
import shutil
import stat
import subprocess
import sys

import numpy as np
import pytest
from kernels import IS_KERAS_2, SETUP
from places import DATA

from rnn_profiler_magic.profiling import store

WEIGHTS = "[w.tolist() for w in model.get_weights()]"
TRAIN = """
crash = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: epoch == crash_at and abort())
stop = keras.callbacks.EarlyStopping("loss", min_delta=1e9, patience=2)
history = model.fit(x, y, batch_size=16, epochs=4, shuffle=False, callbacks=[crash, stop], verbose=2)
"""


@pytest.mark.slow
def test_resume_after_a_restart_matches_an_unbroken_run(new_kernel):
    def start(crash_at):
        kernel = new_kernel(RNNPROFILE_SNAPSHOT_SECONDS="0", JPY_SESSION_NAME="work/one.ipynb")
        kernel.run("%load_ext rnn_profiler_magic")
        kernel.run(f"{SETUP}\nmodel = sequential(layers.GRU(3)); crash_at = {crash_at}")
        return kernel

    first = start(2)
    assert "after 2 epochs. To continue from it" in first.attempt("%%rnnprofile" + TRAIN).report
    first.run("crash_at = None" + TRAIN)
    unbroken = first.eval(f"{WEIGHTS}, history.history")
    second = start(None)
    reply = second.run("%%rnnprofile --resume" + TRAIN)
    assert ("Epoch 2/4" in reply.stdout, "Epoch 3/4" in reply.stdout) == (False, True)
    assert second.eval(f"{WEIGHTS}, history.history") == unbroken
    assert "there is no snapshot" in second.attempt("%%rnnprofile --resume" + TRAIN).traceback


@pytest.mark.core
def test_a_snapshot_is_private_loads_by_itself_and_fits_no_other_model_or_notebook(snapshots):
    kernel = snapshots
    kernel.run("model = sequential(layers.GRU(3)); crash_at = 1")
    before = kernel.eval(WEIGHTS)
    reply = kernel.attempt("%%rnnprofile" + TRAIN)
    (snapshot,) = kernel.folder.glob("home/runs/*/*/snapshot.weights.h5")
    assert stat.S_IMODE(snapshot.parent.stat().st_mode) == 0o700
    assert f"model.load_weights('{snapshot}')" in reply.report
    kernel.run(f"model.load_weights({str(snapshot)!r})")
    assert kernel.eval(WEIGHTS) != before

    kernel.run("model = sequential(layers.GRU(4))")
    before = kernel.eval(WEIGHTS)
    refused = kernel.attempt("%%rnnprofile --resume" + TRAIN)
    assert (refused.error, kernel.eval(WEIGHTS)) == ("ResumeRefused", before)
    assert "from a different model" in refused.traceback

    kernel.run("model = sequential(layers.GRU(3)); __vsc_ipynb_file__ = 'two.ipynb'")
    assert "there is no snapshot" in kernel.attempt("%%rnnprofile --resume" + TRAIN).traceback


def test_resume_skips_finished_fits_where_nothing_between_them_sees_the_weights(snapshots):
    kernel = snapshots
    loop = """
def train():
    for turn in range(turns):
        losses.extend(model.fit(x, y, shuffle=False, callbacks=[crash], verbose=0).history["loss"])
        model.optimizer.learning_rate.assign(model.optimizer.learning_rate / 2)
crash = at_step(1, lambda: len(losses) == crash_at and abort())
losses = []; train()
"""
    build = "keras.utils.set_random_seed(0); model = sequential(layers.Flatten()); turns = 4"
    kernel.run(f"{build}; crash_at = None{loop}")
    unbroken = kernel.eval(f"{WEIGHTS}, losses")
    kernel.run(f"{build}; crash_at = 2")
    assert kernel.attempt("%%rnnprofile" + loop).error == "CellCrashed"
    kernel.run("crash_at = None; turns = 1")
    assert "the model lacks their training" in kernel.run("%%rnnprofile --resume" + loop).report
    kernel.run(build)
    report = kernel.run("%%rnnprofile --resume" + loop).report
    assert kernel.eval(f"{WEIGHTS}, losses") == unbroken
    assert (kernel.eval("len(last_run().steps)"), "were skipped" in report) == (4, True)


@pytest.mark.parametrize("hook", ["on_epoch_begin", "on_train_end"])
def test_resume_restores_the_best_weights_of_early_stopping(snapshots, hook):
    kernel = snapshots
    train = """
stop = keras.callbacks.EarlyStopping("loss", mode="max", patience=2, restore_best_weights=True)
end = keras.callbacks.LambdaCallback(on_train_end=lambda logs: logs["loss"])
history = model.fit(x, y, epochs=9, shuffle=False, callbacks=[*crash, stop, end], verbose=0)
"""
    build = "keras.utils.set_random_seed(0); model = sequential(layers.Flatten()); crash = []"
    result = f"{WEIGHTS}, history.epoch, stop.best_epoch, stop.stopped_epoch"
    kernel.run(build + train)
    unbroken = kernel.eval(result)
    kernel.run(
        f"{build}\nclass Crash(keras.callbacks.Callback):\n"
        f"    def {hook}(self, at=None, logs=None): at in (0, 1) or os.abort()\ncrash = [Crash()]"
    )
    assert kernel.attempt("%%rnnprofile" + train).error == "CellCrashed"
    kernel.run("crash = []")
    kernel.run("%%rnnprofile --resume" + train)
    assert kernel.eval(result) == unbroken


def test_an_edited_cell_resumes_a_finished_fit_for_more_epochs_and_says_so(snapshots):
    kernel = snapshots
    kernel.run("model = sequential(layers.Flatten())")
    kernel.attempt("%%rnnprofile\nmodel.fit(x, y, epochs=2)\nos.abort()")
    reply = kernel.run("%%rnnprofile --resume\nhistory = model.fit(x, y, epochs=3)")
    assert kernel.eval("history.epoch, int(model.optimizer.iterations.numpy())") == ([0, 1, 2], 6)
    assert "a cell with other text" in reply.report


def test_a_caught_interrupt_keeps_the_snapshot(snapshots):
    kernel = snapshots
    cell = """
try: history = model.fit(x, y, epochs=3, callbacks=interrupt, verbose=0)
except KeyboardInterrupt: pass
"""
    kernel.run("""
        import signal
        model = sequential(layers.Flatten())
        interrupt = [at_step(2, lambda: signal.raise_signal(signal.SIGINT))]
    """)
    assert "its snapshot is kept" in kernel.run("%%rnnprofile" + cell).report
    kernel.run("interrupt = []")
    kernel.run("%%rnnprofile --resume" + cell)
    assert kernel.eval("history.epoch, len(last_run().steps)") == ([0, 1, 2], 4)
    assert list(kernel.folder.glob("home/runs/*/*/snapshot.weights.h5")) == []


def test_a_script_resumes_only_from_a_snapshot_of_the_same_arguments(tmp_path, monkeypatch):
    monkeypatch.setenv("RNNPROFILE_HOME", str(tmp_path))
    script = tmp_path / "train.py"
    script.touch()
    (store.RunStore(str(script), "small").new_folder() / "snapshot.weights.h5").touch()
    command = [sys.executable, "-m", "rnn_profiler_magic", "run", "--resume", script]
    same, other = (
        subprocess.run([*command, size], capture_output=True, text=True)
        for size in ("small", "large")
    )
    assert (same.returncode, other.returncode) == (0, 2)
    assert "no snapshot of this script with these arguments" in other.stderr


@pytest.mark.skipif(IS_KERAS_2, reason="Keras 2 does not read Keras 3's weights")
@pytest.mark.core
@pytest.mark.parametrize(
    ("release", "notebook"),
    [
        ("release-0.1.0", "one.ipynb"),
        ("release-0.1.0", None),
        ("release-de1341c/keras", "one.ipynb"),
    ],
)
def test_a_snapshot_of_an_earlier_release_resumes(snapshots, release, notebook):
    kernel, stored = snapshots, DATA / release
    build, train = (DATA / "release-0.1.0" / "cells.txt").read_text().split("\n# %%\n")
    kernel.run(f"__vsc_ipynb_file__ = {notebook!r}\n{build}\n{train}")
    unbroken, history = kernel.eval(f"{WEIGHTS}, history.history")

    def digest(text):
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    cell = digest(train.strip())
    owner = digest(notebook or f"{kernel.folder}\n{cell}")
    shutil.copytree(stored, kernel.folder / "home" / "runs" / owner / f"1-{cell}-1-old")
    kernel.run(f"{build}\nmodel.set_weights([w * 0 for w in model.get_weights()])")
    assert (
        "Resumed from a snapshot, after 2 epochs"
        in kernel.run(f"%%rnnprofile --resume\n{train}").report
    )
    assert kernel.eval("history.history['loss']") == pytest.approx(history["loss"], rel=1e-4)
    for found, expected in zip(kernel.eval(WEIGHTS), unbroken, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


# Runs first in the kernel and in every process that it starts.
DRIVE = """
import errno, os, sys, time

def audit(event, args):
    path = os.readlink(f"/proc/self/fd/{args[0]}") if event == "mmap.__new__" and args[0] > 0 else args and args[0]
    if event in ("os.chmod", "mmap.__new__", "os.rename") and "MyDrive" in str(path):
        if event != "os.rename":
            raise OSError(errno.ENOTSUP, "not on this drive")
        while os.path.exists(os.environ["STUCK"]):
            time.sleep(0.01)

sys.addaudithook(audit)
"""
ON_DRIVE = """
def at_epoch(epoch, logs):
    if epoch == 2 and is_first_runtime:
        abort()
hook = keras.callbacks.LambdaCallback(on_epoch_begin=at_epoch)
history = model.fit(x, y, epochs=4, shuffle=False, callbacks=[hook], verbose=0)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_new_runtime_resumes_from_a_mounted_drive(new_kernel, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(DRIVE)
    stuck = tmp_path / "stuck"

    def runtime(folder):
        kernel = new_kernel(
            PYTHONPATH=str(tmp_path), STUCK=str(stuck), RNNPROFILE_SNAPSHOT_SECONDS="0"
        )
        kernel.run("%load_ext rnn_profiler_magic")
        kernel.run(f"""{SETUP}
os.environ["RNNPROFILE_HOME"] = {str(tmp_path / "MyDrive")!r}
os.mkdir({folder!r}); os.chdir({folder!r})
model, is_first_runtime = sequential(layers.GRU(3)), {folder == "first"}""")
        return kernel

    first = runtime("first")
    reply = first.attempt("%%rnnprofile" + ON_DRIVE)
    assert "at epoch 3 of 4" in reply.report, reply.traceback
    first.run("is_first_runtime = False" + ON_DRIVE)
    result = "[w.tolist() for w in model.get_weights()], history.history"
    unbroken = first.eval(result)

    second = runtime("second")
    assert "exactly this text" in second.attempt(f"%%rnnprofile --resume{ON_DRIVE}1").traceback
    assert "another working folder" in second.run("%%rnnprofile --resume" + ON_DRIVE).report
    assert second.eval(result) == unbroken
    assert second.eval("last_run().steps[0].epoch") == 3

    # The snapshot of an unfinished fit cannot land, and the cell goes on. Stop loses nothing.
    stuck.touch()
    second.run("os.environ['RNNPROFILE_SNAPSHOT_SECONDS'] = '60'")
    second.start("""
        %%rnnprofile
        try:
            model.fit(x, y, callbacks=[at_step(2, lambda: 1 / 0)], verbose=0)
        except ZeroDivisionError:
            print(went_on := "went on")
    """)
    second.wait(until=lambda reply: "went on" in reply.stdout)
    second.interrupt()
    assert "before its last snapshot had reached the drive" in second.wait().report
    assert second.eval("went_on") == "went on"
