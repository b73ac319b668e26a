"""A replay's job, in the parent: one variant of a captured fit, timed in a child of its own."""

from __future__ import annotations

from dataclasses import dataclass

from rnn_profiler_magic.guard.messages import ForJob, Replayed, RunReplay
from rnn_profiler_magic.guard.parent.guard import Conditions, Guard
from rnn_profiler_magic.guard.parent.launch import Preparation
from rnn_profiler_magic.record.events import Ended


@dataclass(kw_only=True)
class ReplayJob:
    order: RunReplay
    environment: dict[str, str]  # of the run that it was captured in

    def attempt(self, conditions: Conditions) -> Replayed | Ended:
        preparation = Preparation.like_this_process(conditions.devices)
        with Guard(conditions, preparation.with_frameworks_of(self.environment)) as guard:
            supervisor = guard.start(self.order)
            return supervisor.wait(_reply) or supervisor.ending()


def _reply(message: ForJob) -> Replayed | None:
    """A replay shows no output and asks nothing."""
    return message if isinstance(message, Replayed) else None
