"""Decodes the "model config" that TensorFlow prints when a cuDNN RNN call fails."""

import re
from dataclasses import dataclass

# These are in the order of TensorFlow's RnnMode enum, which follows cudnnRNNMode_t.
_CELLS = ("RNN (relu)", "RNN (tanh)", "LSTM", "GRU")

# TensorFlow prints a list of names and then their values. The list grew over the versions, so
# values are read by name. The patterns run on text without white space, to undo any wrapping.
_OPENING = "[rnn_mode,rnn_input_mode,rnn_direction_mode]:"
_MODES = re.compile(r"(\d{1,3}),")
_SIZES = re.compile(r"\[(num_layers,[a-z_,]{1,200})\]:\[([\d,]{1,150})\]")
_LONGEST_CONFIG = 1000


@dataclass(frozen=True)
class CudnnConfig:
    """The sizes of the recurrent layer whose cuDNN call failed."""

    cell: str
    input_size: int
    units: int
    num_layers: int
    directions: int
    max_sequence_length: int
    batch_size: int

    def __str__(self) -> str:
        stacked = f", {self.num_layers} stacked layers" if self.num_layers > 1 else ""
        both_ways = ", bidirectional" if self.directions == 2 else ""
        return (
            f"{self.cell} with {self.units} units{stacked}{both_ways}, on batches of "
            f"{self.batch_size} x {self.max_sequence_length} timesteps x {self.input_size} features"
        )


def decode_config(text: str) -> CudnnConfig | None:
    """Return the first complete model config in a log."""
    for candidate in "".join(text.split()).split(_OPENING)[1:]:
        if config := _decode(candidate[:_LONGEST_CONFIG]):
            return config
    return None


def _decode(text: str) -> CudnnConfig | None:
    modes, sizes = _MODES.match(text), _SIZES.search(text)
    if modes is None or sizes is None:
        return None
    mode = int(modes[1])
    try:
        size = dict(zip(sizes[1].split(","), map(int, sizes[2].split(",")), strict=True))
        return CudnnConfig(
            cell=_CELLS[mode] if mode < len(_CELLS) else f"RNN (mode {mode})",
            input_size=size["input_size"],
            units=size["num_units"],
            num_layers=size["num_layers"],
            directions=size["dir_count"],
            max_sequence_length=size[
                "max_seq_length" if "max_seq_length" in size else "seq_length"
            ],
            batch_size=size["batch_size"],
        )
    except (KeyError, ValueError):
        return None
