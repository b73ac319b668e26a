"""Adding the magic never changes the result."""

import notebooks_for_parity as notebooks
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from parity import assert_same, differences, outcome

DEFAULT = {**notebooks.EVERYWHERE, **notebooks.KERAS_3, **notebooks.ON_TENSORFLOW}
KERAS_2_ALSO = ("lookup layers", "a hand-written loop", "TensorBoard", "loaded from a file")
OTHERS = [
    *(("keras3-jax", name) for name in {**notebooks.EVERYWHERE, **notebooks.KERAS_3}),
    *(("keras3-torch", name) for name in {**notebooks.EVERYWHERE, **notebooks.KERAS_3}),
    *(("tf_keras", name) for name in (*notebooks.EVERYWHERE, *KERAS_2_ALSO)),
]
SUBCLASSED = "subclassed, unbuilt, with no get_config"
ON_OLDER_VERSIONS = (SUBCLASSED, "callbacks", "a shuffled dataset, already iterated")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=pytest.mark.core if x in ON_OLDER_VERSIONS else pytest.mark.slow)
        for x in DEFAULT
    ],
)
def test_notebook(shared_kernel, name):
    assert_same(shared_kernel, *DEFAULT[name])


def test_sequences_with_workers(shared_kernel):
    assert_same(shared_kernel, *notebooks.WITH_WORKERS)


def test_in_process(shared_kernel):
    cells = notebooks.EVERYWHERE["callbacks"]
    assert_same(shared_kernel, *cells, magic="%%rnnprofile --in-process", is_guarded=False)


@pytest.mark.parametrize(
    "cell",
    [
        "model = sequential(); model.weights[1].assign([1e-30 * n])",
        "import collections; window = collections.deque([n], 3)",
        "import scipy.interpolate; curve = scipy.interpolate.interp1d([0, 1], [0, n])",
        "import threading; event = threading.Event(); n and event.set()",
        "class Slotted: __slots__ = ('_hidden',)\nthing = Slotted(); thing._hidden = n",
        "first = []; second = first if n else []",
        "source = np.random.default_rng(0); source.random(n)",
    ],
)
def test_the_harness_sees_a_difference(shared_kernel, cell):
    one, same, other = (
        outcome(shared_kernel, [f"n = {n}", cell, "del n"], None) for n in (0, 0, 1)
    )
    assert (differences(one, same), bool(differences(one, other))) == ([], True)


@pytest.mark.slow
@pytest.mark.parametrize(("flavour", "name"), OTHERS, scope="session")
def test_other_flavours(kernel_of, flavour, name):
    assert_same(kernel_of(flavour), *DEFAULT[name], flavour=flavour)


@pytest.mark.slow
def test_mirrored_strategy_on_logical_cpus(new_kernel):
    # Two kernels: in one, TensorFlow confuses the collectives of two strategies.
    kernel, other = new_kernel(), new_kernel()
    setup = """
        %load_ext rnn_profiler_magic
        import tensorflow as tf
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.experimental.enable_op_determinism()
    """
    kernel.start(setup)
    other.run(setup)
    assert kernel.wait().error is None
    settings_cell = """#!
threads = tf.config.threading.get_intra_op_parallelism_threads()
from tensorflow.python.framework.config import is_op_determinism_enabled
deterministic = is_op_determinism_enabled()
    """
    assert_same(kernel, *notebooks.MIRRORED, settings_cell, other=other)


RECURRENT = st.sampled_from(
    [
        "layers.LSTM(2, dropout=0.2, return_sequences=True)",
        "layers.Bidirectional(layers.GRU(2, return_sequences=True))",
        "layers.SimpleRNN(2, return_sequences=True, go_backwards=True)",
        "layers.Masking()",
        "layers.GaussianNoise(0.1)",
        "layers.BatchNormalization()",
        "layers.TimeDistributed(layers.Dense(2, activity_regularizer='l2'))",
    ]
)
OPTIMIZERS = st.sampled_from(
    ["'sgd'", "'nadam'", "keras.optimizers.Adam(use_ema=True, clipnorm=1.0)"]
)
INPUTS = st.sampled_from(
    [
        "(x, y)",
        "(np.asfortranarray(x)[::2], y[::2].astype('float64'))",
        "(tf.constant(x), tf.constant(y))",
        "(tf.data.Dataset.from_tensor_slices((x, y)).shuffle(9).batch(20),)",
    ]
)
CALLBACKS = st.sampled_from(
    [
        "keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)",
        "keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: noted.append(random.random()))",
        "keras.callbacks.EarlyStopping('loss', min_delta=1e9)",
    ]
)


@settings(max_examples=4)
@given(
    st.lists(RECURRENT, min_size=1, max_size=3),
    OPTIMIZERS,
    INPUTS,
    st.lists(CALLBACKS, max_size=2),
    st.booleans(),
)
def test_composed_notebooks(shared_kernel, hidden, optimizer, inputs, callbacks, is_warm):
    fit = "history = model.fit(*data, epochs=2, callbacks=callbacks, verbose=0)"
    setup = f"""
        import tensorflow as tf
        model = sequential({", ".join(hidden)}, layers.GlobalAveragePooling1D(), optimizer={optimizer})
        data, noted, callbacks = {inputs}, [], [{", ".join(callbacks)}]
    """
    assert_same(shared_kernel, setup, *[fit] * is_warm, f"#!\n{fit}", fit)
