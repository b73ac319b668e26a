"""Tests an edited Keras model against its original, without knowing what the edit was."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from rnn_profiler_magic.common import faults
from rnn_profiler_magic.frameworks.keras.fix import training
from rnn_profiler_magic.frameworks.keras.fix.training import STEPS, Trained
from rnn_profiler_magic.frameworks.keras.flavours.flavour import Flavour
from rnn_profiler_magic.frameworks.keras.subject import KerasSubject
from rnn_profiler_magic.verify import differences, pairing
from rnn_profiler_magic.verify.differences import Difference
from rnn_profiler_magic.verify.pairing import Pairing
from rnn_profiler_magic.verify.reference import PENALTY, Reference

_LEAST_SHARE = 1e-3  # A difference below this share of a weight's change is ignored.
_MARGIN = 10  # A difference is real if it is this many times the noise.
# This is a weight's precision, as a share of its size.
_RESOLUTION = 4 * float(np.finfo("float32").eps)


class Trial:
    """Compares predictions, gradients and training, skipping any that the original cannot do."""

    def __init__(self, flavour: Flavour, model: Any, inputs: Any, targets: Any = None) -> None:
        self._flavour, self._model, self._inputs, self._targets = flavour, model, inputs, targets
        # how far the predictions moved in the last trial
        self.latest_move: Difference | None = None

    def objection(self, edited: Any, only_predictions: bool = False) -> str | None:
        """Say how the edited model differs, in words that follow "it", or return None.

        Errors from the edited model pass through.
        """
        original, subject = self._original, self._subject(edited)
        partners = pairing.paired(original.weights, subject.weights)
        if not only_predictions and (found := _of_weights(partners)):
            return found
        if not only_predictions and original.dropout_rates != subject.dropout_rates:
            return "changes the dropout"
        if reference := self._reference:
            result = subject.run(self._inputs)
            self.latest_move = moved = reference.of_outputs(result)
            if not moved.is_noise:
                what = PENALTY if moved.where == PENALTY else "the predictions"
                return f"moves {what} by {moved.largest:.2g}"
            if not (
                only_predictions or (moved := reference.of_gradients(result, partners)).is_noise
            ):
                return f"moves the gradient of {moved.where} by {moved.largest:.2g}"
        if only_predictions or self._training is None:
            return None
        return self._of_training(edited)

    @property
    def can_train(self) -> bool:
        return self._training is not None

    def _subject(self, model: Any) -> KerasSubject:
        return KerasSubject(self._flavour, model, self._inputs, with_gradients=True)

    @functools.cached_property
    def _original(self) -> KerasSubject:
        return self._subject(self._model)

    @functools.cached_property
    def _reference(self) -> Reference | None:
        with faults.expected():
            return Reference(self._original)
        return None

    @functools.cached_property
    def _training(self) -> tuple[Any, KerasSubject, Trained] | None:
        """Return the first targets that the original can train on, its copy, and the result."""
        if not isinstance(self._model, self._flavour.keras.Model):
            return None
        outputs = self._reference.result.outputs if self._reference else None
        for targets in training.possible_targets(self._targets, outputs):
            with faults.expected():
                subject = self._subject(self._model)
                found = training.trained(subject, targets)
                if np.isfinite(found.loss):
                    return targets, subject, found
        return None

    @functools.cached_property
    def _nudged_training(self) -> Trained:
        assert self._training is not None
        subject = self._subject(self._model)
        subject.nudge()
        return training.trained(subject, self._training[0])

    def _of_training(self, edited: Any) -> str | None:
        assert self._training is not None
        targets, original, old = self._training
        subject = self._subject(edited)
        new = training.trained(subject, targets)
        states = (old.optimizer_state, new.optimizer_state)
        if len(states[0]) != len(states[1]) or any(map(differences.gap, *states)):
            return "changes the optimizer's state"
        partners = pairing.paired(original.weights, subject.weights).pairs
        share = max(_LEAST_SHARE, _MARGIN * original.rounding)
        found = {"the loss": differences.gap(old.loss, new.loss)}
        allowed = {"the loss": _MARGIN**2 * original.rounding * differences.size(old.loss)}
        for weight, change in old.changes.items():
            name = f"`{weight.name}`"
            found[name] = differences.gap(change, new.changes[partners[weight]])
            allowed[name] = share * differences.size(change)
            allowed[name] += _RESOLUTION * old.sizes[weight]
        # Measuring the noise takes time, so it is done only if something differs.
        if not differences.beyond(found, allowed).is_noise:
            nudged = self._nudged_training
            noise = map(
                differences.gap,
                (old.loss, *old.changes.values()),
                (nudged.loss, *nudged.changes.values()),
            )
            for name, own in zip(found, noise, strict=True):
                allowed[name] += _MARGIN * own if math.isfinite(own) else 0.0
        if (where := differences.beyond(found, allowed).where) is None:
            return None
        return f"moves {where} by {found[where]:.2g} within {STEPS} training steps"


def _of_weights(partners: Pairing) -> str | None:
    """Say how the models' weights differ in number or in their settings, or return None.

    A new weight of frozen zeros is allowed, since the predictions will show that it adds nothing.
    """
    lost = [x for x in partners.only_first if x.is_float]
    gained = [x for x in partners.only_second if x.is_float and (x.is_trainable or x.read().any())]
    if lost or gained:
        change = sum(math.prod(x.shape) for x in gained) - sum(math.prod(x.shape) for x in lost)
        return f"changes the number of parameters by {change:+,}, at `{[*gained, *lost][0].name}`"
    for old, new in partners.pairs.items():
        if old.is_trainable != new.is_trainable:
            return f"{'thaws' if new.is_trainable else 'freezes'} `{old.name}`"
        if old.rules != new.rules:
            return f"changes the constraint or the regularizer of `{old.name}`"
    return None
