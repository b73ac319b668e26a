"""What is said of a GPU's failures. The logs are composed around the frameworks' messages."""

import dataclasses
import os

import pytest
import records
from hypothesis import given
from hypothesis import strategies as st

from rnn_profiler_magic.crashes import of_run
from rnn_profiler_magic.crashes.diagnosis import diagnose
from rnn_profiler_magic.guard.parent.native_log import NativeLog
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.record import Record
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.report import ending

STAMP = "E0000 00:00:1740000000.123456 42 some_file.cc:34] "


def blames_the_guard(error, held_mib, free_mib, is_guarded=True):
    record = Record()
    record.append(e.Started(0.0, "2026-01-01T00:00:00", is_guarded, "auto", 1.0))
    held = {"held_bytes": held_mib << 20, "free_bytes": free_mib << 20}
    record.append(e.KernelHeld(0.0, gpu=0, is_measured=True, **held))
    record.append(dataclasses.replace(records.ended(1.0, "error"), error=error))
    summary = Summary(record)
    return of_run.of_summary(summary, summary.ended).summary.startswith("The guard may be")


@given(*[st.integers(1, 2**16)] * 3)
def test_the_guard_is_suspected_only_if_the_kernels_share_would_have_sufficed(asked, held, left):
    error = (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {asked}.00 MiB. GPU 0 has "
        f"a total capacity of 200.00 GiB of which {left}.00 MiB is free."
    )
    assert blames_the_guard(error, held, free_mib=2**17) == (asked <= held + left)
    assert not blames_the_guard(error, held, free_mib=2**17, is_guarded=False)


def test_a_failure_that_names_no_size_leaves_the_guard_suspected():
    assert blames_the_guard("RuntimeError: CUDA error: out of memory", 500, 9000)
    assert not blames_the_guard("RuntimeError: CUDA error: misaligned address", 500, 9000)


@pytest.mark.parametrize(
    ("card", "build"),
    [
        ("Tesla V100 with CUDA capability sm_70", "cu126"),
        ("Found GPU0 Tesla P100 which is of compute capability (CC) 6.0.", "cu126"),
        ("NVIDIA GeForce RTX 5080 with CUDA capability sm_120", "cu128"),
    ],
)
def test_each_card_gets_the_build_that_runs_on_it(card, build):
    supported = "sm_75 sm_80 sm_90 sm_100 sm_120" if build == "cu126" else "sm_50 sm_60 sm_90"
    found = diagnose(
        f"UserWarning: {card} is not compatible with the current PyTorch installation.\n"
        f"The current PyTorch install supports CUDA capabilities {supported}.\n"
        "RuntimeError: CUDA error: no kernel image is available for execution on the device"
    )
    assert build in found.next_steps[0]
    assert sum(x in str(found) for x in ("cu126", "cu128")) == 1


def test_keras_is_not_told_to_call_a_method_that_its_layers_lack():
    warning = "UserWarning: RNN module weights are not part of single contiguous chunk of memory."
    for path, is_told in (("keras/src/backend/torch/rnn.py", False), ("torch/nn/rnn.py", True)):
        steps = diagnose(f"/lib/site-packages/{path}:9: {warning}").next_steps
        assert ("flatten_parameters" in " ".join(steps)) == is_told


@pytest.mark.parametrize("indent", ["  ", "    "])
def test_a_graph_errors_frames_are_left_out_of_its_message(indent):
    frames = f'{indent}File "a.py", line 1, in call\n{indent}  return x\n\n' * 3
    node = f"Detected at node lstm defined at (most recent call last):\n{frames}"
    error = f"InternalError: Graph execution error:\n\n{node * 2}It failed.\n\t [[node]]"
    assert (
        ending.exception(error) == "InternalError: Graph execution error: It failed.\n\t [[node]]"
    )


def test_the_later_lines_of_a_frameworks_message_stay_out_of_the_cells_output(tmp_path):
    hidden = f"{STAMP}It failed\nin xla/cuda_dnn.cc(19): 'call()'\n\t [[node]]\n\n )\n"
    (tmp_path / "log").write_text(f"{hidden}mine\n  and indented\n{hidden}")
    shown = []
    log = NativeLog(os.open(tmp_path / "log", os.O_RDONLY), shown.append)
    log.thread.join()
    assert "".join(shown) == "mine\n  and indented\n"
    assert log.text().count("[[node]]") == 2


@pytest.mark.parametrize(
    "status", ["CUBLAS_STATUS_EXECUTION_FAILED", "CUDNN_STATUS_NOT_INITIALIZED"]
)
def test_a_librarys_failure_is_put_down_to_the_guard_only_on_a_crowded_card(status):
    error = f"RuntimeError: CUDA error: {status}"
    assert not blames_the_guard(error, held_mib=110, free_mib=14_000)
    assert blames_the_guard(error, held_mib=110, free_mib=400)
