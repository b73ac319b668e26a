"""What a real run leaves on the drive, and what it takes away. Every token is made up."""

import pytest

from rnn_profiler_magic import load_run

LEAKS = """
note = "{padding} hf_Fake0Fake1Fake2Fake3Fake4Fake5"
import os, subprocess, sys
os.environ["SERVICE_KEY"] = value = "-".join(["Fake", "in", "the", "child"])
subprocess.run([sys.executable, "-c", "import os, sys; sys.exit('sent ' + os.getenv('SERVICE_KEY'))"])
del os.environ["SERVICE_KEY"]
"""


def saved_text(kernel):
    files = [*kernel.folder.glob("run.*"), *kernel.folder.glob("home/runs/*/*/*")]
    assert len(files) >= 2
    return "".join(path.read_text("utf-8") for path in files)


@pytest.mark.parametrize(
    ("last_line", "has_log"),
    [("pass", False), ("raise OSError(value)", False), ("os.abort()", True)],
)
def test_no_secret_is_saved_and_the_cells_own_output_is_unchanged(bare_kernel, last_line, has_log):
    cell = LEAKS.format(padding="." * 58) + last_line
    reply = bare_kernel.attempt(f"%%rnnprofile --save run.json{cell}")
    assert "sent Fake-in-the-child" in reply.stderr
    assert ("Fake-in-the-child" in reply.traceback) is ("raise" in last_line)
    text = saved_text(bare_kernel) + reply.html + reply.report
    assert ("Fake0" in text, "Fake-in" in text, "sent [redacted]" in text) == (
        False,
        False,
        has_log,
    )


def test_an_answer_to_getpass_is_not_saved(bare_kernel):
    kernel = bare_kernel
    kernel.start("%%rnnprofile --save run.json\nimport getpass\nraise OSError(getpass.getpass())")
    kernel.client.get_stdin_msg(timeout=60)
    kernel.client.input("Fake answer")
    assert "Fake answer" in kernel.wait().traceback
    assert "Fake answer" not in saved_text(kernel)


def test_the_report_and_the_saved_run_name_a_snapshot_that_was_pruned(bare_kernel):
    kernel = bare_kernel
    kernel.run("""
        from rnn_profiler_magic.profiling import pruning, store
        pruning.KEEP_BYTES, pruning._WAITING_SECONDS = 10**6, 60
        old, new = (store.RunStore("other.ipynb", "").new_folder() for _ in range(2))
        for folder in (old, new):
            (folder / "snapshot.pt").write_bytes(bytes(2 * 10**6))
    """)
    reply = kernel.run("%%rnnprofile --save run.json\npass")
    name, *exist = kernel.eval("old.name, old.exists(), new.exists()")
    assert (name in reply.html, exist) == (True, [False, True])
    assert name in load_run(kernel.folder / "run.json").notes[0]
