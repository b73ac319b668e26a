"""Finds the fit of a cell in which a snapshot was taken, and loads the snapshot there."""

from __future__ import annotations

import inspect

from rnn_profiler_magic.common import words
from rnn_profiler_magic.common.errors import ResumeRefused
from rnn_profiler_magic.frameworks.keras import model_tree
from rnn_profiler_magic.frameworks.keras.cudnn import probe
from rnn_profiler_magic.frameworks.keras.feeds import Feed
from rnn_profiler_magic.frameworks.keras.snapshots import optimizers, skipping, weights_file, work
from rnn_profiler_magic.frameworks.keras.snapshots.fit_state import FitState
from rnn_profiler_magic.frameworks.keras.snapshots.matching import Matcher
from rnn_profiler_magic.frameworks.keras.snapshots.weights_file import Description
from rnn_profiler_magic.record.events import Resumed
from rnn_profiler_magic.snapshots import randomness, writer
from rnn_profiler_magic.snapshots.cell_snapshots import CellSnapshots, refusal


class Resumer:
    def __init__(self, snapshots: CellSnapshots) -> None:
        self._snapshots, self._note = snapshots, snapshots.recorder.note
        self._matcher: Matcher | None = None
        self._rate_seen: float | None = None
        self._is_rate_edited = self._is_over = self._has_skipped = False

    def resume(self, fit: FitState, call: inspect.BoundArguments, feed: Feed | None) -> bool:
        """Prepare a fit to resume. Return True if it had finished, and is to be skipped."""
        has_trained = fit.work and fit.work.origin and fit.work.origin.steps
        if self._snapshots.resumed_folder and has_trained and fit.flavour.draws_to_build:
            # A first fit in a process draws a batch. In an unbroken run this was not the first.
            fit.saved_generators = randomness.read_generators()
        if self._is_over or not self._snapshots.candidates([writer.KERAS_FILE]):
            return False
        try:
            return self._resume(fit, call, feed)
        except ResumeRefused as refused:
            if self._has_skipped:
                raise
            self._snapshots.refuse(refused)
            self._is_over = True
            return False

    def _resume(self, fit: FitState, call: inspect.BoundArguments, feed: Feed | None) -> bool:
        own, signature = fit.work, _signature(fit, feed)
        if own is None:
            raise ResumeRefused("this fit could not be compared with the snapshot's.")
        own.model = work.model_digest(signature)
        number = self._match(fit, own, signature)
        if number is None or self._matcher is None:
            return False
        path, saved = self._matcher.path, self._matcher.saved
        if int(number) < saved.fit:
            self._require_safe_to_skip(path, saved)
        fit.origins[:0] = [each for each in saved.origins if each not in fit.origins]
        fit.continue_from(saved.histories[number])
        # A rate that has not changed since the last skipped fit was already checked at that fit.
        if own.rate != self._rate_seen and number in saved.fits:
            self._is_rate_edited = own.rate not in (saved.fits[number].rate, saved.rate)
        self._rate_seen = own.rate
        if number in saved.fits:  # This run's own snapshots need these too.
            own.generators = saved.fits[number].generators
            own.rate = own.rate if self._is_rate_edited else saved.fits[number].rate
        if int(number) < saved.fit:
            # Nothing is loaded yet, or the code between the fits would change it a second time.
            self._has_skipped = True
            # The next fit's data may be drawn at random.
            randomness.write_generators(own.generators)
            return True
        self._load(fit, path, saved)
        epochs = call.arguments.get("epochs", 1)
        is_trained = saved.is_stopped or saved.epochs_done >= epochs
        if is_trained and saved.is_finished:
            given = call.arguments.get("callbacks") or []
            given = getattr(given, "callbacks", given)  # a CallbackList
            fit.adopt_callbacks(given if isinstance(given, list | tuple) else [given])
            fit.restore_generators()
            return True
        if saved.is_finished and any(
            "best_weights" in each for each in fit.saved_callbacks.values()
        ):
            self._note(
                "The snapshot's fit had ended, so the further epochs start from the best weights "
                "that it restored, which may not be its last."
            )
        # With no epoch left, fit still has its ending to do, such as restoring the best weights.
        call.arguments["initial_epoch"] = saved.epochs_done
        if is_trained:
            call.arguments["epochs"] = saved.epochs_done
        return False

    def _match(self, fit: FitState, own: work.Work, signature: list[str]) -> str | None:
        """Return this fit's number in the snapshot. The cell's first fit chooses the snapshot."""

        def attempt(paths: list[str]) -> str | None:
            matcher = self._matcher or Matcher(
                paths[0], weights_file.describe(paths[0]), self._snapshots
            )
            if self._snapshots.resumed_folder is None:
                number = matcher.match(fit, own, signature)
            else:  # A loop has been resumed, so everything before its next turn is finished.
                number = str(matcher.saved.fit) if matcher.is_the_snapshots_own_fit(own) else None
            self._matcher = matcher
            return number

        if self._matcher is not None:
            return attempt([])
        number = self._snapshots.first_that_fits([writer.KERAS_FILE], attempt)
        self._is_over = self._matcher is None
        return number

    def _require_safe_to_skip(self, path: str, saved: Description) -> None:
        own = saved.fits.get(str(saved.fit))
        in_same_loop = own is None or own.turn != ""
        if code := skipping.code_that_may_see_weights(in_same_loop):
            fits = words.count(sum(int(n) < saved.fit for n in saved.histories), "fit")
            raise refusal(
                path,
                f"was taken after {fits} of this model. If they were skipped, {code} would run on "
                "untrained weights. A loop can be resumed only outside any function",
                ", or load it with the line in the crash's report, and leave those fits out",
            )

    def _settle_rate(self, fit: FitState, saved: Description) -> None:
        own = self._rate_seen
        if own is None:
            return
        if self._is_rate_edited:
            optimizers.set_rate(fit.model, own)
            was = f" The snapshot's was {saved.rate:.3g}." if saved.rate is not None else ""
            self._note(f"Training goes on at the learning rate that you have set, {own:.3g}.{was}")
        elif saved.rate is not None:
            optimizers.set_rate(fit.model, saved.rate)
        elif (loaded := optimizers.rate(fit.model)) != own:
            self._note(
                f"Training goes on at the snapshot's learning rate, {loaded:.3g}, not at {own:.3g}."
            )

    def _load(self, fit: FitState, path: str, saved: Description) -> None:
        fit.saved_callbacks = {key: dict(state) for key, state in saved.callbacks.items()}
        for key, weights in weights_file.best_weights(path).items():
            fit.saved_callbacks[key]["best_weights"] = weights
        weights_file.load(fit.flavour, fit.model, path, saved)
        self._settle_rate(fit, saved)
        fit.saved_generators = saved.generators
        self._is_over, has_skipped, self._has_skipped = True, self._has_skipped, False
        self._snapshots.resumed(Resumed(0.0, path, saved.fit, saved.epochs_done, saved.step))
        if has_skipped:
            self._note(f"This model's fits before fit {saved.fit} were skipped.")

    def close(self) -> None:
        if self._has_skipped:
            self._note(
                "Earlier fits were skipped, but the cell never reached the fit that the snapshot "
                "is from, so the model lacks their training. Run the cell without --resume."
            )


def _signature(fit: FitState, feed: Feed | None) -> list[str]:
    flavour, model = fit.flavour, fit.model
    if not all(layer.built for _, layer in model_tree.walk(model)):
        specs = probe.input_specs(flavour, model, feed)
        if specs is None:
            raise ResumeRefused("the model has no weights yet. Build it before fit to resume.")
        flavour.dispatch.build(model, specs)
    return work.signature(model)
