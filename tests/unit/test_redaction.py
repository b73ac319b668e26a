"""Secrets stay out of what is saved, and ordinary text stays as it is. Every token is made up."""

import json
import os
import string

import pytest
import records
from hypothesis import given, settings
from hypothesis import strategies as st
from places import DATA

from rnn_profiler_magic import Run, load_run
from rnn_profiler_magic.common import faults, redaction
from rnn_profiler_magic.common.redaction import MARK, redact
from rnn_profiler_magic.guard.parent.native_log import NativeLog
from rnn_profiler_magic.record import events as e
from rnn_profiler_magic.record.record import Record

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs modes")
BODY = "Fake0Fake1Fake2Fake3Fake4Fake5"
PREFIXES = ["hf_", "sk-", "sk-proj-", "sk-ant-api03-", "ghp_", "github_pat_", "glpat-", "AIza"]
PREFIXES += ["ya29.", "xoxb-", "wandb_v1_", "eyJ", "sk_live_"]
# The secret stands in place of the §.
PLACES = [
    "https://§@example.invalid/repo.git",
    "postgresql://§@db.invalid:5432/runs",
    "GET /v1?page=2&token=§&sort=up",
    "https://example.invalid/blob?sv=1&sig=§",
    "https://example.invalid/x?X-Amz-Signature=§",
    "curl -H 'Authorization: §' example.invalid",
    "{'Authorization': '§', 'Accept': 'json'}",
    "Cookie: §",
    "sent Bearer §, and got 401",
    "X-Api-Key: §",
    'api_key = "§"',
    'key: str = "§"',
    "login(token='§', add=True)",
    'os.environ["SERVICE_TOKEN"] = "§"',
    'os.environ.setdefault("SERVICE_KEY", "§")',
    "export DB_PASSWORD=§; train",
    "aws_secret_access_key = §",
    '{"clientSecret": "§", "id": 3}',
    '{\\"password\\": \\"§\\"}',
    "tool --api-key § --fast",
    "Command '['tool', '--password', '§']' returned 1",
    "+ curl -s -u § example.invalid",
    "https://hooks.slack.com/services/§",
]
ORDINARY = [
    "tokenizer = Tokenizer(num_words=10000, oov_token='<unk>')",
    "max_tokens=100, num_tokens: 123456789, tokens=4096, token_ids=[1, 2], token: 17",
    "TOKENIZERS_PARALLELISM=false PAD_TOKEN=<pad> SORT_KEY=val_loss PWD=/home/me",
    "pad_token='[PAD]', eos_token=\"<|endoftext|>\", --pad_token <pad> --max-tokens 100",
    "token = 'antidisestablish'; key='bidirectional_1/forward_lstm_12/kernel:0'",
    "KeyError: 'lstm_12345678a9'",
    "sorted(rows, key=len); key = jax.random.key(0); forward_pass=True",
    "api_key = os.environ['NAME']; password = getpass(); secret = stored; api_key=None",
    "columns = ['password', 'username']",
    "pip install sk-learn-contrib-lightning-extras; hf_hub_download(task-0123456789abcdefghijklm)",
    "commit 0123456789abcdef0123456789abcdef01234567 at https://example.invalid:8080/a@b",
    "GPU-01234567-89ab-cdef-0123-456789abcdef, Key hash: 1234567890123456789",
    "from /home/me/secret/runs/0123456789ab/1700000000000000-0123456789ab-7-.a1b2c3d4/snapshot.pt",
    "the bearer of bad news",
]


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(redaction, "_known", set())


@pytest.mark.parametrize("place", PLACES)
def test_a_secret_is_known_by_its_place(place):
    secret = f"me:{BODY}" if "@" in place or "-u" in place else BODY
    assert redact(place.replace("§", secret)) == place.replace("§", MARK)


@pytest.mark.parametrize(
    "token", [*(x + BODY for x in PREFIXES), "AKIA" + "FAKE" * 4, f"eyJ{BODY}.{BODY}.{BODY}"]
)
@pytest.mark.parametrize("before", ["refused ", "\\n", "%20", "\x1b[31m"])
def test_a_token_is_known_by_its_shape(before, token):
    assert redact(f"{before}{token} twice") == f"{before}{MARK} twice"


def test_a_password_may_be_anything_and_a_key_of_wandb_needs_its_context():
    assert redact(r"password='a b\'c', next") == f"password='{MARK}', next"
    assert redact("wandb login " + "fa4e" * 10) == f"wandb login {MARK}"


@pytest.mark.parametrize("gap", ["\n", "\\n", "\n    "])
@pytest.mark.parametrize("part", [slice(None), slice(3), slice(2, None)])
def test_a_private_key_goes_even_if_one_end_is_missing(gap, part):
    begin, end = (f"-----{x} RSA PRIVATE KEY-----" for x in ("BEGIN", "END"))
    key = gap.join([begin, BODY, BODY + "+/", BODY, "Fa==", end][part])
    assert redact(f"read: {key}\nCheck failed") == f"read: {MARK}\nCheck failed"


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_stays(text, monkeypatch):
    harmless = {
        "TOKENIZERS_PARALLELISM": "false",
        "MAX_TOKENS": "123456789",
        "EOS_TOKEN": "<|endoftext|>",
        "SORT_KEY": "val_loss",
        "GOOGLE_APPLICATION_CREDENTIALS": "/home/me/secret",
        "USE_AUTH_TOKEN": "True",
        "DB_PASSWORD": "random",
    }
    for name, value in harmless.items():
        monkeypatch.setenv(name, value)
    assert redact(text) == text


