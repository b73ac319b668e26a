"""How to watch a job's training."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from rnn_profiler_magic.record.events import FitStarted, Traced
from rnn_profiler_magic.record.layers import Survey


class KnownModel(NamedTuple):
    """What an earlier cell found."""

    survey: Survey
    fit: FitStarted
    op_profile: Traced | None

    def op_profile_for(self, survey: Survey, fit: FitStarted) -> Traced | None:
        ways = [(x.batch_size, x.steps_per_execution, x.gpus, x.data_kind) for x in (fit, self.fit)]
        is_alike = ways[0] == ways[1] and survey.layers == self.survey.layers
        return self.op_profile if is_alike else None


@dataclass(frozen=True, kw_only=True)
class Plan:
    started_at: float  # the wall clock at the record's time 0
    interval_s: float
    op_profile_steps: int | None  # None leaves the number to the budget
    beacon_path: str | None = None
    fault_log_path: str | None = None
    run_folder: str | None = None  # for the snapshots
    has_peers: bool = False  # it is one of several ranks
    snapshot_every_s: float = 60
    resume_from: tuple[str, ...] = ()  # snapshots, the preferred one first
    from_other_text: tuple[str, ...] = ()  # those of them that may be another cell's
    surely_own: tuple[str, ...] = ()  # those of them that no other notebook can have made
    is_retry: bool = False  # after a crash, and on generic kernels
    capture_fit: bool = False
    known_models: dict[str, KnownModel] | None = None  # by digest. None if none may be kept
