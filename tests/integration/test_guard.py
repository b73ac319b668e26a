"""Crashes, limits and leftovers, on real processes."""

import re
import sys
import time
from pathlib import Path

import psutil
import pytest
from kernels import eventually

from rnn_profiler_magic import load_run

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
WEIGHTS = "[w.tolist() for w in model.get_weights()]"
CUDNN_ABORT = """
def cudnn_abort():
    os.write(2, b"W cudnn_rnn_ops.cc:1] OP_REQUIRES failed: Failed to call DoRnnForward with model config: "
        b"[rnn_mode, rnn_input_mode, rnn_direction_mode]: 2, 0, 0 , [num_layers, input_size, num_units, "
        b"dir_count, max_seq_length, batch_size, cell_num_units]: [1, 4, 5, 1, 6, 32, 5]\\n")
    os.abort()
"""


@pytest.mark.core
def test_the_main_job(kernel):
    kernel.run(
        "model = same = sequential(layers.LSTM(4, return_sequences=True), layers.LSTM(4, "
        "activation='relu'))"
    )
    reply = kernel.run(
        "%%rnnprofile -o run\nhistory = model.fit(x, y, batch_size=16, epochs=5, "
        "validation_split=0.1)"
    )
    assert "Epoch 5/5" in reply.stdout
    assert "3/3" in reply.stdout
    assert kernel.eval(
        "model is same, int(same.optimizer.iterations.numpy()), len(history.history['val_loss'])"
    ) == (True, 15, 5)
    assert kernel.eval("[(v.path, v.kernel) for v in run.layers]") == [
        ("sequential/lstm", "cudnn"),
        ("sequential/lstm_1", "generic"),
    ]
    assert kernel.eval("run.status, run.notes, run.findings[0].id, len(run.steps)") == (
        "ok",
        [],
        "cudnn-fallback",
        15,
    )
    assert kernel.eval("abs(run.steps[-1].loss - history.history['loss'][-1]) < 1e-4")
    assert 'use `activation="tanh"`' in reply.report
    messages = [str(message["content"]) for message in reply.messages]
    table, first_step = (
        next(n for n, m in enumerate(messages) if text in m) for text in ("Layers on cuDNN", "1/3")
    )
    assert table < first_step


def test_a_model_without_recurrent_layers_says_so(kernel):
    reply = kernel.run("%%rnnprofile\nsequential(layers.Flatten()).fit(x, y, verbose=0)")
    assert reply.report.startswith("The model has no recurrent layer")


@pytest.mark.core
def test_q4_a_real_tensorflow_abort(kernel):
    kernel.run("model = sequential(layers.LSTM(4)); kept = [1]")
    before = kernel.eval(WEIGHTS)
    reply = kernel.attempt(
        "%%rnnprofile -o run\nkept.append(2)\nmodel.fit(x, y, batch_size=8, epochs=3, "
        "callbacks=[at_step(4, abort)])"
    )
    assert reply.error == "CellCrashed"
    assert len(reply.traceback.splitlines()) <= 4
    for text in (reply.report, reply.traceback):
        assert "SIGABRT" in text
        assert "Check failed" in text
        assert "epoch 1 of 3, step 4 of 6" in text
    assert re.search(
        r"at cell \[\d+\], line \d+, in abort: `tf.raw_ops.ResourceApply", reply.report
    )
    assert (
        f"tensorflow: {kernel.eval('sys.modules[' + repr('tensorflow') + '].__version__')}"
        in reply.report
    )
    assert any("image/png" in x["data"] for x in reply.of("update_display_data"))
    assert "Extension modules" not in reply.stderr
    assert kernel.eval(f"kept, {WEIGHTS}, run.status, run.diagnosis.cause") == (
        [1],
        before,
        "crashed",
        "native-abort",
    )
    kernel.run("%%rnnprofile\nmodel.fit(x, y, verbose=0)")
    assert kernel.eval(WEIGHTS) != before


