"""Everything that a run can record. `time_s` counts from the start of the cell.

These classes are the saved format too: add fields with defaults, and never change a meaning.
A field that has been renamed keeps its name on disk, as `saved_as`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated, Literal, NewType

from rnn_profiler_magic.common import words
from rnn_profiler_magic.record.layers import LayerCost, Padding, Survey

Status = Literal["ok", "error", "interrupted", "timeout", "memory-limit", "crashed"]
VariantStatus = Literal["ok", "skipped", "error", "crashed", "timeout"]
Phase = Literal[
    "starting",
    "loading state",
    "running the cell",
    "tracing",
    "training",
    "validating",
    "writing a snapshot",
    "returning state",
    "predicting",
]
# How a model is run. "compiled" is within the user's own tf.function or jax.jit.
Way = Literal[
    "fit",
    "train_on_batch",
    "eager step",
    "compiled step",
    "predict",
    "evaluate",
    "predict_on_batch",
    "test_on_batch",
    "direct call",
    "compiled call",
]
Maker = Literal["loop", "lightning"]  # of a snapshot
TRAINING_WAYS = ("fit", "train_on_batch", "eager step", "compiled step")
Metric = Annotated[float, "may be NaN or infinite"]  # no other number may
Comparing = NewType("Comparing", str)  # "comparing: " and a variant's name


@dataclass(frozen=True, slots=True)
class Event:
    time_s: float


@dataclass(frozen=True, slots=True)
class Started(Event):
    started_at: str  # ISO 8601
    guarded: bool  # unless MovedToKernel follows
    device: str
    interval_s: float
    notebook: str | None = None  # its file's name, or the script's
    cell: int | None = None  # the number in its prompt
    first_line: str | None = None  # of its code
    has_memory_growth: bool = False  # TensorFlow and JAX were told to take only what they need


@dataclass(frozen=True, slots=True)
class MovedToKernel(Event):
    """The run was to be guarded, and its cell ran in the kernel instead."""

    reason: str  # it completes "Not guarded, because ..."


@dataclass(frozen=True, slots=True)
class Environment(Event):
    facts: dict[str, str]  # later events add to earlier ones


@dataclass(frozen=True, slots=True, kw_only=True)
class Ranked(Event):
    """The run is one of several workers."""

    rank: int  # from 0
    ranks: int
    job: str  # a digest of where they meet, which they all share

    @property
    def suffix(self) -> str:
        return f".rank{self.rank}"


@dataclass(frozen=True, slots=True)
class Gpu:
    index: int  # NVML's, as nvidia-smi shows it
    uuid: str | None
    name: str | None
    memory_total_bytes: int | None
    is_exclusive: bool = False  # only one process may compute on it


@dataclass(frozen=True, slots=True)
class GpusFound(Event):
    gpus: tuple[Gpu, ...]
    problem: str | None  # why there are none


@dataclass(frozen=True, slots=True, kw_only=True)
class KernelHeld(Event):
    """GPU memory that a plain cell could have drawn on, and a guarded one could not."""

    gpu: int
    held_bytes: int
    is_measured: bool  # or else it is an upper bound, as where NVML hides the process ids
    free_bytes: int

    @property
    def amount(self) -> str:
        return f"{'' if self.is_measured else 'up to '}{words.size(self.held_bytes)}"


@dataclass(frozen=True, slots=True, kw_only=True)
class GpuSample:
    """Readings of one whole device. One that NVML could not give is None."""

    index: int
    utilisation_percent: float | None = None
    memory_used_bytes: int | None = None
    cell_memory_bytes: int | None = None
    other_processes: int | None = None
    throttled_by: str | None = None


@dataclass(frozen=True, slots=True)
class Sample(Event):
    cpu_percent: float | None  # the cell's processes, where 100 is every core
    ram_bytes: int | None  # the cell's processes, resident
    host_ram_free_bytes: int | None  # within the container's limit, if there is one
    gpus: tuple[GpuSample, ...] = ()


@dataclass(frozen=True, slots=True)
class ReadingsRefused(Event):
    gpu: int
    readings: tuple[str, ...]  # in words
    why: str


@dataclass(frozen=True, slots=True)
class Xid(Event):
    gpu: int | None
    code: int


@dataclass(frozen=True, slots=True)
class PhaseBegan(Event):
    phase: Phase | Comparing


@dataclass(frozen=True, slots=True, kw_only=True)
class FitStarted(Event):
    """A call of fit, or the first of a series of other calls of one model in one way."""

    fit: int  # from 1. A series counts down from -1
    model: str
    epochs: int | None = None
    initial_epoch: int = 0
    steps_per_epoch: int | None = None
    data_kind: str = "unknown"  # "arrays", "dataset", "sequence" or "generator"
    samples: int | None = None
    batch_size: int | None = None
    input_shape: tuple[int | None, ...] | None = None  # of one sample of the sequence input
    target_shape: tuple[int | None, ...] | None = None
    steps_per_execution: int = 1
    parameters: int | None = None
    dtype_policy: str | None = None
    prefetches: bool | None = None
    gpus: tuple[str, ...] | None = None  # the framework's GPUs: UUIDs, or "" where unknown
    why_no_gpu: str | None = None
    is_left_on_cpu: bool = False  # The framework sees a GPU, but the model was never moved to it.
    model_number: int = 0  # tells apart models of one name
    way: Way = "fit"
    function: str | None = None  # the name of a compiled one
    validation_steps: int | None = None  # as the call asks
    padding: Padding | None = None  # judged by zeros, for want of a mask

    @property
    def trains(self) -> bool:
        return self.way in TRAINING_WAYS


@dataclass(frozen=True, slots=True)
class Surveyed(Event):
    fit: int
    model: str
    survey: Survey
    model_number: int = 0


@dataclass(frozen=True, slots=True)
class ModelNamed(Event):
    """By the end of the cell, another expression than its survey's leads to the model."""

    model_number: int
    expression: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Progress(Event):
    """The training steps since the last such event."""

    fit: int
    epoch: int  # from 1
    step: int  # the last one done in this epoch, from 1
    steps: int
    samples: int | None
    steps_s: float
    input_s: float | None  # None where the wait happens inside the step, out of sight
    callbacks_s: float
    is_warm_up: bool  # tracing or compiling happened in these steps
    timed: tuple[tuple[int, float, Metric | None], ...]  # (step, seconds, loss) of single calls
    # Of the training function, so far in this fit.
    tracings: int | None = field(default=None, metadata={"saved_as": "traces"})
    tensors_bytes: int | None = None
    pool_bytes: int | None = None
    # Of the framework's fullest GPU: the most that tensors have held, and what it may use.
    peak_bytes: int | None = None
    limit_bytes: int | None = None
    # These steps ran under the framework's profiler, which slows them.
    is_op_profiled: bool = field(default=False, metadata={"saved_as": "is_traced"})
    length: int | None = None  # of the sequences that brought about a warm-up
    peers_s: float | None = None  # waited for other ranks, within these steps or between them


