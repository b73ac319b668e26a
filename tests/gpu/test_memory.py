"""A profiled cell gets the GPU memory that a plain one would."""

import pytest
from gpu_notebooks import KERAS, TORCH

pytestmark = pytest.mark.standin_only  # The sizes are chosen for its card.
WHERE = "last_run().status, last_run().is_guarded"


@pytest.fixture(scope="module")
def shared(module_gpu_kernel):
    return module_gpu_kernel("torch", mib=4096)


@pytest.fixture
def kernel(shared):
    shared.reset()
    shared.standin.set(exclusive=None, hidden_pids=None, taken_mib=None)
    # Training now keeps cuBLAS's work space out of the large blocks that the tests free later.
    shared.run(f"{TORCH}\nmodel = Net().cuda(); train(model)")
    return shared


def test_the_kernels_cache_is_emptied_for_the_guarded_process(kernel):
    kernel.run("take(3000);")
    reply = kernel.run("%%rnnprofile\ntake(2500); train(model)")
    assert kernel.eval(WHERE) == ("ok", True)
    assert "already in use" not in reply.stderr


@pytest.mark.parametrize(("hides_pids", "amount"), [(False, "2.5 GiB"), (True, "up to 2.5 GiB")])
def test_data_that_fills_half_the_card_is_used_where_it_is(kernel, hides_pids, amount):
    kernel.standin.set(hidden_pids=hides_pids)
    kernel.run("data = take(2250)")
    kernel.standin.forget_calls()
    reply = kernel.run("%%rnnprofile\nsize = len(data); train(model)")
    assert f"PyTorch in the kernel holds {amount} of GPU 0" in reply.stderr
    assert kernel.eval(WHERE) == ("ok", False)
    assert {call.pid for call in kernel.standin.calls()} == {kernel.process.pid}
    kernel.run("%%rnnprofile\nanswer = sum(range(5))")  # It needs no GPU.
    assert kernel.eval(WHERE) == ("ok", True)


def test_another_programs_memory_is_not_taken_for_the_kernels(kernel):
    kernel.standin.set(hidden_pids=True, taken_mib=1500)
    kernel.run("%%rnnprofile\ntrain(model)")
    assert kernel.eval(WHERE) == ("ok", True)


def test_a_starved_cell_is_told_so_first_and_runs_next_in_the_kernel(kernel):
    cell = "%%rnnprofile\ntake(3600); train(model)"
    reply = kernel.attempt(cell, cell_id="a")
    assert reply.error == "OutOfMemoryError"
    diagnosis = kernel.eval("last_run().diagnosis.summary, last_run().diagnosis.next_steps")
    assert diagnosis[0].startswith("The guard may be the cause: the kernel held 3")
    assert diagnosis[1][0].startswith("Run the cell again")
    for _ in range(2):
        assert "ran out of GPU memory when it was last" in kernel.run(cell, cell_id="a").stderr
    edited = cell.replace("3600", "36")
    for is_guarded in (False, True):
        kernel.run(edited, cell_id="a")
        assert kernel.eval(WHERE) == ("ok", is_guarded)


def test_a_request_that_no_plain_cell_could_have_is_not_blamed_on_the_guard(kernel):
    for _ in range(2):
        reply = kernel.attempt("%%rnnprofile\ntake(9000)")
        assert "The GPU ran out of memory" in reply.report
        assert "guard" not in reply.report + reply.stderr


def test_an_exclusive_card_is_left_to_the_kernel(kernel):
    kernel.standin.set(exclusive=True)
    assert "exclusive-process mode" in kernel.run("%%rnnprofile\ntrain(model)").stderr
    assert kernel.eval(WHERE) == ("ok", False)
    refusal = kernel.attempt("%%rnnprofile --guard\ntrain(model); ran = True").traceback
    assert "and the kernel is using it. Nothing has run" in refusal
    assert kernel.eval("'ran' in globals()") is False
    kernel.run("%%rnnprofile\nanswer = 42")
    assert kernel.eval(WHERE) == ("ok", True)


@pytest.mark.parametrize("is_loaded_first", [True, False])
def test_tensorflows_pool_sends_the_cell_to_the_kernel(gpu_kernel, is_loaded_first):
    kernel = gpu_kernel("keras3-tensorflow", loads_extension=is_loaded_first)
    kernel.run(f"{KERAS}\nmodel = build(layers.LSTM(4))")
    large = "scratch = tf.zeros((450, 1024, 1024)); del scratch"
    kernel.run(large if is_loaded_first else "%load_ext rnn_profiler_magic")
    reply = kernel.run(f"%%rnnprofile\n{large}; train(model)")
    assert "Not guarded, because TensorFlow in the kernel holds" in reply.stderr
    assert kernel.eval("last_run().status, len(last_run().steps)") == ("ok", 12)


def test_jaxs_pool_sends_the_cell_to_the_kernel_only_once_it_is_large(gpu_kernel):
    kernel = gpu_kernel("keras3-jax")
    kernel.run("import jax, numpy as np\nfrom rnn_profiler_magic import last_run")
    kernel.run("small = jax.device_put(np.ones(3))")
    kernel.run("%%rnnprofile\nsize = small.size")
    assert kernel.eval(WHERE) == ("ok", True)
    kernel.run("jax.device_put(np.zeros(1200 << 20, 'uint8')).block_until_ready().delete()")
    assert "JAX in the kernel holds" in kernel.run("%%rnnprofile\nsize = small.size").stderr


def test_gpu_data_comes_back_through_a_file_when_ram_is_short(kernel):
    kernel.run("source = torch.arange(70 << 20, dtype=torch.int32).to(torch.uint8)")
    kernel.run("""
        %%rnnprofile
        tensors = __import__("sys").modules["rnn_profiler_magic.frameworks.torch.crossing.tensors"]
        tensors._ROOM_FOR_COPIES = 2**40
        data = source.cuda()
        holder = type(tensors._on_the_host(data).base.obj).__name__
    """)
    assert kernel.eval(WHERE) == ("ok", True)
    assert kernel.eval("holder, data.is_cuda, torch.equal(data.cpu(), source)") == (
        "mmap",
        True,
        True,
    )
