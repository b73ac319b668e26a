"""The options that the kernel gives to the process that watches a job's training."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from rnn_profiler_magic.record.events import FitStarted, Traced
from rnn_profiler_magic.record.layers import Survey


class KnownModel(NamedTuple):
    """An earlier cell found this survey and op profile for a model."""

    survey: Survey
    fit: FitStarted
    op_profile: Traced | None

    def op_profile_for(self, survey: Survey, fit: FitStarted) -> Traced | None:
        ways = [(x.batch_size, x.steps_per_execution, x.gpus, x.data_kind) for x in (fit, self.fit)]
        is_alike = ways[0] == ways[1] and survey.layers == self.survey.layers
        return self.op_profile if is_alike else None


@dataclass(frozen=True, kw_only=True)
class Plan:
    started_at: float  # This is the wall clock's time at the record's time 0.
    interval_s: float
    op_profile_steps: int | None  # With None, the budget decides how many are profiled.
    beacon_path: str | None = None
    fault_log_path: str | None = None
    run_folder: str | None = None  # Snapshots are written here.
    has_peers: bool = False  # The job is one of several ranks.
    snapshot_every_s: float = 60
    resume_from: tuple[str, ...] = ()  # These are snapshots, with the preferred one first.
    from_other_text: tuple[str, ...] = ()  # These of them may belong to another cell.
    surely_own: tuple[str, ...] = ()  # No other notebook can have made these of them.
    is_retry: bool = False  # The job runs again after a crash, on generic kernels.
    capture_fit: bool = False
    known_models: dict[str, KnownModel] | None = None  # The keys are digests. None turns this off.
