"""Keras on a GPU, in each flavour. The runs of a real card are saved in gpu-recordings/, or in
$RNNPROFILE_RECORDINGS."""

import os
import statistics

import pytest
import truth_table
from call_log import ran_cudnn, waits_by_step
from gpu_kernels import cards, has_real_gpu, profile, start_gpu_kernel
from kernels import FLAVOURS, SETUP, eventually, in_flavour, only
from places import SUPPORT

from rnn_profiler_magic.record.events import Gpu
from rnn_profiler_magic.telemetry import nvml

MIB = 2**20
ROWS_PER_CELL = 4  # each cell has a wait of its own

# The stand-in computes nothing, and TensorFlow computes on the GPU whether a mask suits cuDNN.
MASKED = {"bi_lstm_mask_right", "gru_mask_left", "mask_left_eager"}
MASKED |= {f"mask_{kind}" for kind in ("right", "left", "holes", "empty_row")}
# It has none of cuDNN's convolutions either. XLA does without them, as it skips their loop.
BEYOND_THE_STANDIN = {
    "keras3-tensorflow": MASKED,
    "tf_keras": MASKED | {"conv_lstm"},
    "keras3-jax": set(),
    "keras3-torch": {"conv_lstm"},
}


@pytest.fixture(scope="module", params=FLAVOURS)
def kernel(request, tmp_path_factory):
    flavour, folder = request.param, tmp_path_factory.mktemp("gpu")
    kernel = start_gpu_kernel(folder, flavour, gpus=1 if has_real_gpu() else 2)
    request.addfinalizer(kernel.close)
    kernel.run(in_flavour(SETUP, flavour) + f"\nsys.path.append({str(SUPPORT)!r})")
    return kernel


def rows_to_try(kernel):
    names = list(truth_table.rows_of(kernel.flavour))
    if kernel.flavour == "keras3-torch":
        names.remove("jit_compile")  # torch.compile takes minutes and cannot be traced
    if kernel.is_real:
        return names
    return [name for name in names if name not in BEYOND_THE_STANDIN[kernel.flavour]]


def predicted_and_called(kernel, name):
    """What `check` says of a row, and what then happens in a step that nothing of ours watches."""
    kernel.run(f"""
        import contextlib, truth_table
        from rnn_profiler_magic import check
        scope = contextlib.ExitStack()
        model, inputs, targets = scope.enter_context(truth_table.built({name!r}, {kernel.flavour!r}))
    """)
    try:
        predicted = kernel.eval("{v.kernel for v in check(model, inputs)}")
        kernel.standin.forget_calls()
        # JAX raises the error of a step only when its results are read.
        if kernel.attempt("model.train_on_batch(inputs, targets); model.get_weights();").error:
            return predicted, "error"
        return predicted, "cudnn" if ran_cudnn(kernel.standin) else "generic"
    finally:
        kernel.run("scope.close()")


@pytest.mark.standin_only
@pytest.mark.timeout(1200)  # It trains about fifty models, beside CI's other environments.
def test_predicted_matches_the_call_log(kernel):
    expected = {x: truth_table.ROWS[x]["expect"][kernel.flavour] for x in rows_to_try(kernel)}
    assert set(expected.values()) >= {"cudnn", "generic"}
    found = {name: predicted_and_called(kernel, name) for name in expected}
    assert {name: x for name, x in found.items() if x != ({expected[name]}, expected[name])} == {}


@pytest.mark.standin_only
def test_rows_that_only_a_gpu_can_settle(kernel):
    only(kernel, "keras3-torch", "keras3-jax")
    if kernel.flavour == "keras3-jax":
        assert predicted_and_called(kernel, "run_eagerly") == ({"cudnn"}, "cudnn")
    else:
        assert predicted_and_called(kernel, "mixed_bfloat16") == ({"cudnn"}, "cudnn")