@dataclass(frozen=True, slots=True)
class Called(Event):
    """Whole calls of predict or evaluate, whose steps are their batches."""

    fit: int
    seconds: tuple[float, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Waited(Event):
    """One long wait. It is a part of a Progress's `input_s`, unless it followed the last step."""

    fit: int
    epoch: int
    step: int | None  # that it came before. None after an epoch's last
    seconds: float


@dataclass(frozen=True, slots=True)
class DataChecked(Event):
    """Once the loss has stopped being a number."""

    fit: int
    not_finite: tuple[str, ...]  # "x", "y", both or neither


@dataclass(frozen=True, slots=True)
class LinesSampled(Event):
    """The user's lines that took the most time outside any model."""

    lines: tuple[tuple[str, float], ...]


@dataclass(frozen=True, slots=True)
class EpochEnded(Event):
    fit: int
    epoch: int
    metrics: dict[str, Metric]
    validation_s: float
    callbacks_s: float
    validation_steps: int = 0
    validation_warm_up_s: float = 0.0  # a part of `validation_s`


@dataclass(frozen=True, slots=True)
class FitEnded(Event):
    fit: int
    setup_s: float  # from the call of fit to its first callback
    profiling_s: float  # the survey, the op profile and snapshots
    is_finished: bool = True  # False if it raised, which the cell may have caught


@dataclass(frozen=True, slots=True, kw_only=True)
class Traced(Event):
    """The op profile of a few steps."""

    fit: int
    steps: int
    layers: tuple[LayerCost, ...]
    unattributed_s: float
    input_s: float | None
    on_gpu: bool
    unattributed_cudnn: bool  # a cuDNN RNN op ran that names no layer
    skips_quick_ops: bool = False  # then small layers seem cheaper than they are
    has_every_op: bool = False  # so if it names no cuDNN op, none ran
    # For each step, on the GPU with the most kernels: the time in which any ran, and their number.
    gpu_busy_s: float | None = None
    gpu_launches: float | None = None
    is_from_earlier_cell: bool = False  # which ran the same model in the same way

    @property
    def has_costs(self) -> bool:
        return any(layer.seconds for layer in self.layers)

    def share(self, seconds: float) -> float | None:
        """Of the traced time, unless no layer's is known."""
        total_s = self.unattributed_s + sum(layer.seconds for layer in self.layers)
        return seconds / total_s if self.has_costs else None


@dataclass(frozen=True, slots=True)
class OpProfileMissed(Event):
    fit: int
    why: str  # there are no layer costs, and what to do


@dataclass(frozen=True, slots=True)
class SnapshotSaved(Event):
    path: str
    fit: int
    epochs_done: int
    step: int  # further steps done in the next epoch
    loading_source: str | None = None  # for a torch loop that cannot be entered again
    maker: Maker | None = None  # None for Keras's fit, and where there is a `loading_source`
    turn: str | None = None  # of the user's loop that comes next, in words. Empty after its last
    steps_into_turn: int | None = None  # with a `loading_source`: those that it has had already
    function: str | None = None  # that `loading_source` belongs in, as it names its variables
    preparing: tuple[str, ...] = ()  # what `load_weights` needs first. `{}` stands for the model
    is_after_failure: bool = False  # an interrupt or an exception has brought it about


@dataclass(frozen=True, slots=True)
class Resumed(Event):
    path: str
    fit: int
    epochs_done: int
    step: int
    maker: Maker | None = None
    turn: str | None = None


@dataclass(frozen=True, slots=True)
class NotResumable(Event):
    what: str  # such as "the loop in line 3"
    why: str


@dataclass(frozen=True, slots=True)
class WorkersStarted(Event):
    """The cell has started processes that may train, as Lightning does for several devices."""


@dataclass(frozen=True, slots=True)
class Stalled(Event):
    for_s: float
    stack: str


@dataclass(frozen=True, slots=True)
class Note(Event):
    text: str


@dataclass(frozen=True, slots=True)
class Position:
    phase: Phase
    fit: int | None = None
    epoch: int | None = None
    step: int | None = None  # the one under way


@dataclass(frozen=True, slots=True, kw_only=True)
class Ended(Event):
    status: Status
    work_kept: bool
    position: Position | None = None
    returncode: int | None = None
    seen_cause: str | None = None  # a Diagnosis.cause that the guard saw for itself
    error: str | None = None
    log: str = ""
    user_line: str | None = None
    gpu_failed: bool = False  # after a CUDA error, nothing could be read from the GPU


@dataclass(frozen=True, slots=True)
class Retried(Event):
    """The attempt that `crash` ended was followed by another, on generic kernels."""

    crash: Ended


@dataclass(frozen=True, slots=True, kw_only=True)
class Measured(Event):
    """One variant of --compare."""

    variant: str
    status: VariantStatus
    detail: str | None = None
    changes_maths: bool = False
    rates: tuple[float, ...] = ()  # timesteps per second, in each round of steady steps
    warm_up_s: float | None = None
    peak_ram_bytes: int | None = None
    peak_gpu_bytes: int | None = None
    max_difference: Metric | None = None  # in predictions, against the unchanged model
