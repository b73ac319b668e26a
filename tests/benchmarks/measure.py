import contextlib
import os
import statistics
import time

from kernels import SETUP, Kernel


@contextlib.contextmanager
def ready_kernel(folder, setup=SETUP):
    with contextlib.closing(
        Kernel(folder, sees_gpus=True, KERAS_BACKEND=os.environ.get("KERAS_BACKEND", "tensorflow"))
    ) as kernel:
        kernel.run("%load_ext rnn_profiler_magic")
        kernel.run(setup)
        kernel.run("%%rnnprofile\npass")
        yield kernel


def seconds(kernel, cell):
    began = time.perf_counter()
    kernel.run(cell)
    return time.perf_counter() - began


def interleaved(rounds, **measurements):
    """Each round takes every measurement, in an order that turns, so that drift favours none."""
    results, names = {name: [] for name in measurements}, list(measurements)
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            results[name].append(measurements[name]())
    return results


def ratios(values, reference):
    return [value / base for value, base in zip(values, reference, strict=True)]


def show(label, values, target=None, unit="×"):
    middle = statistics.median(values)
    spread = f" ({min(values):.3g} to {max(values):.3g})" if len(values) > 1 else ""
    verdict = (
        "" if target is None else f"  target {target:g}: {'met' if middle <= target else 'MISSED'}"
    )
    print(f"  {label:58}{middle:.3g} {unit}{spread}{verdict}", flush=True)
