"""Finds, for each weight of one model, the corresponding weight of another."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from rnn_profiler_magic.verify.subject import Weight

Key = Callable[[Weight], Hashable]

_BACKWARD = re.compile(r"reverse|back|(?<![a-z])(bwd?|rev)(?![a-z])", re.IGNORECASE)


def _without_numbers(name: str) -> str:
    """Remove the numbers, which depend on the order in which layers or modules were made."""
    return re.sub(r"_?\d+", "", name)


def _part(weight: Weight) -> Hashable:
    return weight.role, weight.is_trainable, bool(_BACKWARD.search(weight.name))


# From the best evidence to the weakest. Weights that agree on one, and on their shape, are paired
# if both models have equally many of them.
_EVIDENCE: tuple[Key, ...] = (
    lambda weight: (_without_numbers(weight.name), weight.role),
    lambda weight: (_without_numbers(re.sub(r"[./]?\w+$", "", weight.name)), _part(weight)),
    _part,
    lambda weight: (weight.role, weight.is_trainable),
    lambda weight: weight.name,
)


@dataclass
class Pairing:
    only_first: list[Weight]
    only_second: list[Weight]
    pairs: dict[Weight, Weight] = field(default_factory=dict)  # the second model's, by the first's
    by_shape: list[Weight] = field(default_factory=list)  # the weights paired only by their shape

    def hand_over(self) -> None:
        """Give the second model the first's weights."""
        for first, second in self.pairs.items():
            second.write(first.read())

    def _pair(self, key: Key, needs_equal_counts: bool) -> list[Weight]:
        groups: dict[Hashable, tuple[list[Weight], list[Weight]]] = defaultdict(lambda: ([], []))
        for side, weights in enumerate((self.only_first, self.only_second)):
            for weight in weights:
                groups[key(weight), weight.shape][side].append(weight)
        found: dict[Weight, Weight] = {}
        for firsts, seconds in groups.values():
            named = {weight.name: weight for weight in seconds}
            if named.keys() == {weight.name for weight in firsts}:
                seconds = [named[weight.name] for weight in firsts]
            if len(firsts) == len(seconds) or not needs_equal_counts:
                found.update(zip(firsts, seconds, strict=False))
        self.pairs |= found
        taken = {*found, *found.values()}
        self.only_first = [x for x in self.only_first if x not in taken]
        self.only_second = [x for x in self.only_second if x not in taken]
        return list(found)


def paired(first: Sequence[Weight], second: Sequence[Weight]) -> Pairing:
    """Pair the weights. Those that are alike are paired in the order of their definition."""
    pairing = Pairing(list(first), list(second))
    for key in _EVIDENCE:
        pairing._pair(key, needs_equal_counts=True)
    pairing._pair(lambda weight: weight.role, needs_equal_counts=False)
    pairing.by_shape = pairing._pair(
        lambda weight: (weight.is_float, weight.is_trainable), needs_equal_counts=True
    )
    return pairing
