"""Counts the sequences whose mask cuDNN rejects: any that is not right-padded, or is empty."""

from __future__ import annotations

import math
import time
from typing import Any

import numpy as np

from rnn_profiler_magic.common.nests import leaves, sequences_in
from rnn_profiler_magic.frameworks.keras.feeds import Feed
from rnn_profiler_magic.frameworks.keras.fix.padding import real_timesteps
from rnn_profiler_magic.frameworks.keras.flavours.dispatch import MaskReader
from rnn_profiler_magic.record.layers import MaskScan, Padding

FINE, LEFT_PADDED, HOLED, EMPTY = range(4)
_FIRST_ROWS = 5
_BUDGET_SECONDS = 30
_SAMPLE_ROWS, _SAMPLE_ITEMS = 256, 2**20


def classify(mask: Any) -> Any:
    """Return FINE, LEFT_PADDED, HOLED or EMPTY for each row of a (rows, timesteps) mask."""
    mask = np.asarray(mask, bool)
    resumes = mask[:, 1:] > mask[:, :-1]
    has_gap = resumes.any(axis=1)
    kinds = np.where(has_gap, np.int8(HOLED), np.int8(FINE))
    kinds[~has_gap & ~mask[:, 0]] = EMPTY
    candidates = np.flatnonzero(~mask[:, 0] & mask[:, -1])
    if candidates.size:
        is_unbroken = ~(mask[:, 1:] < mask[:, :-1]).any(axis=1)
        kinds[candidates[is_unbroken[candidates]]] = LEFT_PADDED
    return kinds


def padding_of(masks: list[Any]) -> Padding | None:
    """Measure the padding in these masks, each of which is shaped (rows, timesteps)."""
    lengths = np.concatenate([mask.sum(axis=1) for mask in masks])
    total = sum(mask.size for mask in masks)
    if not total:
        return None
    return Padding(
        share=float(1 - lengths.sum() / total),
        timesteps=max(mask.shape[1] for mask in masks),
        usual_length=int(np.ceil(np.percentile(lengths, 95))),
        is_left=sum(int(mask[:, -1].sum()) - int(mask[:, 0].sum()) for mask in masks) > 0,
    )


def padding_by_zeros(feed: Feed) -> Padding | None:
    """Measure the padding of data that has no mask, taking zeros for padding.

    Return None unless nearly every sequence has its zeros only at one end.
    """
    spec = sequences_in(feed.specs())
    if spec is None or len(spec.shape) < 2 or spec.dtype == "string" or (feed.row_count or 2) < 2:
        return None
    count = min(_SAMPLE_ROWS, _SAMPLE_ITEMS // max(1, math.prod(x or 1 for x in spec.shape)))
    rows = feed.some_rows(count) if count > 1 else None
    if rows is None or not (array := sequences_in(rows)).size:
        return None
    mask = real_timesteps(array, 0)
    return padding_of([mask]) if np.isin(classify(mask), (FINE, LEFT_PADDED)).mean() > 0.9 else None


def scan(
    read: MaskReader, feed: Feed, groups: list[list[int]], fixed_rows: int | None
) -> list[Any]:
    """Read the masks that the data produces, and return a MaskScan or None for each group.

    A group lists the positions of one layer's masks among all that `read` returns.
    """
    found: list[list[Any]] = [[] for _ in groups]
    first: list[list[Any]] = [[] for _ in groups]  # enough masks to measure the padding by
    deadline, is_sample = time.monotonic() + _BUDGET_SECONDS, feed.arrays is None
    for chunk in feed.chunks(fixed_rows):
        if time.monotonic() > deadline:
            is_sample = True
            break
        masks, count = read(chunk), len(leaves(chunk)[0])
        by_position: dict[int, Any] = {}
        for kinds, kept, group in zip(found, first, groups, strict=True):
            if all(masks[position] is not None for position in group):
                if masks[group[0]].ndim == 2 and sum(x.size for x in kept) < 8 * _SAMPLE_ITEMS:
                    kept.append(masks[group[0]])
                for position in set(group) - by_position.keys():
                    by_position[position] = _per_sample(masks[position], count)
                kinds.append(np.max([by_position[position] for position in group], axis=0))
    return [
        _summary(np.concatenate(kinds), kept, feed, is_sample) if kinds else None
        for kinds, kept in zip(found, first, strict=True)
    ]


def _per_sample(mask: Any, count: int) -> Any:
    """Classify each sample by its worst sequence.

    TimeDistributed may have folded several sequences of each sample into the batch.
    """
    kinds = classify(mask.reshape(*mask.shape[:2], -1).any(axis=2) if mask.ndim > 2 else mask)
    return kinds.reshape(count, -1).max(axis=1)


def _summary(kinds: Any, masks: list[Any], feed: Feed, is_sample: bool) -> MaskScan:
    counts = np.bincount(kinds, minlength=4)
    bad = np.flatnonzero(kinds)
    batch_size = feed.batch_size or 32
    return MaskScan(
        data=feed.name,
        rows=len(kinds),
        is_sample=is_sample,
        left_padded=int(counts[LEFT_PADDED]),
        holed=int(counts[HOLED]),
        empty=int(counts[EMPTY]),
        first_bad_rows=tuple(int(row) for row in bad[:_FIRST_ROWS]),
        in_every_batch=len(np.unique(bad // batch_size)) == -(-len(kinds) // batch_size),
        padding=padding_of(masks) if masks else None,
    )
