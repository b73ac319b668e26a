"""Merging the runs of several workers."""

import json

import pytest
import records
from hypothesis import given, settings
from hypothesis import strategies as st

from rnn_profiler_magic.frontends.cli import inputs
from rnn_profiler_magic.frontends.cli.main import main
from rnn_profiler_magic.report import export, ranks

LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4242"


@pytest.fixture
def report(tmp_path, capsys):
    def merged(*runs):
        paths = [str(run.save(tmp_path / f"{n}.json")) for n, run in enumerate(runs)]
        code = main(["report", "--ranks", *paths])
        return code, " ".join("".join(capsys.readouterr()).split())

    return merged


def failing(number, time_s, status="error", **facts):
    return records.rank(number, extra=[records.ended(time_s, status, True, **facts)])


@settings(max_examples=20)
@given(st.permutations(range(4)), st.integers(0, 3), st.booleans())
def test_the_rank_that_waits_least_is_the_straggler_in_any_order(order, slow, is_measured):
    def progress(number):
        waited_s = 0.01 if number == slow else 0.2
        return {"peers_s": waited_s} if is_measured else {"steps_s": 0.04 + waited_s}

    runs = [(str(n), records.rank(n, progress=progress(n))._summary) for n in order]
    found = ranks.gathered(runs).straggler
    assert (found.worker.rank, found.is_measured) == (slow, is_measured)
    assert found.costs_s == pytest.approx(0.19 / 25)


@pytest.mark.parametrize(
    ("progress", "headline"),
    [({"peers_s": 0.02}, "None of the 4 ranks holds"), ({}, "a slower device would not show")],
)
def test_even_ranks_blame_nobody(report, progress, headline):
    assert headline in report(*(records.rank(n, progress=progress) for n in range(4)))[1]


def test_a_lost_peer_is_not_the_first_to_die_whatever_its_clock_says(report):
    code, text = report(
        failing(0, 7.0, error=LOST),
        failing(1, 9.5, error="ValueError: later"),
        failing(2, 9.0, error="ZeroDivisionError: <b>first</b>"),
        failing(3, 6.0, "interrupted"),
    )
    assert code == 0
    assert text.startswith("Rank 2 of 4 died first. It raised `ZeroDivisionError")
    assert "rank 1 failed later" in text
    assert "Ranks 0, 3 only lost a peer" in text


def test_a_missing_rank_is_named_and_is_no_all_clear(report):
    _, text = report(*(failing(n, 7.0, error=LOST) for n in (0, 1, 3)))
    assert "The suspect is rank 2, with no file" in text
    _, text = report(records.rank(0), records.rank(1))
    assert "Only 2 of 4 ranks" in text
    assert "There is no file of ranks 2, 3" in text


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (records.rank(0), "are both rank 0"),
        (records.rank(1, job="two"), "launched separately"),
        (records.rank(1, ranks=2), "one of 2 ranks, and not of 4"),
        (records.rank(9), "is damaged"),
        (records.run(), "a lone process"),
    ],
)
def test_a_repeated_or_foreign_file_is_refused(report, other, message):
    code, text = report(records.rank(0), other)
    assert (code, message in text, "1.json" in text) == (2, True, True)


def tf_config(kind, index):
    cluster = {"chief": ["a:1"], "worker": ["b:1", "c:1"]}
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})}


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({"RANK": "3", "WORLD_SIZE": "8"}, (3, 8)),
        ({"RANK": "0", "WORLD_SIZE": "1"}, None),
        (tf_config("chief", 0), (0, 3)),
        (tf_config("worker", 1), (2, 3)),
        (tf_config("evaluator", 0), None),
        ({"TF_CONFIG": "[", "RANK": "first"}, None),
    ],
)
def test_the_rank_comes_from_the_launcher(environ, expected):
    found = inputs.rank_in(environ)
    assert (found and (found.rank, found.ranks)) == expected


def test_the_rank_goes_before_the_whole_ending(tmp_path):
    assert export.with_infix(tmp_path / "a.b.trace.json", ".rank1").name == "a.b.rank1.trace.json"
