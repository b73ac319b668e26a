"""Advice. Each rule is one function: it states this run's evidence, or it stays quiet."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from rnn_profiler_magic.findings import (
    calling_rules,
    gpu_rules,
    health_rules,
    kernel_rules,
    model_rules,
    speedups,
    time_rules,
)
from rnn_profiler_magic.findings.finding import Finding
from rnn_profiler_magic.frameworks.torch import wording
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.summary import Summary
from rnn_profiler_magic.record.training import Training

Rule = Callable[[Summary, Training], Finding | None]
_FILES = (
    health_rules,
    kernel_rules,
    model_rules,
    calling_rules,
    time_rules,
    gpu_rules,
    wording,
)
_FOR_ANY: tuple[Rule, ...] = tuple(rule for file in _FILES for rule in file.RULES)
RULES: tuple[Rule, ...] = (*_FOR_ANY, *model_rules.FOR_TRAINING, *gpu_rules.FOR_TRAINING)
_MOST_TRAININGS = 50  # of a search that fits thousands of models


def find(summary: Summary) -> list[Finding]:
    """Most likely gain first. Where several models draw the same advice, the slowest speaks."""
    found: dict[str, Finding] = {}
    ranked = sorted(
        summary.trainings, key=lambda x: (x.first_bad_loss is None, not x.fit.trains, -x.spent_s)
    )
    for training in ranked[:_MOST_TRAININGS]:
        for finding in of_training(summary, training):
            found.setdefault(finding.id, finding)
    return sorted(found.values(), key=lambda x: (x.severity != "warning", -x.rank))


def of_training(summary: Summary, training: Training) -> list[Finding]:
    rules = RULES if training.fit.trains else _FOR_ANY
    found = [finding for rule in rules if (finding := rule(summary, training))]
    if training.is_plain_torch:
        return [wording.reworded(finding, training) for finding in found]
    if training.first_fit != 1:  # only that one is captured for --compare
        return found
    measured = {row.variant: row for row in speedups.compare(summary.record.all(e.Measured))}
    return [_with_gain(finding, measured.get(finding.variant or "")) for finding in found]


def _with_gain(finding: Finding, row: speedups.Comparison | None) -> Finding:
    if row is None or row.speedup is None:
        return finding
    return dataclasses.replace(
        finding, evidence=f"{finding.evidence} Measured, with `{row.variant}`: {row.result}."
    )
