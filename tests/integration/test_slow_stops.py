"""An interrupt or a timeout during a call that cannot be interrupted."""

import os
import signal

import pytest
from test_script import ending, start  # noqa: F401

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

# Like a framework's step, it takes no interrupt until it returns.
SLOW_CALL = """
import os, signal, time
def slow_call():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    print("in the call", flush=True)
    while not os.path.exists("go"): time.sleep(0.01)
    signal.signal(signal.SIGINT, previous)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    signal.raise_signal(signal.SIGINT)
"""


@pytest.mark.parametrize("is_patient", [True, False])
def test_a_cell_is_waited_for_until_a_second_interrupt(bare_kernel, is_patient):
    kernel = bare_kernel
    kernel.run("import rnn_profiler_magic.guard.parent.stop_policy as x; x.GRACE_SECONDS = 0")
    kernel.start(f"%%rnnprofile -o run\n{SLOW_CALL}\nbegun = True\nslow_call()")
    kernel.wait(until=lambda reply: "in the call" in reply.stdout)
    kernel.interrupt()
    kernel.wait(until=lambda reply: "Interrupt again to kill it" in reply.stderr)
    (kernel.folder / "go").touch() if is_patient else kernel.interrupt()
    assert kernel.wait().error == "KeyboardInterrupt"
    assert kernel.eval("run.status, 'begun' in dir()") == ("interrupted", is_patient)


@pytest.mark.parametrize("is_patient", [True, False])
def test_a_script_is_waited_for_until_a_second_interrupt(start, tmp_path, is_patient):  # noqa: F811
    process = start(f"{SLOW_CALL}\ntry: slow_call()\nfinally: open('saved', 'w').close()")
    assert process.stdout.readline() == b"in the call\n"
    process.send_signal(signal.SIGINT)
    assert any(b"Interrupt again to kill it" in line for line in process.stderr)
    (tmp_path / "go").touch() if is_patient else process.send_signal(signal.SIGINT)
    assert ending(process, tmp_path)[1] == "interrupted"
    assert (tmp_path / "saved").exists() is is_patient