def test_predicted_matches_observed(kernel):
    """The stand-in's traces have no GPU kernels, so there only two rows check the profiled path."""
    names = rows_to_try(kernel) if kernel.is_real else ["lstm", "act_relu"]
    wrong, observed = [], set()
    for first in range(0, len(names), ROWS_PER_CELL):
        for name, has_raised, verdicts in try_rows(kernel, names[first : first + ROWS_PER_CELL]):
            expected = truth_table.ROWS[name]["expect"][kernel.flavour]
            if has_raised != (expected == "error") or {x for x, _ in verdicts} != {expected}:
                wrong.append((name, expected, has_raised, verdicts))
            if all(evidence == "observed" for _, evidence in verdicts):
                observed.add(name)
    assert wrong == []
    if kernel.is_real:
        assert observed >= {"lstm", "act_relu"}
    elif kernel.flavour != "keras3-jax":  # Its trace names no op on the host.
        assert "lstm" in observed


def try_rows(kernel, names):
    cell = f"""
def try_rows():
    import truth_table
    for name in {names!r}:
        with truth_table.built(name, {kernel.flavour!r}) as (model, inputs, targets):
            try:
                model.fit(np.concatenate([inputs] * 5), np.tile(targets, (5, 1)), 4, shuffle=False, verbose=0)
                yield name, model.name, False
            except Exception:
                yield name, model.name, True
tried = list(try_rows())
"""
    assert profile(kernel, f"truth-table-{names[0]}", cell, "--trace-steps 1").error is None
    verdicts = kernel.eval(
        "[(v.path.split('/')[0], v.kernel, v.evidence) for v in last_run().layers]"
    )
    for name, model, has_raised in kernel.eval("tried"):
        yield name, has_raised, [verdict[1:] for verdict in verdicts if verdict[0] == model]


@pytest.mark.standin_only
def test_profiling_adds_no_wait_to_a_step_between_two_reports(kernel):
    """The median, since Keras copies batches in another thread, which blurs the steps' edges."""
    kernel.run("model = sequential(layers.LSTM(4), optimizer='sgd')")
    usual = []
    for magic in ("", "%%rnnprofile --interval 3600\n"):
        kernel.standin.forget_calls()
        kernel.run(f"{magic}model.fit(x, y, 1, verbose=0);")
        waits = waits_by_step(kernel.standin)
        assert len(waits) == 48
        usual.append(statistics.median_low(waits))
    plain, profiled = usual
    assert profiled == plain


def test_without_cudnn_a_model_gets_xla_unless_that_was_turned_off(kernel):
    only(kernel, "keras3-tensorflow")
    kernel.run("""
        from rnn_profiler_magic.frameworks.keras.flavours import choosing
        auto, off = sequential(layers.LSTM(1)), sequential(layers.LSTM(1), jit_compile=False)
        before = auto.jit_compile
        for each in (auto, off):
            choosing.flavour_of(each).editor.compile_as_without_cudnn(each)
    """)
    assert kernel.eval("before, auto.jit_compile, off.jit_compile") == (False, True, False)


TIMED_FIT = """
def timed_fit(units, steps, callbacks):
    marks = []
    class Clock(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None): marks.append(time.perf_counter())
        def on_epoch_end(self, epoch, logs=None): marks.append(time.perf_counter() - marks.pop())
    model = keras.Sequential([keras.Input((units // 4, 3)), layers.LSTM(units), layers.Dense(1)])
    model.compile("sgd", "mse")
    rows = np.ones((steps * units // 4, units // 4, 3), "float32")
    model.fit(rows, rows[:, 0, :1], units // 4, 4, 0, [Clock(), *callbacks], shuffle=False)
    return sorted(marks[1:])[1] / steps
"""


@pytest.mark.real_gpu
@pytest.mark.parametrize(
    "callbacks", ["[]", "[keras.callbacks.TerminateOnNaN()]"], ids=["bare", "waiting"]
)
def test_the_median_step_is_the_devices(kernel, callbacks):
    """The one comparison of clocks: both figures are of the same steps, so a slow machine passes.

    The cost of the magic is only recorded.
    """
    fit = f"timed_fit(1024, 40, {callbacks})"
    kernel.run(TIMED_FIT)
    name = f"step-time-{len(callbacks)}"
    assert profile(kernel, name, f"true_s = {fit}").error is None
    steady = kernel.eval(
        "[s.duration_s for s in last_run().steps if s.epoch > 1 and not s.is_warm_up]"
    )
    assert len(steady) == 120
    assert "slow-callbacks" not in kernel.eval("[f.id for f in last_run().findings]")
    true_s, plain_s = kernel.eval("true_s"), kernel.eval(fit)
    cost = f"A profiled step took {true_s / plain_s:.3f} times a plain one of {plain_s:.4f} s.\n"
    (kernel.recordings / f"{kernel.flavour}-{name}.txt").write_text(cost)
    assert statistics.median(steady) == pytest.approx(true_s, rel=0.1)
    assert kernel.eval("last_run()._summary.main.gpu_busy_share") > 0


