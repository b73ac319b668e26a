"""What torch tells about a running loop."""

from __future__ import annotations

from typing import Any

import torch

from rnn_profiler_magic.frameworks.torch import memory
from rnn_profiler_magic.seam.gauges import Gauges, GpuMemory


class TorchGauges(Gauges):
    def is_asynchronous(self) -> bool:
        return bool(torch.cuda.is_initialized())

    def wait_for_device(self, loss: Any) -> None:
        torch.cuda.synchronize(loss.device if getattr(loss, "is_cuda", False) else None)

    def memory(self) -> GpuMemory:
        return GpuMemory.of_all([each for _, each in memory.of_each_gpu()])
