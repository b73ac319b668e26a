"""What earlier releases stored opens whole. The tests of --resume load their snapshots."""

import json

import pytest
from places import DATA

from rnn_profiler_magic import load_run

STORED = DATA / "release-0.1.0"
LATER = [
    f"../release-de1341c/{name}"
    for name in ("keras.json", "torch.json", "keras/record.jsonl", "torch/record.jsonl")
]


def events_in(path):
    if path.suffix == ".json":
        return json.loads(path.read_text())["events"]
    return [json.loads(line) for line in path.read_text().splitlines()[1:]]


def holds(new, old):
    """Whether all of `old` is in `new`, which may have gained fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("name", ["compared.json", "crashed.json", "record.jsonl", *LATER])
def test_every_fact_but_a_needless_log_survives_opening_and_saving(tmp_path, name):
    again = load_run(STORED / name).save(tmp_path / "again.json")
    old = [
        event | {"log": ""} if event.get("status") == "ok" and "log" in event else event
        for event in events_in(STORED / name)
    ]
    assert holds(events_in(again), old)


def test_a_compared_run():
    run = load_run(STORED / "compared.json")
    assert (run.status, run.environment["flavour"]) == ("ok", "keras3-tensorflow")
    assert [verdict.kernel for verdict in run.layers] == ["cudnn", "generic"]
    assert [row.status for row in run.comparison] == ["skipped", "ok", "ok"]
    assert any(step.is_traced for step in run.steps)
    assert "cudnn-fallback" in str(run)


@pytest.mark.parametrize("name", ["crashed.json", "record.jsonl"])
def test_a_crashed_run_offers_its_snapshot(name):
    run = load_run(STORED / name)
    assert (run.status, run.diagnosis.cause, len(run.steps)) == ("crashed", "killed", 6)
    assert "after 2 epochs. To continue from it" in " ".join(str(run).split())


@pytest.mark.parametrize(
    ("name", "steps", "kernels", "finding"),
    [
        ("keras", 18, {"sequential/lstm": "cudnn", "sequential/gru": "generic"}, "cudnn-fallback"),
        ("torch", 30, {"net/lstm": "cudnn", "net/cell": "generic"}, "no-cudnn-kernel"),
    ],
)
def test_a_saved_run_of_the_second_release_keeps_its_verdicts(name, steps, kernels, finding):
    run = load_run(DATA / "release-de1341c" / f"{name}.json")
    assert (run.status, len(run.steps)) == ("ok", steps)
    assert {verdict.path: verdict.kernel for verdict in run.layers} == kernels
    assert {finding, "small-batch"} <= {each.id for each in run.findings}
    assert all(path in str(run) and path in run._repr_html_() for path in kernels)


@pytest.mark.parametrize(("name", "steps"), [("keras", 6), ("torch", 3)])
def test_a_journal_of_the_second_release_keeps_its_crash(name, steps):
    run = load_run(DATA / "release-de1341c" / name / "record.jsonl")
    assert (run.status, run.diagnosis.cause, len(run.steps)) == ("crashed", "killed", steps)
