"""Every line that a report offers runs in its notebook, and does what its label says."""

import html
import re

import pytest
import records
from kernels import only
from records import layer

from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.layers import Names, Padding

CHECKS = """
import rnn_profiler_magic as _rnn
from rnn_profiler_magic.frameworks.keras.fix.trial import Trial as _Trial
from rnn_profiler_magic.comparing import variants as _variants

def _kernels(model, data):
    return [verdict.kernel for verdict in _rnn.check(model, data)]

def _objection(old, new, inputs, targets=None):
    from rnn_profiler_magic.frameworks.keras.flavours.choosing import flavour_of
    return _Trial(flavour_of(old), old, inputs, targets).objection(new)
"""
TOKENS = """
tok = np.array([[0, 1, 2], [3, 4, 5], [0, 0, 6]] * 8, "int32"); labels = np.ones((24, 1), "float32")
def masked(*hidden):
    model = keras.Sequential([keras.Input((3,), dtype="int32"), layers.Embedding(9, 2, mask_zero=True), *hidden, layers.Dense(1)])
    model.compile("sgd", "mse", run_eagerly=True)
    return model
"""
# The cell; expressions for its model and data; each finding's label, and the kernels after its line.
NOTEBOOKS = {
    "in a dict, beside a relu layer": (
        """
x = x[:8, :2]
nets = {"a": keras.Sequential([layers.LSTM(2, activation="relu", return_sequences=True), layers.RNN(layers.LSTMCell(1))])}
nets["a"].compile("sgd", "mse", run_eagerly=True); nets["a"].fit(x, y[:8], verbose=0)
""",
        ("nets['a']", "x"),
        {
            "no-cudnn-kernel": (False, ["generic", "cudnn"]),
            "cudnn-fallback": (True, ["cudnn", "cudnn"]),
        },
    ),
    "slices of left-padded tokens, and an unrelated x": (
        TOKENS
        + """
m = masked(layers.RNN(layers.GRUCell(2)))
m.fit(tok[:16], labels[:16], validation_data=(tok[16:], labels[16:]), verbose=0)
""",
        ("m", "tok"),
        {"no-cudnn-kernel": (False, ["cudnn"])},
    ),
    "only the padding": (
        TOKENS + "m = masked(layers.GRU(2)); m.fit(tok[:16], labels[:16], verbose=0)",
        ("m", "tok"),
        {"mask-rejected": (False, ["cudnn"])},
    ),
    "made in a function": (
        """
def train(rows):
    model = sequential(layers.GRU(2, unroll=True), run_eagerly=True)
    model.fit(rows + 1, y, batch_size=48, verbose=0)
    return model
best = train(x)
""",
        ("best", "x[:4]"),
        {"cudnn-fallback": (False, ["cudnn"])},
    ),
    "a bare layer": (
        "gru = layers.RNN(layers.GRUCell(2)); gru(x);",
        ("gru", "x[:4]"),
        {"no-cudnn-kernel": (False, ["cudnn"])},
    ),
}


def lines_in(text):
    """Code that is a statement, and no mere argument or name."""
    return [code for code in re.findall("`([^`]+)`", text) if re.search("import | = ", code)]


def profiled(kernel, cell):
    kernel.run(CHECKS)
    kernel.run(f"%%rnnprofile --in-process --trace-steps 0\n{cell}")
    return kernel.eval("{f.id: (f.edit, f.changes_maths) for f in last_run().findings}")


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_each_line_of_a_report_runs_and_keeps_its_label(kernel, name):
    cell, (model, data), expected = NOTEBOOKS[name]
    findings = profiled(kernel, cell)
    offered = {id: lines_in(edit) for id, (edit, _) in findings.items() if lines_in(edit)}
    assert offered.keys() >= expected.keys()
    kernel.run(f"_model, _data, _x = {model}, {data}, x")
    for id, lines in offered.items():
        kernel.run(f"{model} = _model" + f"; {data} = _data" * data.isidentifier())
        shown = "".join(kernel.run(line).stdout for line in lines)
        assert kernel.eval("x is _x")
        if id not in expected:
            continue
        changes_maths, kernels = expected[id]
        assert findings[id][1] == changes_maths
        assert kernel.eval(f"_kernels({model}, {data})") == kernels
        is_same = f"bool(np.allclose(_model(_data), {model}({data}), atol=1e-6))"
        assert kernel.eval(is_same) != changes_maths
        if id != "mask-rejected":
            assert kernel.eval(f"_rnn.compare(_model, {model}, {data}).is_same") != changes_maths
            assert ("Edit" in shown, "Skipped" in shown) == (True, "generic" in kernels)