def test_the_value_of_a_secret_variable_goes_wherever_it_stands_and_after_it_is_unset(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "made up;1")
    assert redact("tool -pmade up;1, /x/made%20up%3B1") == f"tool -p{MARK}, /x/{MARK}"
    monkeypatch.delenv("SERVICE_TOKEN")
    assert redact("password=made up;1") == f"password={MARK}"


def test_only_secret_variables_are_told_of(monkeypatch):
    monkeypatch.setattr(os, "putenv", os.putenv)
    told = []
    redaction.watch_environment(told.append)
    monkeypatch.setenv("SERVICE_KEY", "made-up-1")
    monkeypatch.setenv("RUN_NAME", "made-up-2")
    assert told == ["made-up-1"]


@settings(max_examples=150)
@given(
    st.sampled_from(ORDINARY),
    st.sampled_from([*PLACES[2:-2], *(x + "§" for x in PREFIXES)]),
    st.text(string.ascii_letters + string.digits, min_size=20, max_size=60).map("Q7".__add__),
    st.text(string.punctuation + " \nkey", max_size=30),
)
def test_no_secret_survives_among_other_text_and_a_second_pass_changes_nothing(
    before, place, secret, after
):
    once = redact(f"{before}\n{place.replace('§', secret)}\n{after}")
    assert once.startswith(before)
    assert secret[-12:] not in once.removeprefix(before)
    assert redact(once) == once


@pytest.mark.parametrize(
    "piece",
    ["a", "a-", " ", "key=", "key='", 'key=\\"', "--key ", "://a", "sk-", "eyJ", "bearer ", "1"],
)
def test_a_long_repetitive_text_ends(piece):
    """Quadratic work on this would run into the timeout of the tests."""
    assert redact(f"PRIVATE KEY {piece * (400_000 // len(piece))}\nthe end").endswith("\nthe end")


def crashed(text):
    log = f"F0000 x.cc:1] Check failed: {text}"
    ended = records.ended(position=e.Position("training"), returncode=-6, log=log, user_line=text)
    return [e.Note(1.0, text), e.Stalled(2.0, 60.0, text), e.Retried(3.0, ended), ended]


@pytest.mark.parametrize("ending", ["json", "html", "csv", "trace.json"])
def test_no_saved_file_holds_a_secret_of_an_older_file(tmp_path, ending):
    old = records.run(extra=crashed("§")).save(tmp_path / "old.json")
    old.write_text(old.read_text().replace("\\u00a7", f"hf_{BODY}"))
    run = load_run(old)
    assert BODY not in run.save(tmp_path / f"new.{ending}").read_text("utf-8") + str(run)
    assert run.diagnosis.evidence[0].endswith(f"Check failed: {MARK}")


def test_a_snapshots_path_stays_exact():
    path = "/data/password=1/snapshot.weights.h5"
    assert repr(path) in str(records.run(extra=[e.SnapshotSaved(1, path, 1, 1, 0), *crashed("")]))


def test_the_stored_crash_keeps_its_whole_log():
    events = json.loads((DATA / "release-0.1.0" / "crashed.json").read_text())["events"]
    (log,) = (event["log"] for event in events if "log" in event)
    assert redact(log) == log


@pytest.mark.parametrize(
    ("status", "error", "is_kept"),
    [
        ("ok", None, False),
        ("interrupted", "KeyboardInterrupt", False),
        ("error", "ValueError: no", False),
        ("error", "InternalError: Graph execution error", True),
        ("crashed", None, True),
    ],
)
def test_a_log_is_saved_only_for_a_diagnosis(tmp_path, status, error, is_kept):
    log = "E cuda_dnn.cc:1] Could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR"
    run = records.run(extra=[records.ended(9.0, status, True, error=error, log=log)])
    for name in ("run.json", "run.html"):
        assert ("cuda_dnn.cc" in run.save(tmp_path / name).read_text("utf-8")) is is_kept


@pytest.mark.parametrize("total_s", [0.4, 9.0])
def test_slow_code_is_saved_only_if_the_report_shows_it(tmp_path, total_s):
    lines = e.LinesSampled(0.4, (("line 2: load(private_table)", 0.2),))
    started = e.Started(0.0, "2026-01-01T00:00:00+00:00", True, "auto", 0.25)
    began = e.PhaseBegan(0.0, "running the cell")
    run = Run(Record([started, began, lines, records.ended(total_s, "ok", True)]))
    is_saved = "private_table" in run.save(tmp_path / "run.json").read_text()
    assert is_saved == ("private_table" in str(run)) == (total_s > 1)


def test_a_fault_is_redacted_before_it_is_cut(tmp_path):
    faults.log_to(str(tmp_path / "faults.log"))
    words = faults.handle(ValueError("." * 275 + f"hf_{BODY}"), is_expected=True)
    faults.log_to(None)
    assert "Fake" not in words + (tmp_path / "faults.log").read_text()


@pytest.mark.parametrize("length", [3990, 65536 - 10])
def test_a_long_line_of_the_log_leaks_no_half_of_a_token_and_is_shown_whole(tmp_path, length):
    line, shown = "." * length + f"hf_{BODY} end\n", []
    (tmp_path / "log").write_bytes(line.encode())
    log = NativeLog(os.open(tmp_path / "log", os.O_RDONLY), shown.append)
    log.thread.join()
    assert ("Fake" in log.text(), "".join(shown)) == (False, line)


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_over_a_file_keeps_its_mode(tmp_path, mode):
    (tmp_path / "plain").touch()
    path = records.run().save(tmp_path / "run.json")
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(mode)
    assert records.run().save(path).stat().st_mode & 0o777 == mode
