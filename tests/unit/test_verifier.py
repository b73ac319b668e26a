"""The parts of the verifier that need no framework: pairing weights, noise and timing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rnn_profiler_magic.seam.passes import Pass
from rnn_profiler_magic.verify import differences, pairing, timing
from rnn_profiler_magic.verify.subject import Weight

pytestmark = pytest.mark.frameworkless


def weight(name, role="Linear weight", shape=(4, 4)):
    facts = {"is_float": True, "is_trainable": True, "read": None, "write": None}
    return Weight(name=name, role=role, shape=shape, **facts)


def partners(first, second, role="Linear weight"):
    found = pairing.paired(*([weight(name, role) for name in names] for names in (first, second)))
    return {old.name: new.name for old, new in found.pairs.items()}


@given(st.permutations(["fc1.weight", "fc2.weight", "encoder.weight", "decoder.weight"]))
def test_equal_names_are_paired_in_whatever_order_they_were_defined(names):
    assert partners(sorted(names), names) == {name: name for name in names}


def test_numbers_that_have_shifted_are_no_evidence():
    found = partners(["0.weight", "1.weight", "2.weight"], ["0.weight", "2.weight", "3.weight"])
    assert found == {"0.weight": "0.weight", "1.weight": "2.weight", "2.weight": "3.weight"}


def test_cells_find_their_layer_and_their_direction():
    cells = [f"{way}.{n}.weight_hh" for way in ("forwards", "backwards") for n in (0, 1)]
    layer = [f"rnn.weight_hh_l{n}{way}" for n in (0, 1) for way in ("", "_reverse")]
    found = partners(cells, layer, "LSTM weight_hh")
    assert [found[name].removeprefix("rnn.weight_hh_") for name in cells] == [
        *("l0", "l1"),
        *("l0_reverse", "l1_reverse"),
    ]


def test_a_shape_alone_is_the_last_resort_and_the_rest_is_listed():
    first = [weight("gates.weight"), weight("gates.bias", "Linear bias", (4,))]
    second = [weight("weight_ih", "LSTM weight_ih"), weight("bias_ih", "LSTM bias_ih", (8,))]
    found = pairing.paired(first, second)
    assert (found.by_shape, found.only_first, found.only_second) == (
        first[:1],
        first[1:],
        second[1:],
    )


@pytest.mark.parametrize(
    ("new", "nudged", "is_noise"),
    [
        (1.000001, 1.0, True),
        (1.001, 1.0, False),
        (1.001, 1.0005, True),  # the first model itself moves as much
        (2.0, 3.0, False),  # however unstable it is, this is another result
        (np.nan, 1.0, False),
        (np.inf, np.inf, False),
        ([1.0, 1.0], 1.0, False),
    ],
)
def test_a_difference_is_judged_by_the_first_models_own_noise(new, nudged, is_noise):
    found = differences.between(*({"out": np.array(x)} for x in (1.0, new, nudged)), 1e-6)
    assert found.is_noise == is_noise


def test_a_small_array_does_not_hide_behind_a_large_one():
    old = {"large": np.array(1.0), "small": np.array(1e-4)}
    assert differences.between(old, old | {"small": np.array(1.05e-4)}, old, 1e-6).where == "small"


def test_a_machine_that_slows_down_does_not_bias_the_speedup(monkeypatch):
    clock = [0.0]

    def taking(seconds):
        def step():
            clock[0] += seconds * (1 + clock[0])
            return Pass(np.zeros(1), 0.0, [])

        return step

    monkeypatch.setattr(timing, "perf_counter", lambda: clock[0])
    found = timing.interleaved(taking(0.005), taking(0.001))
    assert found.speedup_range[0] < 5 < found.speedup_range[1]
    assert found.speedup == pytest.approx(5, rel=0.05)