def test_a_cudnn_crash_names_the_layer_and_is_retried_once_on_generic_kernels(snapshots):
    kernel = snapshots
    kernel.run(
        CUDNN_ABORT + "model = sequential(layers.LSTM(4, return_sequences=True), layers.LSTM(5))"
    )
    reply = kernel.run("""
        %%rnnprofile --on-crash retry
        from keras.src.backend.tensorflow import rnn
        tf = sys.modules["tensorflow"]
        tf.config.list_logical_devices, real = lambda kind=None: ["a GPU"], tf.config.list_logical_devices
        is_generic = not rnn._is_gpu_available()  # Keras's own would now say that there is one
        tf.config.list_logical_devices = real
        crash = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: epoch == 2 and not is_generic and cudnn_abort())
        history = model.fit(x, y, epochs=3, callbacks=[crash], verbose=2)
    """)
    assert "That fits `sequential/lstm_1`" in reply.report
    assert "retried once on generic kernels" in reply.report
    assert reply.stdout.count("Epoch 1/3") == 1
    assert kernel.eval(
        "history.epoch, int(model.optimizer.iterations.numpy()), last_run().status"
    ) == ([0, 1, 2], 6, "ok")
    again = kernel.attempt("%%rnnprofile --on-crash retry\nprint('try')\ncudnn_abort()")
    assert (again.error, again.stdout) == ("CellCrashed", "try\ntry\n")


def test_a_retry_gets_only_what_is_left_of_the_timeout(bare_kernel):
    reply = bare_kernel.attempt("""
        %%rnnprofile --on-crash retry --timeout 4
        import os, time
        time.sleep(2.1)
        if not os.path.exists("tried"):
            open("tried", "w").close()
            os.write(2, b"CUDNN_STATUS_EXECUTION_FAILED\\n"); os.abort()
    """)
    assert reply.error == "CellTimeout"


def test_other_crashes_are_not_retried_and_continue_does_not_raise(kernel):
    reply = kernel.attempt("%%rnnprofile --on-crash retry\nprint('try')\nos.abort()")
    assert (reply.error, reply.stdout) == ("CellCrashed", "try\n")
    assert "not retried" in reply.report
    assert "crashed" in kernel.run("%%rnnprofile --on-crash continue\nos.abort()").report


def test_an_unknown_cause_is_called_unknown_and_shows_the_log(kernel):
    reply = kernel.attempt("%%rnnprofile\nos.write(2, b'the flux ran dry\\n'); os._exit(3)")
    assert "cause is unknown" in reply.report
    assert "the flux ran dry" in reply.report
    assert "exit code 3" in reply.report


def test_a_gpu_error_that_arrives_as_an_exception_is_diagnosed(kernel):
    reply = kernel.attempt("""
        %%rnnprofile
        import tensorflow as tf
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor with shape[9,9] on GPU:0")
    """)
    assert reply.error == "ResourceExhaustedError"
    assert reply.traceback.index("OOM when") < reply.traceback.index("gpu-out-of-memory")
    assert kernel.attempt("%%rnnprofile\nint('x')").error == "ValueError"
    assert kernel.eval("last_run().diagnosis") is None


def test_a_fault_in_the_profiling_is_a_note_with_a_logged_traceback(kernel):
    cell = """
        %%rnnprofile
        sys.modules["rnn_profiler_magic.frameworks.keras.cudnn.probe"].survey = None
        history = sequential(layers.GRU(2)).fit(x, y, batch_size=4, verbose=0)
    """
    assert kernel.attempt(cell).error == "TypeError"  # the tests set RNNPROFILE_DEBUG
    kernel.run("del os.environ['RNNPROFILE_DEBUG']")
    try:
        reply = kernel.run(cell)
    finally:
        kernel.run("os.environ['RNNPROFILE_DEBUG'] = '1'")
    assert kernel.eval("len(history.epoch), len(last_run().steps)") == (1, 12)
    log = re.search(
        r"The layers could not be checked: TypeError.*traceback in (\S+)\)", reply.report
    )
    assert re.search(r"FAULT(?s:.*)surveying.py(?s:.*)TypeError", Path(log[1]).read_text())


