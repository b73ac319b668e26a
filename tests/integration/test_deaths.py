"""Phase by fault: the kernel lives, its state is all old or all new, and the next cell works."""

import signal
import sys
import time

import psutil
import pytest
from kernels import SETUP, Kernel, eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the faults are Linux's")

# Each place where the user's own code runs calls `trap`, which strikes in one phase, in the child.
TRAPS = """
import ctypes, resource, signal

KERNEL = os.getpid()

def fill_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # every write to a file now fails

def flood():
    for _ in range(40):
        os.write(2, b"W0000 00:00:00.0 1 noise.cc:1] " + b"chatter " * 8000 + b"\\n")
        print("x" * 50_000)

def interrupt():
    os.kill(KERNEL, signal.SIGINT)
    time.sleep(0.3)

def hang():
    open("hanging", "w").close()
    sum(range(10**14))  # holds the GIL, and checks for no signal

FAULTS = {
    "abort": os.abort,
    "segfault": lambda: ctypes.string_at(0),
    "SIGKILL": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "os._exit(0)": lambda: os._exit(0),
    "hang": hang, "interrupt": interrupt, "flood": flood, "full disk": fill_disk,
}

def trap(phase):
    if os.getpid() != KERNEL and os.environ.get("PHASE") == phase:
        del os.environ["PHASE"]
        FAULTS[os.environ["FAULT"]]()

class Tripwire(layers.Layer):
    def call(self, inputs):
        trap("tracing")
        return inputs
    def save_own_variables(self, store):
        trap("writing a snapshot")

class Unwhole:
    "It holds what cannot cross, so its own pickling is used."
    def __init__(self):
        self.link = __import__("sqlite3").connect(":memory:")

class Loading(Unwhole):
    def __setstate__(self, state):
        if os.getpid() != state["trap"][0] and os.environ.get("PHASE") == "loading state":
            vars(sys.modules["__main__"]).update(state["globals"])
            state["trap"][1][os.environ.pop("FAULT")]()
    def __getstate__(self):
        return {"trap": (os.getpid(), FAULTS), "globals": {k: globals()[k] for k in NEEDED}}

class Returning(Unwhole):
    def __getstate__(self):
        trap("returning state")
        return {}

NEEDED = ("os", "time", "signal", "ctypes", "resource", "KERNEL")
hooks = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: trap("training"))
hooks.on_test_batch_begin = lambda *_, **__: trap("validating")
model = sequential(layers.Flatten(), Tripwire(), optimizer="sgd")
cargo = Loading()
"""
CELL = """
%%rnnprofile --guard --trace-steps 0
cargo
marker += 1
model.fit(x, y, batch_size=48, validation_data=(x, y), callbacks=[hooks], verbose=0)
result = Returning()
"""
PHASES = (
    "loading state",
    "tracing",
    "training",
    "validating",
    "writing a snapshot",
    "returning state",
)
DEATHS = {
    "abort": "native-abort",
    "segfault": "segfault",
    "SIGKILL": "killed",
    "os._exit(0)": "exited",
}
STATE = "marker, int(model.optimizer.iterations.numpy()), model.get_weights()[0].tolist()"


@pytest.fixture(scope="module")
def trapped(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("faults"), RNNPROFILE_SNAPSHOT_SECONDS="0")
    kernel.run("%load_ext rnn_profiler_magic")
    kernel.run(SETUP + TRAPS)
    kernel.run("marker = 0")
    yield kernel
    kernel.close()


def assert_whole(kernel, before):
    """Returns whether the state is the new one."""
    kernel.run("os.environ.pop('PHASE', None)")
    marker, iterations, weights = kernel.eval(f"({STATE})")
    if not kernel.eval("last_run()._summary.ended.work_kept"):
        assert (marker, iterations, weights) == before
    else:
        assert marker == before[0] + 1
        assert (iterations == before[1]) == (weights == before[2])
    assert kernel.leftovers() == []
    assert kernel.run("%%rnnprofile --quiet\nmarker").value == str(marker)
    return marker != before[0]


@pytest.mark.parametrize("fault", [*DEATHS, "hang", "interrupt", "flood", "full disk"])
@pytest.mark.parametrize("phase", PHASES)
def test_fault_in_phase(trapped, phase, fault):
    kernel = trapped
    kernel.run(f"os.environ.update(PHASE={phase!r}, FAULT={fault!r}); result = None")
    (kernel.folder / "hanging").unlink(missing_ok=True)
    before = kernel.eval(f"({STATE})")
    kernel.start(CELL)
    if fault == "hang":
        assert eventually((kernel.folder / "hanging").exists, 60)
        kernel.interrupt()
        if phase != "loading state":  # where there is no work to wait for
            kernel.wait(until=lambda reply: "Interrupt again" in reply.stderr)
            kernel.interrupt()
    reply = kernel.wait()
    status, cause = kernel.eval("last_run().status, getattr(last_run().diagnosis, 'cause', None)")
    if fault in DEATHS:
        assert (reply.error, status, cause) == ("CellCrashed", "crashed", DEATHS[fault])
        assert f"while {phase}" in reply.report
    elif fault in ("hang", "interrupt"):
        assert (reply.error, status) == ("KeyboardInterrupt", "interrupted")
    else:
        assert (reply.error, status) == (None, "ok")
    if fault == "full disk" and phase != "returning state":
        assert "A snapshot could not be saved" in reply.report
    is_lost = fault in DEATHS or fault == "hang" or (fault, phase) == ("interrupt", "loading state")
    assert assert_whole(kernel, before) is not is_lost


def fork_servers(kernel):
    children = kernel.process.children()
    described = psutil.process_iter(["cmdline"])  # this leaves out one that has just ended
    return {x for x in described if x in children and "fork_server" in str(x.info["cmdline"])}


@pytest.mark.parametrize("fault", ["SIGKILL", "SIGABRT", "SIGSEGV", "interrupt", "timeout"])
def test_fault_while_starting(trapped, fault):
    """A changed import-time setting needs a new server, which gives the fault time to strike."""
    kernel = trapped
    before = kernel.eval(f"({STATE})")
    old = fork_servers(kernel)
    options = "--guard" + " --timeout 0.5" * (fault == "timeout")
    kernel.start(
        f"os.environ['TF_ANYTHING'] = {fault!r}\nget_ipython().run_cell_magic('rnnprofile', "
        f"{options!r}, 'marker += 1; model')"
    )
    (server,) = eventually(lambda: fork_servers(kernel) - old)
    time.sleep(0.3)
    if fault == "interrupt":
        kernel.interrupt()
    elif fault != "timeout":
        server.send_signal(getattr(signal, fault))
    reply = kernel.wait()
    assert reply.error == {"interrupt": "KeyboardInterrupt", "timeout": "CellTimeout"}.get(
        fault, "CellCrashed"
    )
    assert kernel.eval(f"({STATE})") == before
    if fault == "timeout":  # the last: one wait for a server is enough
        assert not assert_whole(kernel, before)
