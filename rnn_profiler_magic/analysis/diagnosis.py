"""Explain a crash from its log and exit code."""

from dataclasses import dataclass

from rnn_profiler_magic.analysis.cudnn_config import CudnnConfig, decode_config


@dataclass(frozen=True)
class Diagnosis:
    """Why a run ended, as far as its log and exit code tell."""

    cause: str
    summary: str
    ending: str | None
    evidence: tuple[str, ...]
    next_steps: tuple[str, ...]
    cudnn_config: CudnnConfig | None
    suspects_cudnn: bool
    log: str
    noise: str

    def __str__(self) -> str:
        return "\n".join([self.summary, *self.evidence])


def diagnose(text: str | bytes, returncode: int | None = None) -> Diagnosis:
    """Explain a log."""
    cause = {-6: "native-abort", -11: "segfault", -9: "killed"}.get(returncode or 0, "unknown")
    return diagnose_as(cause, text, returncode)


def diagnose_as(cause: str, text: str | bytes, returncode: int | None = None) -> Diagnosis:
    """Explain a log whose cause the caller already knows."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    fatal = tuple(line for line in text.splitlines() if "Check failed" in line)
    ending = None if returncode is None else f"exit code {returncode}"
    summary = f"The cause is {cause}."
    return Diagnosis(cause, summary, ending, fatal, (), decode_config(text), False, text, "")