def test_a_model_that_nothing_holds_gets_a_placeholder_and_a_simple_rnn_no_promise(kernel):
    kernel.run("model = 'an unrelated variable'")
    cell = """
def train():
    model = sequential(layers.SimpleRNN(2, return_sequences=True, name="plain"), layers.RNN(layers.GRUCell(2), name="looped"))
    model(x[:2])
train()
"""
    edit, _ = profiled(kernel, cell)["no-cudnn-kernel"]
    assert "in one call for `sequential/looped`: " in edit
    assert "'YOUR_MODEL' is not defined" in kernel.attempt(lines_in(edit)[0]).traceback


def test_targets_and_weights_for_each_timestep_and_every_input_move_together(kernel):
    kernel.run(f"""{TOKENS}
ids = [keras.Input((3,), dtype="int32") for _ in range(2)]
hidden = layers.Add()([layers.Embedding(9, 2, mask_zero=True)(each) for each in ids])
m = keras.Model(ids, layers.LSTM(1, return_sequences=True)(hidden)); m.compile("sgd", "mse", run_eagerly=True)
data = dict(words=tok.copy()); tags, weights = tok[..., None] * 1.0, tok * 0.5""")
    findings = profiled(
        kernel, "m.fit([tok, data['words']], tags, sample_weight=weights, verbose=0)"
    )
    kernel.run(*lines_in(findings["mask-rejected"][0]))
    arrays = "tok, data['words'], tags[..., 0], weights * 2"
    assert kernel.eval(f"[each[2].tolist() for each in ({arrays})]") == [[6, 0, 0]] * 4


def test_the_preflight_offers_a_line_for_each_label(kernel):
    kernel.run(CHECKS)
    kernel.run("""
        x = x[:4]; net = _net = sequential(layers.GRU(2, unroll=True, return_sequences=True), layers.GRU(2, activation="relu"))
    """)
    page = kernel.run("%rnncheck net x").html
    offers = re.findall(r"(keeps|changes) the maths:</div><pre[^>]*>(.*?)</pre>", page, re.DOTALL)
    assert [label for label, _ in offers] == ["keeps", "changes"]
    for (label, lines), kernels in zip(offers, (["cudnn", "generic"], ["cudnn"] * 2), strict=True):
        kernel.run(f"net = _net\n{html.unescape(lines)}")
        found = kernel.eval("_kernels(net, x), _objection(_net, net, x) is None")
        assert found == (kernels, label == "keeps")
    assert (
        "fix(" not in kernel.run("%rnncheck keras.Sequential([layers.GRU(2,unroll=True)]) x").report
    )


def test_the_code_for_a_variant_keeps_the_objective(flavoured):
    only(flavoured, "keras3-tensorflow", "tf_keras", "keras3-torch")  # JAX compiles it for too long
    cell = """
x, y = x[:8], y[:8]
m = sequential(layers.GRU(2), loss_weights=[0.01], metrics=["mae"]); m.fit(x, y, batch_size=2, verbose=0)
"""
    profiled(flavoured, cell)
    flavoured.run("""
        from rnn_profiler_magic.crossing import sandbox
        old, before = sandbox.copy(m), m.evaluate(x, y, batch_size=2, verbose=0)
    """)
    names = ["steps_per_execution=4", "generic"]
    for name in names + ["xla"] * (flavoured.flavour != "keras3-torch"):  # which would take minutes
        source = f"_variants.source(_variants.parse({name!r}), last_run()._summary.fits[0])"
        flavoured.run(flavoured.eval(source))
    assert flavoured.eval("m.evaluate(x, y, batch_size=2, verbose=0)") == pytest.approx(
        flavoured.eval("before"), rel=1e-5
    )
    assert flavoured.eval("int(m.steps_per_execution), _objection(old, m, x, y)") == (4, None)


