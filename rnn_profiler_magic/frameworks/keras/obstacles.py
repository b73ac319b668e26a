"""Finds what in a cell's use of Keras would keep the cell in the kernel."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from rnn_profiler_magic.crossing.needs import Needs
from rnn_profiler_magic.exactness.obstacle import KnownNames, Obstacle
from rnn_profiler_magic.exactness.sources import Source
from rnn_profiler_magic.frameworks.keras.flavours import choosing
from rnn_profiler_magic.frameworks.tensorflow.obstacles import has_global_seed, is_given_a_seed
from rnn_profiler_magic.seam import frameworks

NAMES = KnownNames(
    carried_switches=(
        *("set_random_seed", "set_global_policy", "set_dtype_policy"),
        *("set_floatx", "set_epsilon", "set_image_data_format", "enable_unsafe_deserialization"),
        *("enable_interactive_logging", "disable_interactive_logging"),
    ),
    not_switches=("set_value", "set_weights"),
    runs_on=("tensorflow",),
)
_RANDOM_LAYERS = ("Dropout", "Gaussian")
_TRAIN = {"fit", "train_on_batch", "gradient"}


def in_traces(code: list[Source], needs: Needs) -> Iterator[Obstacle]:
    """Find seeded dropout in Keras 2, whose place in its random sequence cannot be read."""
    if needs.code.attributes & _TRAIN and _has_keras_2_dropout(code, needs, has_global_seed(needs)):
        yield Obstacle(
            "Keras 2's dropout draws from a seeded sequence inside TensorFlow, "
            "which another process cannot continue"
        )


def _has_keras_2_dropout(code: list[Source], needs: Needs, is_seeded: bool) -> bool:
    loaded = [x for x in choosing.KERAS_PACKAGES if x in frameworks.loaded()]
    keras_2 = [sys.modules[x] for x in loaded if not choosing.is_keras3(x)]
    if keras_2:
        from rnn_profiler_magic.frameworks.keras.keras2 import objects

        if any(objects.draws_in_tensorflow(x, is_seeded) for x in needs.objects()):
            return True
    is_only_keras_2 = len(keras_2) == len(loaded) > 0
    for source in code:
        for node, path in source.references():
            call = source.parent(node)
            is_keras_2 = path[0] == "tf_keras" or (is_only_keras_2 and "keras" in path)
            rates = (x for x in getattr(call, "keywords", ()) if "dropout" in str(x.arg))
            draws = any(kind in path[-1] for kind in _RANDOM_LAYERS) or any(rates)
            if is_keras_2 and draws and (is_seeded or is_given_a_seed(call)):
                return True
    return False
