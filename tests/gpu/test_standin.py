"""The stand-in behaves as a card does, in the ways on which the other tests rely."""

import os
import subprocess
import sys

import pytest
from gpu_kernels import standin_for

pytestmark = pytest.mark.standin_only
MIB, CONTEXT_MIB = 2**20, 300
OUT_OF_MEMORY, NOT_INITIALISED, UNAVAILABLE, NO_CONTEXT, ILLEGAL_ADDRESS = 2, 3, 46, 201, 700
PROGRAM = """
import ctypes, os, sys
from ctypes import byref, c_int, c_size_t, c_void_p
import pynvml
cuda, context = ctypes.CDLL("libcuda.so.1"), c_void_p()

def open_context():
    return cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(byref(context), 0) or cuda.cuCtxPushCurrent_v2(context)

def allocate(mib):
    return cuda.cuMemAlloc_v2(byref(c_void_p()), c_size_t(mib << 20))

def is_active():
    cuda.cuDevicePrimaryCtxGetState(0, byref(c_int()), byref(active := c_int()))
    return active.value

def free_mib():
    return cuda.cuMemGetInfo_v2(byref(free := c_size_t()), byref(c_size_t())) or free.value >> 20

def in_a_fork(action):
    return os.waitstatus_to_exitcode(os.waitpid(os.fork() or os._exit(action()), 0)[1])

def listed():
    pynvml.nvmlInit()
    found = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    return {each.pid: each.usedGpuMemory >> 20 for each in found}

for line in sys.stdin:
    print(eval(line), flush=True)
"""


@pytest.fixture
def standin(tmp_path):
    return standin_for(tmp_path, "torch", mib=1000)


@pytest.fixture
def start(standin):
    """Starts processes that call the driver through ctypes. Each answers to `ask(expression)`."""
    started = []

    def start():
        environ = {**os.environ, **standin.environ, "CUDA_VISIBLE_DEVICES": "0"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen([sys.executable, "-c", PROGRAM], env=environ, **pipes)

        def ask(expression):
            print(expression, file=process.stdin, flush=True)
            return eval(process.stdout.readline())

        process.ask = ask
        started.append(process)
        return process

    yield start
    for process in started:
        process.communicate()


def test_a_context_costs_memory_until_it_is_released(standin, start):
    ask = start().ask
    assert ask("cuda.cuInit(0), is_active(), free_mib()") == (0, 0, NO_CONTEXT)
    assert ask("open_context(), is_active(), allocate(100), free_mib()") == (0, 1, 0, 600)
    assert ask("in_a_fork(open_context)") == NOT_INITIALISED
    assert ask("cuda.cuCtxPopCurrent_v2(None), free_mib()") == (0, NO_CONTEXT)
    assert ask("cuda.cuDevicePrimaryCtxRelease_v2(0), is_active()") == (0, 0)
    assert standin.used_mib() == 0


def test_processes_share_a_card_and_a_zombie_holds_none_of_it(standin, start):
    first, second = start(), start()
    assert first.ask("open_context(), allocate(300)") == (0, 0)
    assert second.ask("open_context(), allocate(200)") == (0, OUT_OF_MEMORY)
    assert second.ask("listed()") == {first.pid: CONTEXT_MIB + 300, second.pid: CONTEXT_MIB}
    first.kill()
    os.waitid(os.P_PID, first.pid, os.WEXITED | os.WNOWAIT)
    assert second.ask("allocate(200), listed()") == (0, {second.pid: CONTEXT_MIB + 200})
    standin.set(hidden_pids=True)
    assert (second.ask("listed()"), standin.used_mib()) == ({}, CONTEXT_MIB + 200)


def test_exclusive_mode_admits_one_process_at_a_time(standin, start):
    standin.set(exclusive=True)
    first, second = start(), start()
    assert (first.ask("open_context()"), second.ask("open_context()")) == (0, UNAVAILABLE)
    first.ask("cuda.cuDevicePrimaryCtxRelease_v2(0)")
    assert second.ask("open_context()") == 0


def test_a_failure_reaches_a_running_process_and_heals_unless_it_is_sticky(standin, start):
    old = start()
    old.ask("open_context(), allocate(1)")
    standin.fail("cuMemAlloc_v2", 2, OUT_OF_MEMORY)
    assert old.ask("allocate(1), allocate(1), allocate(1)") == (0, OUT_OF_MEMORY, OUT_OF_MEMORY)
    standin.fail("cuMemAlloc_v2", 1, ILLEGAL_ADDRESS, new_processes_only=True)
    new = start()
    assert new.ask("open_context(), allocate(2)") == (0, ILLEGAL_ADDRESS)
    assert old.ask("allocate(1)") == 0
    standin.heal()
    assert new.ask("cuda.cuCtxSynchronize(), allocate(3)") == (ILLEGAL_ADDRESS, ILLEGAL_ADDRESS)
    sizes = [int(call.details["bytes"]) for call in standin.calls("cuMemAlloc_v2", new.pid)]
    assert sizes == [2 * MIB, 3 * MIB]
