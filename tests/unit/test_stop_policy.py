"""When a child is interrupted or killed, on a clock that the test turns."""

from hypothesis import given
from hypothesis import strategies as st

from rnn_profiler_magic.guard.parent.stop_policy import (
    Interrupt,
    Kill,
    Pace,
    SayWaiting,
    StopPolicy,
)
from rnn_profiler_magic.record import events as e


def story(clicks=(), landings=(), deadline=None, phase="running the cell", stuck_from=99, step_s=0):
    """What the policy does in a minute, as {second: action}, and what it is stopping for."""
    policy, done = StopPolicy(deadline), {}
    policy.slowest_step_s = step_s
    for now in (tick / 4 for tick in range(240)):
        for _ in range(clicks.count(now)):
            policy.request_stop()
        if now in landings:
            policy.interrupt_landed(now)
        for action in policy.due(now, phase, lambda now=now: now >= stuck_from):
            done[now] = action
            if isinstance(action, Kill):
                return done, policy.stopping_for
    return done, policy.stopping_for


WAITING = {1: Interrupt(), 2: SayWaiting(None)}


def test_one_interrupt_waits_for_as_long_as_it_takes_and_says_so():
    assert story([1]) == (WAITING, "interrupted")
    assert story([1], landings=[40]) == (WAITING, None)


def test_a_timeout_kills_after_five_seconds_and_two_steps():
    assert story(deadline=3)[0] == {3.25: Interrupt(), 4.25: SayWaiting(4), 8.5: Kill("hang")}
    assert story(deadline=3, step_s=9) == (
        {3.25: Interrupt(), 4.25: SayWaiting(22), 26.5: Kill("hang")},
        "timeout",
    )


def test_a_timeout_ends_the_wait_after_an_interrupt():
    assert story([1], deadline=10) == (WAITING | {15.5: Kill("hang")}, "timeout")


def test_an_interrupt_ends_the_wait_after_a_timeout():
    assert story([6], deadline=3, step_s=9)[0][6] == Kill(None)


def test_a_cell_that_catches_the_interrupt_may_go_on():
    assert story([1], landings=[2]) == ({1: Interrupt()}, None)


def test_a_second_click_kills_but_a_double_click_counts_once():
    assert story([1, 3])[0] == WAITING | {3: Kill(None)}
    assert story([1, 1])[0] == story([1, 1.25, 1.75])[0] == WAITING
    assert story([1, 1.75, 2.5])[0] == WAITING | {2.5: Kill(None)}
    assert story([1, 1.25], landings=[1.5])[0] == {1: Interrupt()}


def test_before_the_cell_has_begun_there_is_nothing_to_keep():
    assert story([1], phase="loading state")[0] == {1: Kill(None)}
    assert story(deadline=3, phase="starting") == ({3.25: Kill("timeout")}, "timeout")


def test_a_caught_timeout_gets_twenty_seconds_and_one_more_interrupt():
    assert story(deadline=3, landings=[4, 25]) == (
        {3.25: Interrupt(), 24.25: Interrupt(), 29.25: Kill("hang")},
        "timeout",
    )


def test_work_on_its_way_back_is_cut_off_only_if_it_stops_coming():
    assert story(deadline=3, phase="returning state") == ({}, None)
    assert story([1], phase="returning state")[0] == WAITING
    assert story(deadline=3, phase="returning state", stuck_from=9) == (
        {9: Kill("hang")},
        "timeout",
    )


def slowest_step(*events):
    pace = Pace()
    for event in events:
        pace.add(event)
    return pace.slowest_step_s


def step(seconds, is_warm_up=False, input_s=None):
    place = {"fit": 1, "epoch": 1, "step": 1, "steps": 1, "samples": None, "timed": ()}
    return e.Progress(
        0, **place, steps_s=seconds, input_s=input_s, callbacks_s=0, is_warm_up=is_warm_up
    )


def test_the_slowest_step_counts_with_its_input_and_so_does_validation():
    assert slowest_step(step(7, input_s=2), step(1)) == 9
    assert slowest_step(step(1), e.EpochEnded(0, 1, 1, {}, 70, 0, 3, 50)) == 10


def test_the_first_compiling_is_forgotten_once_steps_are_steady_but_a_later_one_is_not():
    assert slowest_step(step(300, True)) == 300
    assert slowest_step(step(300, True), step(1)) == 1
    assert slowest_step(step(300, True), step(1), step(20, True), step(1)) == 20


TIMES = st.lists(st.integers(0, 20), max_size=4)


@given(TIMES, TIMES, st.integers(1, 20))
def test_a_cell_that_runs_on_past_its_timeout_is_always_killed(clicks, landings, deadline):
    done, stopping_for = story(clicks, landings, deadline)
    assert isinstance(done[max(done)], Kill)
    assert stopping_for is not None


@given(TIMES)
def test_nothing_is_done_unasked(landings):
    assert story(landings=landings) == ({}, None)