@pytest.mark.parametrize("flag", ["", "--in-process"])
def test_an_interrupt_stops_at_the_next_batch_and_keeps_the_work(kernel, flag):
    kernel.run("model = sequential(layers.GRU(2))")
    kernel.start(f"%%rnnprofile {flag}\nmodel.fit(x, y, batch_size=4, epochs=10_000)\nafter = True")
    kernel.wait(until=lambda reply: "Epoch 3/" in reply.stdout)
    kernel.interrupt()
    reply = kernel.wait()
    assert reply.error == "KeyboardInterrupt"
    assert "Its work so far is kept" in reply.report
    steps, iterations = kernel.eval(
        "last_run()._summary.main.steps, int(model.optimizer.iterations.numpy())"
    )
    assert steps == iterations >= 24
    assert kernel.eval("last_run().status, 'after' in dir()") == ("interrupted", False)


def test_a_double_click_on_stop_keeps_the_work(kernel):
    kernel.run("model = sequential(layers.Flatten())")
    kernel.start("""
        %%rnnprofile
        def slow():
            print("in a step")
            while not os.path.exists("clicked"): time.sleep(0.01)
        model.fit(x, y, batch_size=4, callbacks=[at_step(2, slow)], verbose=0)
    """)
    kernel.wait(until=lambda reply: "in a step" in reply.stdout)
    for _ in range(2):
        kernel.interrupt()
        time.sleep(0.1)
    (kernel.folder / "clicked").touch()
    assert "Its work so far is kept" in kernel.wait().report
    assert kernel.eval("int(model.optimizer.iterations.numpy())") > 0


def test_an_interrupt_in_a_slow_callback_keeps_the_work(kernel):
    kernel.run("model = sequential(layers.Flatten())")
    kernel.start(
        "%%rnnprofile\nmodel.fit(x, y, callbacks=[at_step(2, lambda: print('slow') or "
        "time.sleep(600))])"
    )
    kernel.wait(until=lambda reply: "slow" in reply.stdout)
    kernel.interrupt()
    assert kernel.wait().error == "KeyboardInterrupt"
    assert kernel.eval("int(model.optimizer.iterations.numpy())") == 1


def test_state_that_stays_inside_tensorflow_sends_the_cell_to_the_kernel_or_is_named(kernel):
    kernel.run("""
        import tensorflow as tf
        model = sequential(layers.Flatten(), layers.Dense(2))
        model.fit(x, y, verbose=0)
        model.layers[1].trainable = False
    """)
    assert "because `model` has had `trainable` changed" in kernel.run("%%rnnprofile\nmodel").stderr
    cell = "draw = tf.function(lambda: tf.random.normal(()))\ndraw()"
    assert "will draw the same numbers again" in kernel.run(f"%%rnnprofile --guard\n{cell}").report


@pytest.mark.parametrize("flag", ["", "--in-process"])
def test_a_timeout_keeps_the_work(kernel, flag):
    kernel.run("%%rnnprofile\npass")
    reply = kernel.attempt(f"%%rnnprofile --timeout 3 {flag}\nbegun = True\ntime.sleep(600)")
    assert reply.error == "CellTimeout"
    assert kernel.eval("begun, last_run().status") == (True, "timeout")


@linux_only
def test_a_timeout_holds_with_the_gil_held_and_the_stall_is_flagged_live(kernel):
    kernel.run("os.environ['RNNPROFILE_STALL_SECONDS'] = '2'; model = sequential(layers.Flatten())")
    kernel.run("%%rnnprofile\npass")
    kernel.start(
        "%%rnnprofile --timeout 14\nbegun = True\ndef stuck(): sum(range(10**14))\nmodel.fit(x, y, "
        "callbacks=[at_step(2, stuck)])"
    )
    kernel.wait(until=lambda reply: any("in stuck" in str(x) for x in reply.of("comm_msg")))
    reply = kernel.wait()
    kernel.run("del os.environ['RNNPROFILE_STALL_SECONDS']")
    assert reply.error == "CellTimeout"
    assert "line 3, in stuck: `def stuck()" in reply.report
    assert kernel.eval("'begun' in dir(), last_run().diagnosis.cause") == (False, "hang")


@linux_only
def test_the_memory_limit_counts_descendants_and_the_child_dies_first(bare_kernel):
    kernel = bare_kernel
    reply = kernel.attempt("""
        %%rnnprofile --max-memory 400MB -o run
        import subprocess, sys
        print(open("/proc/self/oom_score_adj").read())
        subprocess.Popen([sys.executable, "-c", "import time; held = b'x' * 600_000_000; time.sleep(600)"], start_new_session=True)
        sum(range(10**14))
    """)
    assert (reply.error, reply.stdout.strip()) == ("MemoryLimitExceeded", "1000")
    assert kernel.eval("run.status, 'subprocess' in dir()") == ("memory-limit", False)
    assert kernel.leftovers() == []
    assert kernel.run("%%rnnprofile --max-memory 400MB\nlen(b'x' * 10_000_000)").value == "10000000"


