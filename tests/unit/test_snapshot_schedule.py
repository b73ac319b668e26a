"""When snapshots are due."""

import time

from rnn_profiler_magic.snapshots.schedule import Schedule


def test_snapshots_come_once_a_minute_unless_they_would_cost_over_one_percent(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def times(cost_s):
        now[0] = 0.0
        schedule, taken = Schedule(60), []
        for now[0] in range(3600):
            if schedule.is_due(at_epoch_end=True):
                schedule.done(cost_s)
                taken.append(now[0])
        return taken

    assert times(0.05)[:7] == [5, 10, 20, 40, 80, 140, 200]
    assert times(3.0)[:3] == [5, 305, 605]


def test_a_large_model_is_not_copied_early_just_to_learn_what_that_costs(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    small, large = Schedule(60), Schedule(60)
    small.expect(10**5)
    large.expect(10**7)
    now[0] = 30.0
    assert (small.can_hold_one(), small.is_due(at_epoch_end=True)) == (True, True)
    assert (large.can_hold_one(), large.is_due(at_epoch_end=True)) == (False, False)
    now[0] = 70.0
    assert large.is_due(at_epoch_end=True)
