"""What is on which device, and the settings of a GPU, are the same on both sides of the guard."""

import pytest
from gpu_notebooks import KERAS, TORCH

IS_GUARDED = "last_run().is_guarded"
SETTINGS = "torch.cuda.current_device(), round(torch.cuda.get_per_process_memory_fraction(1), 3)"
VERDICTS = "[(x.kernel, x.evidence, x.device) for x in last_run().layers]"


@pytest.fixture(scope="module")
def two_cards(module_gpu_kernel):
    return module_gpu_kernel("torch", gpus=2)


@pytest.fixture
def kernel(two_cards):
    two_cards.reset()
    two_cards.run(f"{TORCH}\ntorch.cuda.set_device(0)")
    return two_cards


def test_the_current_gpu_and_its_memory_fraction_cross_both_ways(kernel):
    kernel.run("torch.cuda.set_device(1); torch.cuda.set_per_process_memory_fraction(0.5)")
    kernel.run("model = Net().cuda()")
    kernel.run(f"""
        %%rnnprofile
        seen = {SETTINGS}
        train(model)
        torch.cuda.set_per_process_memory_fraction(1.0); torch.cuda.set_device(0)
    """)
    assert kernel.eval(f"{IS_GUARDED}, seen, ({SETTINGS})") == (True, (1, 0.5), (0, 1.0))


@pytest.mark.parametrize(
    "pinned", ["x.pin_memory()", "torch.empty(x.shape, pin_memory=True).copy_(x)"]
)
def test_pinned_memory_stays_pinned_both_ways(kernel, pinned):
    kernel.run(f"pinned = {pinned}; address = pinned.data_ptr()")
    kernel.run("%%rnnprofile\nseen = pinned.is_pinned(); pinned += 1; new = x.pin_memory()")
    assert kernel.eval(f"{IS_GUARDED}, seen, new.is_pinned(), x.is_pinned()") == (
        *(True, True, True, False),
    )
    assert kernel.eval("pinned.data_ptr() == address and torch.equal(pinned, x + 1)")


def test_an_array_over_pinned_memory_still_shares_it(kernel):
    kernel.run("%%rnnprofile\npinned = torch.zeros(3).pin_memory(); array = pinned.numpy()")
    assert kernel.eval("pinned.add_(1).tolist(), array.tolist()") == ([1, 1, 1], [1, 1, 1])
    kernel.run("pinned = torch.zeros(3).pin_memory(); array = pinned.numpy()")
    kernel.run("%%rnnprofile\npinned += 2; seen = pinned.is_pinned(), array.tolist()")
    assert kernel.eval("seen") == (True, [2, 2, 2])


def test_streams_cross_and_events_keep_the_cell_in_the_kernel(kernel):
    kernel.run(
        "model, side, main = Net().cuda(), torch.cuda.Stream(1), torch.cuda.current_stream()"
    )
    kernel.run("""
        %%rnnprofile
        with torch.cuda.stream(new := torch.cuda.Stream()):
            train(model)
        seen = side.device.index, main == torch.cuda.default_stream()
    """)
    assert kernel.eval(f"{IS_GUARDED}, seen, new.query()") == (True, (1, True), True)
    kernel.run("%%rnnprofile\nend = torch.cuda.Event(); train(model); end.record()")
    assert kernel.eval(f"{IS_GUARDED}, end.synchronize()") == (False, None)


def test_a_model_that_trains_on_another_card_comes_back_to_its_own(kernel):
    kernel.run("model = Net().cuda(); optimizer = torch.optim.Adam(model.parameters())")
    kernel.run("%%rnnprofile --device gpu:1\ntrain(model); optimizer.step()")
    tensors = "[*model.parameters(), *(x['exp_avg'] for x in optimizer.state.values())]"
    assert kernel.eval(f"{{str(x.device) for x in {tensors}}}") == {"cuda:0"}
    assert kernel.eval("torch.cuda.current_device()") == 0
    assert "GPU 1" in kernel.eval("str(last_run())").partition("Recurrent layers")[0]


