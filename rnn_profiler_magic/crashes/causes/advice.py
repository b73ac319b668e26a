"""Advice that says when it applies, and the steps that several causes share.

A JobTerms fills in {command} and {job}.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from rnn_profiler_magic.common.job_terms import JobTerms
from rnn_profiler_magic.crashes.situation import Condition, Fact, Framework, Situation

KERAS, TENSORFLOW, JAX, TORCH = Framework


@dataclass(frozen=True)
class Advice:
    text: str = ""
    # How each framework does it. The advice is left out for a framework that is not here.
    how: Mapping[Framework, str] = field(default_factory=dict)
    when: tuple[Condition, ...] = ()  # any one is enough
    unless: tuple[Condition, ...] = ()

    def only(self, *when: Condition) -> "Advice":
        return replace(self, when=when)

    def but_not(self, *unless: Condition) -> "Advice":
        return replace(self, unless=(*self.unless, *unless))

    def worded_for(self, seen: Situation) -> str | None:
        if any(map(seen.shows, self.unless)) or (self.when and not any(map(seen.shows, self.when))):
            return None
        ways = {name: way for name, way in self.how.items() if name in seen.frameworks}
        if KERAS in ways and seen.shows(Fact.KERAS):
            ways = {KERAS: ways[KERAS]}
        if self.how and not ways:
            return None
        is_sure = len(ways) == 1 and len(seen.frameworks - {KERAS}) == 1
        parts = [way if is_sure else f"{name.value}: {way}" for name, way in ways.items()]
        return " ".join([self.text, *parts]).strip()


@dataclass(frozen=True)
class Cause:
    summary: str
    next_steps: tuple[Advice | str, ...]  # most likely first
    # Whether generic kernels could avoid it. None: only if the log ties it to cuDNN.
    suspects_cudnn: bool | None = False
    remarks: tuple[Advice, ...] = ()  # further sentences of the summary


def fitting(advice: Iterable[Advice | str], seen: Situation, terms: JobTerms) -> tuple[str, ...]:
    """What applies, each piece once: a step may be listed early for some evidence, and again."""
    texts = (x if isinstance(x, str) else x.worded_for(seen) for x in advice)
    return tuple(text.format_map(vars(terms)) for text in dict.fromkeys(texts) if text)


GENERIC_KERNELS = Advice(
    "Train on generic kernels, which are usually slower.",
    {
        KERAS: "Pass `use_cudnn=False` to each LSTM and GRU (in Keras 2, write "
        "`RNN(LSTMCell(units))`), or let `{command} --on-crash retry` do it after a crash.",
        TORCH: "Set `torch.backends.cudnn.enabled = False`.",
    },
    when=(Fact.CUDNN_SUSPECTED,),
)
FREE_GPU = Advice(
    "Free the GPU: `nvidia-smi` lists the processes that hold its memory. Shut down other "
    "notebooks, or restart Jupyter.",
    unless=(Fact.MEMORY_FREE,),
)
GROWTH = Advice(
    "Turn on memory growth, so that the framework does not take nearly all of the GPU up front.",
    {
        TENSORFLOW: "Set `TF_FORCE_GPU_ALLOW_GROWTH=true` before the import.",
        JAX: "Set `XLA_PYTHON_CLIENT_PREALLOCATE=false` before the import.",
    },
    unless=(Fact.MEMORY_FREE, Fact.GROWTH_ON),
)
MATCHED_LIBRARIES = Advice(
    "Install the CUDA and cuDNN versions that the framework was built for, in a fresh environment.",
    {
        TENSORFLOW: "On Linux or WSL2, run `pip install 'tensorflow[and-cuda]'`.",
        JAX: "Run `pip install -U 'jax[cuda12]'`, or `cuda13` if the driver supports it.",
        TORCH: "Reinstall `torch` with the command from pytorch.org, which brings its own.",
    },
)
STRAY_LIBRARIES = Advice(
    "Take other CUDA and cuDNN installations off `LD_LIBRARY_PATH` (Windows: `PATH`): they can be "
    "loaded instead of the framework's own."
)
OTHER_DRIVER = Advice(
    "Try another NVIDIA driver: update it, or roll it back if the failure came with an update. "
    "Check that CUDA and cuDNN are the versions that the framework was built for.",
    unless=(Fact.ON_CPU,),
)
TRY_CPU = Advice(
    "Run with `{command} --device cpu` to see whether the failure needs the GPU.",
    unless=(Fact.ON_CPU,),
)
USE_CPU = Advice("Until then, train with `{command} --device cpu`.", unless=(Fact.ON_CPU,))
SMALLER = Advice("Lower the batch size, or cut the sequences into shorter windows.")
LEAK = Advice(
    how={
        KERAS: "If you build models in a loop, call `keras.backend.clear_session()` between them.",
        TORCH: "Keep `loss.item()` rather than `loss`, detach the hidden state between batches, "
        "and evaluate under `torch.no_grad()`.",
    }
)
CHECK_INDICES = Advice(
    "Check that every token id is at least 0 and below the size of the embedding table, and every "
    "label below the number of classes. With 0 kept for padding, the table needs one more row."
)
WENT_ON_CPU = Advice(
    "The framework went on without a GPU, so training runs on the CPU.", when=(Fact.WENT_ON,)
)
