"""Causes in the links between several workers or GPUs."""

from rnn_profiler_magic.crashes.causes.cause import (
    TENSORFLOW,
    TORCH,
    Cause,
    Rank,
    Tip,
    phrases,
)

CAUSES = {
    "peer-lost": Cause(
        summary="This worker lost contact with another. Most often that one had failed first.",
        example="Connection closed by peer",
        signatures=phrases(
            "Connection closed by peer",
            "gloo ... Connection reset by peer",
            "ncclRemoteError",
            "remote process exited or there was a network error",
            "Collective ops is aborted",
            "cluster check alive failed",
            "Error reported from /job:",
            "tasks are unhealthy (stopped sending heartbeats)",
            rank=Rank.SYMPTOM,
        ),
        next_steps=(
            "Read the other workers' logs. `rnnprofile report --ranks` names the one that died "
            "first.",
            "Check that every worker runs the same number of batches, so that none ends early.",
            "If all of them say this, check the network between the machines.",
        ),
    ),
    "nccl-failed": Cause(
        summary="NCCL, which passes gradients between GPUs, failed or is missing.",
        example="NCCL error",
        signatures=phrases(
            "NCCL error",
            "ncclUnhandledCudaError",
            "ncclSystemError",
            "ncclInternalError",
            "ncclInvalidUsage",
            "NCCL: unhandled",
            "NCCL operation ... failed",
            "Watchdog caught collective operation timeout",
            "No OpKernel was registered to support Op 'NcclAllReduce'",
            "doesn't have NCCL built in",
            rank=Rank.SYMPTOM,
        ),
        next_steps=(
            Tip(
                "NCCL does not run on Windows or without a GPU.",
                {
                    TENSORFLOW: "Give `MirroredStrategy` "
                    "`cross_device_ops=tf.distribute.HierarchicalCopyAllReduce()`.",
                    TORCH: "Use the `gloo` backend.",
                },
                when=("Op 'NcclAllReduce'", "NCCL built in"),
            ),
            Tip(
                "Check that every process runs the same number of batches, and that none died.",
                when=("timeout",),
            ),
            "Run with `NCCL_DEBUG=INFO`, which prints the reason.",
            "In Docker, raise `--shm-size`. Otherwise try `NCCL_P2P_DISABLE=1`.",
            "Train on one GPU, to see whether the model is at fault.",
        ),
    ),
}
