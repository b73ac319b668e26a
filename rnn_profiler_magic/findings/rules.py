"""Runs the rules. Each is a function that returns a finding with this run's evidence, or None."""

from __future__ import annotations

import dataclasses

from rnn_profiler_magic.findings import (
    gpu_rules,
    health_rules,
    kernel_rules,
    model_rules,
    speedups,
    time_rules,
    wording,
)
from rnn_profiler_magic.findings.finding import Finding, Rule
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.record.training import Training

_FILES = (health_rules, kernel_rules, model_rules, time_rules, gpu_rules)
_FOR_ANY: tuple[Rule, ...] = tuple(rule for file in _FILES for rule in file.RULES)
RULES: tuple[Rule, ...] = (*_FOR_ANY, *model_rules.FOR_TRAINING, *gpu_rules.FOR_TRAINING)
_MOST_TRAININGS = 50  # A search may fit thousands of models.


def find(summary: Summary) -> list[Finding]:
    """Return the run's findings, with the largest likely gain first.

    If several models draw the same finding, it is reported once, for the slowest of them.
    """
    found: dict[str, Finding] = {}
    ranked = sorted(
        summary.trainings, key=lambda x: (x.first_bad_loss is None, not x.fit.trains, -x.spent_s)
    )
    for training in ranked[:_MOST_TRAININGS]:
        for finding in of_training(summary, training):
            found.setdefault(finding.id, finding)
    return sorted(found.values(), key=lambda x: (x.severity != "warning", -x.rank))


def of_training(summary: Summary, training: Training) -> list[Finding]:
    own = wording.of(training.survey)
    rules = (*(RULES if training.fit.trains else _FOR_ANY), *own.rules)
    found = [finding for rule in rules if (finding := rule(summary, training))]
    if not own.has_variants:
        return [dataclasses.replace(finding, variant=None) for finding in found]
    if training.first_fit != 1:  # Only the first fit is captured for --compare.
        return found
    measured = {row.variant: row for row in speedups.compare(summary.record.all(e.Measured))}
    return [_with_gain(finding, measured.get(finding.variant or "")) for finding in found]


def _with_gain(finding: Finding, row: speedups.Comparison | None) -> Finding:
    if row is None or row.speedup is None:
        return finding
    return dataclasses.replace(
        finding, evidence=f"{finding.evidence} Measured, with `{row.variant}`: {row.result}."
    )
