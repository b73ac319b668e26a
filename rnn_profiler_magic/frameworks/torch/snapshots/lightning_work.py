"""Identifies a Lightning fit by its module, settings, data and place in the cell."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from rnn_profiler_magic.common import digests, faults
from rnn_profiler_magic.frameworks.torch.saved_kinds import TorchTensor
from rnn_profiler_magic.snapshots import callers, origin
from rnn_profiler_magic.snapshots.loops.objections import other_data
from rnn_profiler_magic.snapshots.loops.state import State, all_of
from rnn_profiler_magic.snapshots.origin import Origin

# The user may change these, as after running out of memory.
_MAY_CHANGE = ("batch", "workers", "epochs", "steps")


@dataclass(kw_only=True)
class LightningWork:
    turn: str  # the variables of the loops around the call
    nth: int  # its position among the fits in that turn
    weights: dict[str, str]  # each weight's shape, by its name
    settings: dict[str, str]
    data: dict[str, str]  # the digest of each array, by its path
    origins: list[Origin]

    def is_later_than(self, own: LightningWork, is_in_a_resumed_loop: bool) -> bool:
        """True if the cell has yet to reach the fit that this describes."""
        if self.turn == own.turn:
            return own.nth < self.nth
        return is_in_a_resumed_loop or bool(self.turn)

    def objections(self, own: LightningWork) -> Iterator[str]:
        """Yield the reasons not to resume `own` from this, as words to follow "the snapshot"."""
        if (self.turn, self.nth) != (own.turn, own.nth):
            yield "is from a different call of fit"
        for name in sorted(self.weights.keys() | own.weights.keys()):
            was, now = (x.weights.get(name, "absent") for x in (self, own))
            if was and now and was != now:
                yield f"is from a different model: `{name}` was {was}, and is {now}"
        if own.origins[0].weights in (each.weights for each in self.origins[1:]):
            # This is the module that was interrupted, and training may have changed its settings.
            return
        for name in sorted(self.settings.keys() & own.settings.keys()):
            if (was := self.settings[name]) != (now := own.settings[name]):
                yield f"is from a different training run: `{name}` was {was}, and is {now}"
        for path in sorted(self.data.keys() & own.data.keys()):
            if self.data[path] != own.data[path]:
                yield other_data(path)


def of(call: inspect.BoundArguments, in_turn: Counter[str]) -> LightningWork:
    module, turn = call.arguments["model"], callers.turn()
    in_turn[turn] += 1
    own = {k: v for k, v in vars(module).items() if type(v) is float and k[0] != "_"}
    settings = (own | dict(module.hparams)).items()
    return LightningWork(
        turn=turn,
        nth=in_turn[turn],
        weights={name: TorchTensor().form(x) for name, x in module.named_parameters()},
        settings={
            k: digests.of_item(v) for k, v in settings if not any(x in k for x in _MAY_CHANGE)
        },
        data=_data(call.arguments),
        origins=[origin_of(call)],
    )


def read(fields: dict[str, Any]) -> LightningWork:
    fields["origins"] = [Origin(**each) for each in fields["origins"]]
    return LightningWork(**fields)


def origin_of(call: inspect.BoundArguments) -> Origin:
    module = call.arguments["model"]
    drawn = [x for x in _built_weights(module) if x.ndim > 1]
    found = " ".join(map(TorchTensor().digest, drawn[:1] + drawn[-1:]))
    return origin.now(digests.of_text(found) if found else None, int(module.global_step))


def parameter_count(call: inspect.BoundArguments) -> int:
    return sum(int(each.numel()) for each in _built_weights(call.arguments["model"]))


def _built_weights(module: Any) -> list[Any]:
    return [x for x in module.parameters() if not torch.nn.parameter.is_lazy(x)]


def _data(given: dict[str, Any]) -> dict[str, str]:
    sources = {name: given.get(name) for name in ("train_dataloaders", "datamodule")}
    with faults.expected():  # Data that cannot be read is not compared.
        entries = State(sources, all_of(sources)).read().table.values()
        return {each.path: each.digest for each in entries if each.digest}
    return {}