@pytest.mark.real_gpu
def test_compare_measures_the_edit_that_brings_cudnn_back(kernel):
    kernel.run("model = sequential(layers.LSTM(64, unroll=True))")
    assert (
        profile(kernel, "compare", "model.fit(x, y, 8, verbose=0)", "--compare cudnn").error is None
    )
    row = kernel.eval("{row.variant: vars(row) for row in last_run().comparison}")["cudnn"]
    assert (row["status"], row["changes_maths"]) == ("ok", False)
    assert row["speedup"] > 0
    assert row["max_difference"] < 1e-2  # TF32


def test_readings_and_the_chosen_device_match_nvidia_smi(kernel):
    if not kernel.is_real:  # Another device means importing the framework anew.
        only(kernel, "keras3-jax")
    present = [Gpu(index, uuid, None, None) for index, (uuid, _, _) in cards(kernel).items()]
    allowed = nvml.visible(present, os.environ)
    if not allowed:
        pytest.skip("CUDA_VISIBLE_DEVICES names no whole GPU that nvidia-smi lists")
    last = allowed[-1].index
    if not kernel.is_real:
        kernel.standin.set(timestep_us=1000)  # so that its utilisation does not round to zero
    kernel.start(f"""
        %%rnnprofile --device gpu:{last} --save {str(kernel.recordings / f"{kernel.flavour}-readings.json")!r}
        def train():
            sequential(layers.LSTM(256)).fit(np.tile(x, (40, 1, 1)), np.tile(y, (40, 1)), epochs={20 if kernel.is_real else 1}, verbose=0)
        train()
        print("resting")
        while not os.path.exists("compared"):
            time.sleep(0.05)
        time.sleep(1)
        os.remove("compared")
    """)
    kernel.wait(until=lambda reply: "resting" in reply.stdout)
    theirs = cards(kernel)
    (kernel.folder / "compared").touch()
    assert kernel.wait().error is None
    ours = kernel.eval(
        "{g.index: (g.uuid, g.memory_total_bytes) for g in last_run()._summary.found.gpus}"
    )
    left_s = kernel.eval(
        "next(x.time_s for x in last_run()._summary.record if getattr(x, 'phase', '') == 'returning state')"
    )
    used = kernel.eval(
        f"[s.gpus[{last}].memory_used_bytes for s in last_run().samples if s.time_s < {left_s}][-3:]"
    )
    assert {index: (uuid, total // MIB) for index, (uuid, total) in ours.items()} == {
        k: v[:2] for k, v in theirs.items()
    }
    assert min(abs(each / MIB - theirs[last][2]) for each in used) < 64
    assert kernel.eval(f"max(s.gpus[{last}].utilisation_percent for s in last_run().samples)") > 0
    assert kernel.eval("last_run()._summary.main.fit.gpus") == (theirs[last][0],)


def test_the_kernel_survives_running_out_of_memory_and_the_memory_is_released(kernel):
    kernel.run("model = sequential(layers.LSTM(4))")
    before = cards(kernel)
    side = 2**19  # a terabyte
    cell = f"""
def exhaust():
    ops = keras.ops if hasattr(keras, "ops") else keras.backend
    column = ops.ones(({side}, 1))
    return float((column @ ops.transpose(column))[-1, -1])
model.fit(x, y, 16, verbose=0)
exhaust()
"""
    reply = profile(kernel, "out-of-memory", cell)
    assert reply.error is not None
    assert kernel.eval("last_run().diagnosis.cause") == "gpu-out-of-memory"
    assert kernel.leftovers() == []
    assert eventually(
        lambda: all(now[2] <= before[n][2] + 256 for n, now in cards(kernel).items()), 10
    )
    kernel.run("%%rnnprofile\nmodel.fit(x, y, 16, verbose=0)")
