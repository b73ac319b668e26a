"""Sends the bytes behind NumPy arrays.

Views of one array share one Memory, so they stay views and their bytes are sent once.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from rnn_profiler_magic.common.raw_memory import bounds, bytes_at

Span = tuple[int, int]
Loan = tuple[int, int]  # The number of a Memory, and an offset into it.
_ALIGNMENT = 64  # PyTorch's kernels may round differently on memory that is less aligned.

# Of a larger array, only the parts that views reach are sent.
SEND_WHOLE_BYTES = 64 * 2**20


class ArraySpan(NamedTuple):
    """Stands in a recipe for the array that owns a view's bytes, and the span that is needed."""

    root: NDArray[Any]
    span: Span


class Memory:
    """An array that owns bytes, with the spans of them that are sent."""

    def __init__(
        self, root: NDArray[Any], spans: list[Span] | None = None, lender: Loan | None = None
    ) -> None:
        self.root = root
        self.spans = spans or []
        self.lender = lender  # It is set if the bytes are a part of another Memory's.

    @classmethod
    def of(cls, data: Any) -> Memory:
        """Wrap all of a buffer, without copying it."""
        root = np.frombuffer(data, np.uint8)
        return cls(root, [(0, root.nbytes)])

    def borrow_from(self, lender: Memory, offset: int) -> None:
        """Replace the root that was allocated on arrival with a view of the lender's bytes."""
        root, first = self.root, bounds(lender.root)[0]
        raw = bytes_at(first + offset, root.nbytes, lender.root)
        self.root = np.ndarray(root.shape, root.dtype, raw.base, 0, root.strides)
        self.root.flags.writeable = lender.root.flags.writeable

    def include(self, span: Span) -> None:
        self.spans.append(span if self.root.nbytes > SEND_WHOLE_BYTES else (0, self.root.nbytes))

    def parts(self) -> Iterator[memoryview]:
        raw = raw_bytes(self.root)
        for start, end in self._merged_spans():
            yield raw[start:end].data

    def digest(self) -> bytes:
        digest = xxhash.xxh3_128()
        for part in self.parts():
            digest.update(part)
        return digest.digest()

    def copy_from(self, other: Memory) -> None:
        for target, source in zip(self.parts(), other.parts(), strict=True):
            target[:] = source

    def _merged_spans(self) -> list[Span]:
        merged: list[Span] = []
        for start, end in sorted(self.spans):
            if merged and start <= merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
            else:
                merged.append((start, end))
        self.spans = merged
        return merged

    def __reduce__(self) -> tuple[Any, ...]:
        root = self.root
        layout = (root.shape, root.dtype, root.strides)
        return _allocate, (*layout, root.flags.owndata, self._merged_spans(), self.lender)


def _allocate(
    shape: Any, dtype: Any, strides: Any, owns_data: bool, spans: list[Span], lender: Loan | None
) -> Memory:
    # Pages outside the spans are never written, so they cost no memory.
    root = np.ndarray(shape, dtype, strides=strides)
    if not owns_data and root.nbytes:
        room = np.empty(root.nbytes + _ALIGNMENT, np.uint8)
        first = bounds(room)[0]
        raw = bytes_at(first + -first % _ALIGNMENT, root.nbytes, room)
        root = np.ndarray(shape, dtype, raw.base, 0, strides)
    return Memory(root, spans, lender)


def find_borrowed(known: list[Memory], new: dict[int, Memory]) -> None:
    """Set the lender of each new Memory that lies within another, so that they still share.

    That happens after `torch.from_numpy`, where no reference leads from the tensor to the array.
    """
    if all(memory.root.flags.owndata for memory in new.values()):
        return
    everyone = dict(enumerate(known)) | new
    places = {number: bounds(memory.root) for number, memory in everyone.items()}

    def lenders_first(number: int) -> tuple[Any, ...]:
        start, end = places[number]
        return start, -end, number in new, not everyone[number].root.flags.owndata

    lender = None
    for number in sorted(everyone, key=lenders_first):
        if lender is None or places[number][1] > places[lender][1]:
            lender = number
        elif number in new:
            memory, offset = new[number], places[number][0] - places[lender][0]
            if lender in new:
                for start, end in memory.spans:
                    new[lender].include((offset + start, offset + end))
            memory.spans, memory.lender = [], (lender, offset)


def raw_bytes(root: NDArray[Any]) -> NDArray[np.uint8]:
    return _in_memory_order(root).reshape(-1).view(np.uint8)


def _in_memory_order(root: NDArray[Any]) -> NDArray[Any]:
    plain = np.asarray(root)
    if plain.flags.c_contiguous:
        return plain
    return plain.transpose(sorted(range(plain.ndim), key=lambda axis: -plain.strides[axis]))


def locate(view: NDArray[Any]) -> tuple[ArraySpan, int] | None:
    """Find the array that holds the view's bytes, and the offset of its first item there."""
    root, link = view, view.base
    while link is not None:  # `as_strided` puts a helper object between two arrays.
        if isinstance(link, np.ndarray):
            root = link
        link = link.obj if isinstance(link, memoryview) else getattr(link, "base", None)
    if view.nbytes == 0 or root.dtype.hasobject or not _in_memory_order(root).flags.c_contiguous:
        return None
    if root is view:
        return ArraySpan(root, (0, root.nbytes)), 0
    first = bounds(root)[0]
    start, end = (address - first for address in bounds(view))
    if start < 0 or end > root.nbytes:
        return None
    return ArraySpan(root, (start, end)), view.__array_interface__["data"][0] - first
