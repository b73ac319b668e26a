"""Which run folders go, and that nothing else does."""

import os
import threading
from pathlib import Path

import pytest

from rnn_profiler_magic.profiling import pruning, store

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links and modes")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("RNNPROFILE_HOME", str(tmp_path))
    monkeypatch.setattr(pruning, "_WAITING_SECONDS", 60)
    monkeypatch.setattr(pruning, "KEEP_BYTES", 100)
    return tmp_path / "runs"


def filled(folder, *names, size=1, changed_at=None):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).write_bytes(bytes(size))
    if changed_at is not None:
        os.utime(folder, (changed_at, changed_at))
    return folder


def run_folder(*names, notebook="one.ipynb", cell="cell", cell_id=None, **options):
    return filled(store.RunStore(notebook, cell, cell_id).new_folder(), *names, **options)


def prune(notebook="another.ipynb", is_resuming=False):
    """Returns its notes."""
    notes = []
    pruning.Pruning(store.RunStore(notebook, "cell"), notes.append, is_resuming).finish()
    return notes


def existing(*folders):
    return [folder for folder in folders if folder.exists()]


def test_folders_without_a_snapshot_go_by_age_and_count(home):
    running, *plain = (run_folder("record.jsonl") for _ in range(13))
    names = ("record.jsonl", "faults.log", "native.log", "x.partial", "partial.weights.h5")
    run_folder(*names, notebook=None, cell_id="abc", changed_at=0)
    store.beacon_path(running).touch()
    notes = prune()
    store.beacon_path(running).unlink()
    assert (sorted(home.glob("*/*")), notes) == ([running, *plain[2:]], [])
    assert list(home.iterdir()) == [running.parent]


def test_a_folder_of_the_first_release_goes_too(home):
    name = "0123456789ab/1700000000000000-0123456789ab-4321-ab_12cde"
    folder = filled(home / name, "record.jsonl", changed_at=0)
    prune()
    assert not folder.exists()


@pytest.mark.parametrize("name", ["snapshot.weights.h5", "snapshot.pt", "snapshot.ckpt"])
def test_no_snapshot_goes_for_its_age_or_count(name):
    folders = [run_folder(name, changed_at=0) for _ in range(15)]
    assert prune() == []
    assert all((folder / name).exists() for folder in folders)


def test_beyond_the_size_each_cells_latest_snapshot_is_the_last_to_go_and_a_note_names_the_rest():
    only = run_folder("snapshot.pt", cell="other", size=40, changed_at=1)
    first, second, third, newest = (
        run_folder("snapshot.pt", size=50, changed_at=n) for n in (2, 3, 4, 5)
    )
    (note,) = prune()
    assert existing(only, first, second, third, newest) == [only, third, newest]
    assert "2 earlier runs" in note
    assert [str(x) in note for x in (only, first, second, third)] == [False, True, True, False]


def test_a_huge_snapshot_stays_while_it_may_be_wanted_and_never_pushes_small_ones_out():
    small = run_folder("snapshot.pt", cell="other", changed_at=1)
    earlier, later = (run_folder("snapshot.pt", size=500, changed_at=n) for n in (2, 3))
    newest = run_folder("snapshot.pt", notebook="two.ipynb", size=500)
    folders = (small, earlier, later, newest)
    assert (prune("one.ipynb", is_resuming=True), existing(*folders)) == ([], [*folders])
    prune("one.ipynb")
    assert existing(*folders) == [small, later, newest]
    prune()
    assert existing(*folders) == [small, newest]


def test_the_users_own_folders_stay_whatever_they_hold(home):
    ours = run_folder()
    names = [
        *(f"lstm/2020-01-{day:02}-0900" for day in range(1, 14)),
        f"kept/{ours.name}",
        f"{ours.parent.name}/{ours.name}-copy",
        f"{ours.parent.name}/a-b-c-d",
    ]
    files = ("record.jsonl", "snapshot.pt")
    for name in names:
        filled(home / name, *files, size=500, changed_at=0)
    filled(home / "abcdefabcdef", changed_at=0)
    filled(home / "logs" / "a-b-c-d", "record.jsonl", changed_at=0)
    before = sorted(home.rglob("*"))
    assert (prune(), sorted(home.rglob("*"))) == ([], before)


def test_what_the_user_has_put_into_a_run_folder_stays():
    folder = run_folder("record.jsonl", "best.pt")
    filled(folder / "snapshot.old", "record.jsonl")
    os.utime(folder, (0, 0))
    prune()
    assert sorted(x.relative_to(folder).as_posix() for x in folder.rglob("*")) == [
        "best.pt",
        "snapshot.old",
        "snapshot.old/record.jsonl",
    ]


@posix_only
def test_links_are_neither_followed_nor_removed(home, tmp_path):
    folder = run_folder()
    outside = filled(tmp_path / "outside" / folder.name, "record.jsonl", changed_at=0)
    links = {
        home / "abcdefabcdef": outside.parent,
        folder.with_name("1" + folder.name[1:-8] + "linklink"): outside,
        folder / "record.jsonl": outside / "record.jsonl",
    }
    for link, target in links.items():
        link.symlink_to(target)
    os.utime(folder, (0, 0))
    prune()
    assert existing(*links) == [*links]


@posix_only
def test_the_modes_of_the_users_folders_stay(home):
    filled(home).chmod(0o775)
    folder = run_folder()
    prune()
    assert [x.stat().st_mode & 0o777 for x in (home, folder)] == [0o775, 0o700]


def test_a_snapshot_that_cannot_be_removed_is_not_said_to_be_gone(monkeypatch):
    old, _ = (run_folder("snapshot.pt", size=500, changed_at=n) for n in (1, 2))

    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(Path, "unlink", refuse)
    assert f"could not be removed: {old}" in prune()[-1]


def test_a_slow_drive_holds_nothing_up_and_no_snapshot_goes_unsaid(monkeypatch):
    old, _ = (run_folder("snapshot.pt", size=500, changed_at=n) for n in (1, 2))
    plain = run_folder("record.jsonl", changed_at=0)
    answers, scandir, notes = threading.Event(), os.scandir, []
    monkeypatch.setattr(os, "scandir", lambda path: answers.wait() and scandir(path))
    monkeypatch.setattr(pruning, "_WAITING_SECONDS", 0)
    work = pruning.Pruning(store.RunStore("another.ipynb", "cell"), notes.append)
    work.finish()
    answers.set()
    work._thread.join()
    assert (existing(old, plain), notes) == ([old], [])
