"""Matches a call of fit with one of the snapshot's fits, or says what differs."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator

from rnn_profiler_magic.common import faults, words
from rnn_profiler_magic.common.errors import ResumeRefused
from rnn_profiler_magic.common.users_code import variables_holding
from rnn_profiler_magic.frameworks.keras.snapshots import optimizers, work
from rnn_profiler_magic.frameworks.keras.snapshots.fit_state import FitState
from rnn_profiler_magic.frameworks.keras.snapshots.weights_file import Description
from rnn_profiler_magic.frameworks.keras.snapshots.work import Work
from rnn_profiler_magic.snapshots.cell_snapshots import CellSnapshots, refusal


class Matcher:
    """Goes through the snapshot's fits in order, as the cell calls its own."""

    def __init__(self, path: str, saved: Description, snapshots: CellSnapshots) -> None:
        self.path, self.saved, self._snapshots = path, saved, snapshots
        self._may_be_another_cells = path in snapshots.recorder.plan.from_other_text
        self._pending = sorted(saved.fits, key=int) or [str(n + 1) for n in range(saved.fit)]
        self._has_met_model = False

    def match(self, fit: FitState, own: Work, signature: list[str]) -> str | None:
        """Return this fit's number in the snapshot, or None if it trains some other model."""
        saved = self.saved
        number = self._number_of(own)
        if number is None and self._is_beside_the_snapshots_model(fit, signature):
            return None
        if number is not None and number not in saved.histories:
            self._pending.remove(number)
            return None
        if difference := work.signature_difference(saved.model[:-1], signature):
            raise self._refusal(f"is from a different model: {difference}")
        if number is None:
            differences = "; ".join(self._differences(own))
            raise self._refusal(f"is from a different training run. What differs: {differences}")
        if number == str(saved.fit) and saved.model[-1] != f"optimizer {own.optimizer}":
            raise self._refusal(
                f"is from a different model: it has the {saved.model[-1]}, not {own.optimizer}"
            )
        if not self._has_met_model:
            self._require_same_owner(fit)
            self._require_not_further(fit, own, number)
            self._require_same_origin(fit, own)
        self._has_met_model = True
        del self._pending[: self._pending.index(number) + 1]
        return number

    def _number_of(self, own: Work) -> str | None:
        fits = self.saved.fits
        if not fits:  # Version 1 records only the order of the fits.
            return self._pending[0]
        alike = [
            n
            for n in self._pending
            if fits[n].model in ("", own.model) and not any(self._differences_from(own, n))
        ]
        if as_long := [n for n in alike if fits[n].epochs == own.epochs]:
            return as_long[0]
        # A fit that will be skipped must ask for the same epochs, and the fits must keep their
        # order.
        can_differ = alike and (
            alike[0] == str(self.saved.fit) or alike[0] not in self.saved.histories
        )
        return alike[0] if can_differ else None

    def is_the_snapshots_own_fit(self, own: Work) -> bool:
        """True if this is the fit that the snapshot was taken in.

        It is judged without the fit's number, which changes when a loop resumes at a later turn.
        """
        earlier = self.saved.fits.get(str(self.saved.fit))
        if earlier is None or (earlier.model, earlier.nth) != (own.model, own.nth):
            return False
        # Resuming within the first epoch would save no time, and running the turn again is exact.
        return self.saved.epochs_done > own.epochs[0] and not any(own.differences(earlier))

    def _differences_from(self, own: Work, number: str) -> Iterator[str]:
        earlier = self.saved.fits[number]
        yield from own.differences(earlier)
        # If the cell trains several similar models, such a change may be another point of a sweep.
        others = {x.model for n, x in self.saved.fits.items() if n not in self.saved.histories}
        is_sweep, is_nameless = own.model in others, self.saved.origins and not self.saved.names
        if (is_sweep or is_nameless) and not own.epochs_before and own.rate != earlier.rate:
            was, now = words.number(earlier.rate), words.number(own.rate)
            yield f"the learning rate (it was {was}, and is {now})"
        if is_sweep and earlier.settings not in ("", own.settings):
            yield "the batch size, a dropout rate or an optimizer setting"

    def _differences(self, own: Work) -> list[str]:
        def of(number: str) -> Iterator[str]:
            earlier = self.saved.fits[number]
            yield from self._differences_from(own, number)
            if own.epochs != earlier.epochs and number != str(self.saved.fit):
                yield f"the epochs of a finished fit (it had {earlier.epochs[1]})"

        found = (list(of(n)) for n in self._pending if n in self.saved.histories)
        return min(filter(None, found), key=len, default=["the order of its fits"])

    def _is_beside_the_snapshots_model(self, fit: FitState, signature: list[str]) -> bool:
        """True if this fit trains a second model, such as a baseline that was edited or added."""
        saved, namespace = self.saved, vars(sys.modules["__main__"])
        if signature != saved.model[:-1] and set(self._pending) - saved.histories.keys():
            return True
        for other in (namespace.get(name, fit.model) for name in saved.names):
            with faults.expected():  # The variable may now hold anything.
                if other is not fit.model and work.signature(other) == saved.model[:-1]:
                    return True
        return False

    def _require_same_owner(self, fit: FitState) -> None:
        theirs, ours = self.saved.names, variables_holding(fit.model)
        if self._may_be_another_cells and theirs and not set(theirs) & set(ours):
            raise self._refusal(f"holds another cell's work: its model is `{theirs[0]}`")

    def _require_not_further(self, fit: FitState, own: Work, number: str) -> None:
        saved, steps = self.saved, optimizers.steps_taken(fit.model)
        if saved.last_weight is not None and fit.last_weight() == saved.last_weight:
            return
        # A new `compile` forgets the steps, but not the history.
        earlier = saved.fits.get(number, own)
        if (
            saved.steps_taken is not None
            and steps > saved.steps_taken
            and own.optimizer == saved.model[-1].split()[-1]
        ):
            how = f"{steps:,} steps against {saved.steps_taken:,}"
        elif earlier.epochs_before != own.epochs_before > saved.epochs_done and (
            # This rules out pre-training.
            not earlier.epochs_before or own.epochs_before == earlier.epochs[1]
        ):
            how = f"{own.epochs_before} epochs against {saved.epochs_done}"
        else:
            return
        raise self._refusal(f"is older than the model, which has trained further: {how}")

    def _require_same_origin(self, fit: FitState, own: Work) -> None:
        saved = self.saved
        if saved.origins and own.origin and fit.last_weight() != saved.last_weight:
            # Whether it has trained further has been judged by the snapshot's own count of steps.
            began = dataclasses.replace(own.origin, steps=0)
            if why := self._snapshots.objection(self.path, saved.origins, began):
                raise self._refusal(why)

    def _refusal(self, why: str) -> ResumeRefused:
        return refusal(self.path, why, ", or take its weights with `load_weights`")
