"""Which GPUs a cell may use, and how their numbers translate between kernel and child."""

import pytest

from rnn_profiler_magic.common.errors import CellNotStarted
from rnn_profiler_magic.frameworks.tensorflow import chosen_gpus
from rnn_profiler_magic.guard.parent import device_choice
from rnn_profiler_magic.record.events import Gpu, GpusFound
from rnn_profiler_magic.seam import placement
from rnn_profiler_magic.telemetry.nvml import visible

ALIKE = tuple(Gpu(n, f"GPU-{n}abc", "T4", None) for n in range(4))
MIXED = (Gpu(0, "GPU-0abc", "T4", None), Gpu(1, "GPU-1abc", "A100", None))


@pytest.mark.parametrize(
    ("gpus", "value", "expected"),
    [
        (ALIKE, "3, 1", [3, 1]),
        (ALIKE, "GPU-2a", [2]),
        (ALIKE, "2,-1,0", [2]),
        (ALIKE, "", []),
        (ALIKE, "NoDevFiles", []),
        (ALIKE, "MIG-77", None),
        (ALIKE, "7", None),
        (MIXED, "0", None),
        (MIXED, "0,1", [0, 1]),
    ],
)
def test_the_variable_is_matched_to_nvmls_numbers_or_not_at_all(gpus, value, expected):
    found = visible(gpus, {"CUDA_VISIBLE_DEVICES": value})
    assert (found and [gpu.index for gpu in found]) == expected


def test_a_choice_within_the_allowed_gpus_keeps_the_kernels_numbers(monkeypatch):
    found = GpusFound(0.0, ALIKE, None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    changes = device_choice.environment("gpu:3", found)
    assert (changes["CUDA_VISIBLE_DEVICES"], placement.chosen(changes)) == ("GPU-3abc", [1])
    with pytest.raises(CellNotStarted, match="GPU 0 is outside"):
        device_choice.environment("gpu:3,0", found)


def test_what_is_new_returns_to_the_chosen_gpu_unless_its_weights_live_elsewhere(monkeypatch):
    monkeypatch.setattr(placement, "_weights_came_from", {})
    assert (placement.here(1), placement.in_kernel(1)) == (1, 1)
    monkeypatch.setenv(placement.CHOSEN, "2")
    assert (placement.here(0), placement.here(2), placement.in_kernel(0)) == (0, 0, 2)
    placement.here(0, is_weight=True)
    assert placement.in_kernel(0) == 0


def test_tensorflows_memory_limit_follows_the_choice():
    limit, cpu = ((1024, None, None),), ("/physical_device:CPU:0", True, None, ((), ()))
    entries = (
        cpu,
        ("/physical_device:GPU:1", True, None, limit),
        ("/physical_device:GPU:0", False, None, ()),
    )
    moved = (cpu, ("/physical_device:GPU:0", True, None, limit))
    assert chosen_gpus.devices_on(entries, [1]) == moved
    assert chosen_gpus.devices_on(entries, [0]) == moved
    assert chosen_gpus.devices_on(entries, []) == (cpu,)
