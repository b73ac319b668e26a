"""Rules that rest on measurements of a GPU. Without those, they find nothing."""

from __future__ import annotations

from rnn_profiler_magic.common import words
from rnn_profiler_magic.findings import wording
from rnn_profiler_magic.findings.finding import Finding
from rnn_profiler_magic.findings.time_rules import WAITING_SHARE
from rnn_profiler_magic.record.summary import NVML_WINDOW_SECONDS, GpuUse, Summary, peak_of
from rnn_profiler_magic.record.training import Training

BUSY_PERCENT, IDLE_PERCENT = 70, 50
SPARE_SHARE, FULL_SHARE = 0.3, 0.9
THROTTLED_SHARE = 0.25
LAUNCHES, SHORT_KERNEL_SECONDS = 20, 25e-6
_ENOUGH_READINGS = 4


def _measured(summary: Summary, training: Training) -> list[GpuUse]:
    return [
        use
        for use in summary.gpus_of(training)
        if use.busy_readings >= _ENOUGH_READINGS and use.reading_span_s > NVML_WINDOW_SECONDS
    ]


def gpu_not_used(summary: Summary, training: Training) -> Finding | None:
    chose_cpu = summary.started is not None and summary.started.device == "cpu"
    if not summary.gpus or training.fit.gpus != () or chose_cpu:
        return None
    gpu = summary.found.gpus[0]
    return Finding(
        "gpu-not-used",
        f"There is a GPU, but {'training' if training.fit.trains else 'the model'} ran on the CPU",
        f"NVML sees GPU {gpu.index} ({gpu.name}), but {training.fit.why_no_gpu}.",
        wording.of(training.survey).gpu_not_used(training),
        changes_maths=False,
        rank=50,
    )


def gpu_shared(summary: Summary, training: Training) -> Finding | None:
    for use in summary.gpus_of(training):
        if use.other_processes:
            return Finding(
                "gpu-shared",
                "Another process is on the GPU",
                f"GPU {use.gpu.index} had up to "
                f"{words.count(use.other_processes, 'other process', 'other processes')}. "
                "Its utilisation and memory readings include them.",
                "shut down other notebooks' kernels (`nvidia-smi` lists them), or use `--device "
                "gpu:N`",
                changes_maths=False,
                rank=2,
            )
    return None


def throttling(summary: Summary, training: Training) -> Finding | None:
    for use in summary.gpus_of(training):
        slowed = use.throttled.total()
        if (
            use.throttle_readings >= _ENOUGH_READINGS
            and slowed >= THROTTLED_SHARE * use.throttle_readings
        ):
            cause = use.throttled.most_common(1)[0][0]
            return Finding(
                "throttling",
                "The GPU lowered its clock",
                f"GPU {use.gpu.index} was throttled ({cause}) in {slowed} of "
                f"{use.throttle_readings} readings.",
                "check its cooling and power limit with `nvidia-smi -q -d PERFORMANCE,POWER`",
                changes_maths=False,
                # It is normal for a busy card to sit at its power cap.
                severity="hint" if cause == "power cap" else "warning",
                rank=1.3,
            )
    return None


def launch_bound(summary: Summary, training: Training) -> Finding | None:
    share, profile = training.gpu_busy_share, training.op_profile
    if share is None or profile is None or not profile.gpu_launches or not profile.gpu_busy_s:
        return None
    kernel_s = profile.gpu_busy_s / profile.gpu_launches
    is_starved = (training.input_share or 0.0) >= WAITING_SHARE
    is_busy = 100 * share >= IDLE_PERCENT
    if is_starved or is_busy or profile.gpu_launches < LAUNCHES or kernel_s > SHORT_KERNEL_SECONDS:
        return None
    return Finding(
        "launch-bound",
        "The GPU waits for the CPU to launch its kernels",
        f"A kernel was running for {words.share(share)} of a step. A step launches "
        f"{profile.gpu_launches:,.0f} of them, which take {words.seconds(kernel_s)} each.",
        wording.of(training.survey).launch_bound(),
        changes_maths=True,
        severity="warning" if 200 * share < IDLE_PERCENT else "hint",
        rank=1.1,  # It ranks low because other findings name its causes.
    )


def _nearly_full(summary: Summary, training: Training) -> Finding | None:
    """Go by the peak of the tensors, because a framework's memory pool fills up by design."""
    fullest, used = training.fullest, summary.gpus_of(training)
    if fullest is None:
        return None
    sizes = [use.gpu.memory_total_bytes or 0 for use in used]
    card = max(sizes, default=0) if fullest.peak_bytes else sum(sizes)
    limit = fullest.limit_bytes or card
    if not limit or peak_of(fullest) < FULL_SHARE * limit:
        return None
    whose = "that the framework may use" if fullest.limit_bytes else "on the card"
    return Finding(
        "memory-headroom",
        "GPU memory is nearly full",
        f"Tensors peaked at {words.size(peak_of(fullest))} of the {words.size(limit)} {whose}.",
        "lower `batch_size` before a longer batch runs out of memory",
        changes_maths=True,
    )


def memory_headroom(summary: Summary, training: Training) -> Finding | None:
    if full := _nearly_full(summary, training):
        return full
    for use in _measured(summary, training):
        total, size = use.gpu.memory_total_bytes, training.batch_size
        if not total or use.peak_bytes is None:
            continue
        peak = f"{words.size(use.peak_bytes)} of {words.size(total)}"
        is_idle = (use.busy_percent or 0) < IDLE_PERCENT
        can_grow = size and size < (training.fit.samples or 2 * size) and not training.is_stateful
        if is_idle and size and can_grow and use.peak_bytes < SPARE_SHARE * total:
            evidence = (
                f"GPU {use.gpu.index} was busy {use.busy_percent:.0f}% of the time, and its "
                f"memory peaked at {peak}."
            )
            title, edit = "The GPU has room for larger batches", f"try `batch_size={4 * size}`"
            return Finding(
                "memory-headroom",
                title,
                evidence,
                edit,
                changes_maths=True,
                severity="hint",
                variant=f"batch={4 * size}",
                rank=2,
            )
    return None


def mixed_precision(summary: Summary, training: Training) -> Finding | None:
    edit = wording.of(training.survey).mixed_precision(training)
    if edit is None:
        return None
    wide = [x for x in training.layers if x.dtype == "float32" and (x.units or 0) >= 128]
    for use in _measured(summary, training):
        if wide and (use.busy_percent or 0) >= BUSY_PERCENT:
            return Finding(
                "mixed-precision",
                "Mixed precision may be faster",
                f"GPU {use.gpu.index} was busy {use.busy_percent:.0f}% of the time, and "
                f"`{wide[0].path}` has {wide[0].units} units in float32.",
                edit,
                changes_maths=True,
                severity="hint",
                variant="mixed_float16",
                rank=1.5,
            )
    return None


RULES = (gpu_not_used, gpu_shared, throttling)
FOR_TRAINING = (launch_bound, memory_headroom, mixed_precision)
