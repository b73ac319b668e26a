"""Pieces of the lines that findings offer to paste. None of them guesses a name."""

from __future__ import annotations

from rnn_profiler_magic.common import expressions
from rnn_profiler_magic.record.layers import Names
from rnn_profiler_magic.record.training import Training

IMPORT_TENSORFLOW = "import tensorflow as tf"


def arrays(training: Training) -> tuple[str, str]:
    """The inputs and the targets, each as one array that a line may bind anew."""
    names, survey = training.names, training.survey
    x, y = expressions.whole(names.x, names.y)
    is_one_array = not (survey and survey.has_several_inputs)
    return (
        x if is_one_array and _is_place(x) else Names().x,
        y if _is_place(y) else Names().y,
    )


def _is_place(expression: str) -> bool:
    """A slice cannot take an array of another shape, and `[a, b]` is no variable."""
    return expression[0] not in "[{" and expressions.whole(expression) == (expression,)


def from_keras(training: Training, name: str) -> str:
    survey = training.survey
    # Up to TensorFlow 2.15, Keras 2 is installed as `keras`.
    is_apart = survey and survey.flavour == "tf_keras" and survey.keras_version >= "2.16"
    return f"from {'tf_keras' if is_apart else 'keras'} import {name}"


def setting(model: str, name: str, value: object) -> str:
    """Calling `compile` again would drop the loss weights, the metrics and all else not named."""
    functions = " = ".join(f"{model}.{kind}_function" for kind in ("train", "test", "predict"))
    return f"{model}.{name} = {value}; {functions} = None"


def mixed_precision(training: Training) -> str:
    switch = 'mixed_precision.set_global_policy("mixed_float16")'
    return f"{from_keras(training, 'mixed_precision')}; {switch}"