def test_the_gpus_seed_and_generator_cross_before_the_kernel_has_started_cuda(gpu_kernel):
    kernel = gpu_kernel("torch")
    kernel.run(f"{TORCH}\ntorch.manual_seed(1); torch.cuda.manual_seed(5)")
    state = "torch.cuda.get_rng_state().tolist()"
    kernel.run(f"""
        %%rnnprofile
        seed = torch.cuda.initial_seed()
        torch.rand(9, device="cuda")
        first = {state}
    """)
    kernel.run(f"%%rnnprofile\nsecond = {state}")
    assert kernel.eval(f"{IS_GUARDED}, seed, first == second, any(first[8:])") == (
        *(True, 5, True, True),
    )


@pytest.fixture(scope="module")
def on_tensorflow(module_gpu_kernel):
    """With memory growth from the notebook, and not from the environment."""
    kernel = module_gpu_kernel("keras3-tensorflow", gpus=2, TF_FORCE_GPU_ALLOW_GROWTH="")
    kernel.run(f"{KERAS}\ngpus = tf.config.list_physical_devices('GPU')")
    kernel.run("for gpu in gpus: tf.config.experimental.set_memory_growth(gpu, True)")
    return kernel


def test_memory_growth_crosses(on_tensorflow):
    on_tensorflow.run("%%rnnprofile\nseen = tf.config.experimental.get_memory_growth(gpus[1])")
    assert on_tensorflow.eval(f"{IS_GUARDED}, seen") == (True, True)


def test_under_a_cpu_scope_each_part_is_said_to_run_where_it_does(on_tensorflow):
    kernel = on_tensorflow
    kernel.run("with tf.device('/CPU:0'): model = build(layers.LSTM(4))")
    reply = kernel.run("%%rnnprofile\nwith tf.device('/CPU:0'): train(model)")
    assert "TensorFlow runs `sequential/lstm` on the GPU, and all else" in reply.report
    assert "gpu-not-used" not in reply.report
    assert kernel.eval(VERDICTS) == [("cudnn", "observed", "GPU:0")]


def test_a_fallback_is_observed_from_the_hosts_ops_too(on_tensorflow):
    reply = on_tensorflow.run("""
        %%rnnprofile
        train(build(layers.GRU(4, activation="relu", return_sequences=True), layers.LSTM(4)))
    """)
    if not on_tensorflow.is_real:
        assert "No layer costs: the trace holds no GPU kernels" in reply.report
        assert "Cost of each layer" not in reply.report
    assert [x[:2] for x in on_tensorflow.eval(VERDICTS)] == [
        *(("generic", "observed"), ("cudnn", "observed")),
    ]


def test_a_fallback_on_a_gpu_is_not_called_hypothetical(on_tensorflow):
    cell = "train(build(layers.GRU(4, activation='relu'), jit_compile=False))"
    reply = on_tensorflow.run(f"%%rnnprofile --trace-steps 0\n{cell}")
    assert "1 layer cannot use cuDNN" in reply.report


def test_weights_and_slots_come_back_to_the_second_card_or_to_both(on_tensorflow):
    on_tensorflow.run("""
        with tf.device("/GPU:1"):
            second = build(layers.LSTM(4))
        strategy = tf.distribute.MirroredStrategy(None, tf.distribute.ReductionToOneDevice())
        with strategy.scope():
            mirrored = build(layers.LSTM(4))
    """)
    on_tensorflow.run("%%rnnprofile\nwith tf.device('/GPU:1'): train(second)\ntrain(mirrored)")
    places = "{x.value.device[-5:] for x in second.weights + second.optimizer.variables}"
    kinds = "{type(x.value).__name__ for x in mirrored.weights + mirrored.optimizer.variables[2:]}"
    assert on_tensorflow.eval(f"{IS_GUARDED}, {places}, {kinds}") == (
        *(True, {"GPU:1"}, {"MirroredVariable"}),
    )