@linux_only
@pytest.mark.parametrize("ending", ["kill", "restart"])
def test_nothing_outlives_the_kernel_and_its_record_opens(bare_kernel, ending):
    kernel = bare_kernel
    kernel.start(
        "%%rnnprofile --guard\nimport os\nos.system('setsid sleep 600 "
        "&')\nprint('stuck')\nsum(range(10**14))"
    )
    kernel.wait(until=lambda reply: "stuck" in reply.stdout)
    ours = kernel.process.children(recursive=True)
    assert len(ours) == 3
    kernel.process.kill() if ending == "kill" else kernel.manager.restart_kernel(
        now=True, stdout=None, stderr=None
    )

    def is_gone(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert eventually(lambda: all(map(is_gone, ours)), seconds=2)
    (journal,) = kernel.folder.glob("home/runs/*/*/record.jsonl")
    assert load_run(journal).status == "crashed"
    assert load_run(journal).samples


@linux_only
@pytest.mark.frameworkless
def test_a_child_whose_end_was_never_read_is_not_taken_for_the_next(bare_kernel):
    """As when a second interrupt cuts the clean-up short."""
    kernel = bare_kernel
    kernel.run("""
        from rnn_profiler_magic.guard.parent import child_process, launch
        abandoned = child_process.ChildProcess(launch.for_cell({}))
        while abandoned.process.pid is None:
            abandoned.process.poll()
        abandoned.process.kill()
    """)
    reply = kernel.run("%%rnnprofile\nimport os; pid = os.getpid(); 6 * 7")
    assert reply.value == "42"
    assert not psutil.pid_exists(kernel.eval("pid"))
    assert "SIGABRT" in kernel.attempt("%%rnnprofile\nos.abort()").report
    assert kernel.leftovers() == []


def test_without_a_fork_server_a_fresh_interpreter_does_the_same(bare_kernel):
    kernel = bare_kernel
    kernel.run(
        "from rnn_profiler_magic.guard.parent import launch; launch.USES_FORK_SERVER = False; items = [1]"
    )
    assert kernel.run("%%rnnprofile\nitems.append(2); print('hi')").stdout == "hi\n"
    assert (
        "SIGABRT" in kernel.attempt("%%rnnprofile\nitems.append(3); import os; os.abort()").report
    )
    assert (
        kernel.attempt(
            "%%rnnprofile --timeout 8\nitems.append(4); import time; time.sleep(99)"
        ).error
        == "CellTimeout"
    )
    assert kernel.eval("items") == [1, 2, 4]
    assert kernel.process.children() == []


def test_without_room_for_run_folders_the_cell_still_runs(new_kernel, tmp_path):
    (tmp_path / "taken").write_text("")
    kernel = new_kernel(RNNPROFILE_HOME=str(tmp_path / "taken"))
    kernel.run(
        "%load_ext rnn_profiler_magic\nimport numpy, tempfile; tempfile.tempdir = 'taken'; big = "
        "numpy.zeros(10**7)"
    )
    reply = kernel.run("%%rnnprofile\nbig += 1")
    assert "No snapshots will be taken" in reply.report
    assert kernel.eval("int(big.sum())") == 10**7


@pytest.mark.slow
def test_a_dataset_over_two_gigabytes_is_streamed_and_not_silently_empty(kernel):
    kernel.run("""
        import tensorflow as tf
        data = tf.data.Dataset.from_tensor_slices((tf.ones((2200, 10**6), "uint8"), tf.range(2200)))
    """)
    reply = kernel.run(
        "%%rnnprofile\nseen = [(int(row[-1]), int(n)) for row, n in data.take(3)], len(data)"
    )
    assert kernel.eval("seen") == ([(1, 0), (1, 1), (1, 2)], 2200)
    assert kernel.eval("last_run().is_guarded"), reply.stderr
