"""pad_right(), against a row-by-row version."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from rnn_profiler_magic import pad_right

pytestmark = pytest.mark.frameworkless


@given(
    arrays(
        "int16",
        array_shapes(min_dims=2, max_dims=3, min_side=0, max_side=5),
        elements=st.integers(-1, 1),
    ),
    st.integers(-1, 0),
)
def test_the_real_timesteps_and_their_targets_come_first_in_their_order(x, value):
    before, targets = x.copy(), np.arange(x.shape[0] * x.shape[1]).reshape(x.shape[:2])
    with warnings.catch_warnings(action="ignore"):
        moved, moved_targets = pad_right((x, targets), value)
    for row in range(len(x)):
        order = sorted(range(x.shape[1]), key=lambda step: bool(np.all(x[row, step] == value)))
        assert moved[row].tolist() == x[row, order].tolist()
        assert moved_targets[row].tolist() == targets[row, order].tolist()
    assert (moved.dtype, x.tolist(), np.shares_memory(x, moved)) == (
        x.dtype,
        before.tolist(),
        False,
    )


def test_lists_nan_and_long_rows():
    assert pad_right([[0, 1], [2, 3]]).tolist() == [[1, 0], [2, 3]]
    np.testing.assert_array_equal(pad_right([[np.nan, 0.0]], np.nan), [[0.0, np.nan]])
    assert pad_right(np.arange(256)[None]).tolist() == [[*range(1, 256), 0]]


@pytest.mark.parametrize("kind", [float, np.float64, np.float32])
def test_the_value_is_taken_in_the_datas_own_precision(kind):
    moved = pad_right(np.array([[0.1, 0.1, 5.0]], "float32"), kind(0.1))
    assert moved.tolist() == np.array([[5.0, 0.1, 0.1]], "float32").tolist()


def test_empty_rows_and_holes_are_named():
    with pytest.warns(UserWarning) as said:
        pad_right([[0, 1, 0], [0, 0, 0], [1, 0, 2]])
    assert [str(each.message)[:22] for each in said] == [
        "1 row (first: 1) empty",
        "1 row (first: 2) with ",
    ]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (([[1], [1, 2]],), "differ in length"),
        (([np.ones((2, 3), int)] * 2,), "several inputs"),
        (([1, 2],), r"not of shape \(2,\)"),
        (((np.ones((2, 3)), np.ones((2, 4))),), "same rows and timesteps"),
        ((np.ones((2, 3), int), 0.5), "cannot be padded with 0.5"),
    ],
)
def test_bad_input(arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        pad_right(*arguments)