def waited(**fit):
    return {"fit": fit, "extra": [e.Waited(3.0, fit=1, epoch=2, step=1, seconds=3.0)]}


# What makes a finding fire, and what must hold once its lines have run.
OTHERS = {
    "nan-loss": (
        {
            "progress": {"timed": ((7, 0.01, float("nan")),)},
            "extra": [e.DataChecked(6.0, 1, ("x",))],
        },
        "bool((rows == rows).all())",
    ),
    "padding": (
        {"fit": {"padding": Padding(share=0.9, timesteps=1000, usual_length=9, is_left=False)}},
        "rows.shape == (4, 9, 3)",
    ),
    "long-sequence": (
        {
            "layers": [layer(timesteps=1000, return_sequences=True)],
            "fit": {"input_shape": (1000, 3), "target_shape": (1000, 1)},
        },
        "(rows.shape, targets.shape) == ((40, 100, 3), (40, 100, 1))",
    ),
    "epoch-pause": (waited(), "[len(a) for a, _ in batches] == [3]"),
    "eager": ({"fit": {"way": "direct call"}}, "compiled(rows[:1]).shape == (1, 1000, 1)"),
    "mixed-precision": (
        {"layers": [layer(units=256)]},
        "mixed_precision.global_policy().name == 'mixed_float16'",
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_lines_need_no_name_but_the_users_own(kernel, name):
    options, outcome = OTHERS[name]
    survey = {
        "names": Names("net", "rows[:3]", "targets[:3]", True),
        "run_eagerly": name == "eager",
    }
    found = records.run(**options, survey=survey).findings
    kernel.run("""
        rows, targets, net = np.full((4, 1000, 3), np.nan), np.ones((4, 1000, 1)), layers.Dense(1)
        del np, keras, layers, x, y
    """)
    kernel.run(*lines_in(next(finding.edit for finding in found if finding.id == name)))
    assert kernel.eval(outcome)


def test_the_line_for_a_fit_on_each_sample_fits_them_all_at_once(kernel):
    cell = """
net = keras.Sequential([layers.Masking(), layers.GRU(1)]); net.compile("sgd", "mse", run_eagerly=True)
YOUR_SEQUENCES, YOUR_TARGETS = [x[n, : 1 + n % 2] for n in range(5)], y[:5]
for row, target in zip(YOUR_SEQUENCES, YOUR_TARGETS): net.fit(row[None], target[None], verbose=0)
"""
    edit, changes_maths = profiled(kernel, cell)["fit-per-sample"]
    kernel.run(*lines_in(edit))
    assert (changes_maths, kernel.eval("int(net.optimizer.iterations)")) == (True, 6)


def test_the_code_for_windows_and_for_mixed_precision_runs(kernel):
    cell = """
rows, targets = x[:4, :4], x[:4, :4, :1]
net = keras.Sequential([layers.GRU(1, return_sequences=True)]); net.compile("sgd", "mse", run_eagerly=True)
net.fit(rows, targets, verbose=0)
"""
    profiled(kernel, cell)
    for name in ("window=2", "mixed_float16"):
        source = f"_variants.source(_variants.parse({name!r}), last_run()._summary.fits[0])"
        kernel.run(kernel.eval(source))
    found = kernel.eval("rows.shape, targets.shape, layers.GRU(1).compute_dtype")
    kernel.run("keras.mixed_precision.set_global_policy('float32')")
    assert found == ((8, 2, 3), (8, 2, 1), "float16")
