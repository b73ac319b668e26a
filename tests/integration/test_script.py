"""`rnnprofile run train.py` behaves as `python train.py` does: its streams, signals and exit."""

import contextlib
import gzip
import os
import signal
import subprocess
import sys
import textwrap

import h5py
import psutil
import pytest
from kernels import eventually

from rnn_profiler_magic import load_run

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")
MAIN = "from rnn_profiler_magic.frontends.cli.main import main; raise SystemExit(main())"
WITHOUT_FORK_SERVER = (
    "from rnn_profiler_magic.guard.parent import launch; launch.USES_FORK_SERVER = False; "
)


@pytest.fixture
def start(tmp_path):
    def started(source, *options, arguments=(), before="", **popen):
        (tmp_path / "train.py").write_text(textwrap.dedent(source))
        words = ["run", "--save", "run.json", *options, "train.py", *arguments]
        process = subprocess.Popen(
            [sys.executable, "-c", before + MAIN, *words],
            cwd=tmp_path,
            env={**os.environ, "RNNPROFILE_HOME": str(tmp_path / "home")},
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | popen,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    with contextlib.ExitStack() as stack:
        yield started


def ending(process, folder):
    return process.wait(30), load_run(folder / "run.json").status


def test_files_that_any_module_leaves_open_are_closed(start, tmp_path):
    (tmp_path / "logs.py").write_text(
        "import gzip, h5py\n"
        "raw, packed, table = open('raw', 'wb'), gzip.open('gz', 'wt'), h5py.File('h5', 'w')"
    )
    process = start("""
        import logs, threading
        logs.raw.write(b"raw")
        logs.table["loss"] = [1, 2]
        threading.Timer(0.1, logs.packed.write, ["late"]).start()
    """)
    assert ending(process, tmp_path) == (0, "ok")
    assert (tmp_path / "raw").read_bytes() == b"raw"
    assert gzip.decompress((tmp_path / "gz").read_bytes()) == b"late"
    with h5py.File(tmp_path / "h5") as table:
        assert list(table["loss"]) == [1, 2]


@posix_only
@pytest.mark.parametrize("before", ["", WITHOUT_FORK_SERVER], ids=["forked", "fresh"])
def test_bytes_and_arguments_pass_unchanged(start, tmp_path, before):
    source = """
        import os, sys
        sys.stdout.buffer.write(os.read(0, 1) + open("/dev/stdin", "rb", 0).read(1))
        sys.stdout.flush()
        os.system("echo shell")
        print(sys.stdin.read(2), input(), sys.argv[1:], flush=True)
        sys.stderr.buffer.write(b"\\xfd")
        sys.stderr.flush()
        os._exit(0)
    """
    process = start(source, arguments=["--", "-x", "--"], before=before)
    stdout, stderr = process.communicate(b"\xff\xfeabcd\n")
    assert stdout == b"\xff\xfeshell\nab cd ['--', '-x', '--']\n"
    assert stderr.startswith(b"\xfd\n")
    assert ending(process, tmp_path) == (0, "ok")


@posix_only
def test_each_stream_knows_whether_it_is_a_terminal(start):
    ours, theirs = os.openpty()
    source = "import sys\nprint([x.isatty() for x in (sys.stdin, sys.stdout, sys.stderr)])"
    process = start(source, "--quiet", stdin=theirs, stderr=theirs)
    assert process.communicate()[0] == b"[True, False, True]\n"
    os.close(ours)
    os.close(theirs)


def test_a_timeout_holds_during_input_and_when_it_is_caught(start, tmp_path):
    source = """
        try:
            input()
        except KeyboardInterrupt:
            open("saved", "w").close()
    """
    process = start(source, "--timeout", "2")
    assert ending(process, tmp_path) == (124, "timeout")
    assert b"reached its --timeout" in process.stderr.read()
    assert (tmp_path / "saved").exists()


def test_a_closed_pipe_raises_in_the_script(start, tmp_path):
    source = """
        try:
            while True:
                print("line")
        finally:
            open("saved", "w").close()
    """
    process = start(source, stderr=subprocess.STDOUT)  # so that the report has nowhere to go
    assert process.stdout.readline().strip() == b"line"
    process.stdout.close()
    assert ending(process, tmp_path) in [(1, "error"), (120, "error")]  # 120: a last flush failed
    assert (tmp_path / "saved").exists()


@posix_only
def test_signals_reach_the_scripts_handlers(start, tmp_path):
    process = start("""
        import signal, sys, time
        def pre_empted(*_):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(0.2)
            sys.exit(0)
        signal.signal(signal.SIGTERM, pre_empted)
        signal.signal(signal.SIGUSR1, lambda *_: print("warned"))
        print("ready")
        time.sleep(20)
        sys.exit(9)
    """)
    process.stdout.readline()
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.readline() == b"warned\n"
    command = psutil.Process(process.pid)
    for each in [command, *command.children(recursive=True)]:  # as a scheduler does
        each.terminate()
    assert ending(process, tmp_path) == (0, "interrupted")  # not "ok", which removes snapshots


@posix_only
def test_ctrl_z_stops_the_script_and_sigterm_ends_it(start, tmp_path):
    source = "import os, time\nprint(os.getpid())\ntime.sleep(20)"
    process = start(source, "--on-crash", "continue", process_group=0)
    both = [psutil.Process(int(process.stdout.readline())), psutil.Process(process.pid)]
    process.send_signal(signal.SIGTSTP)
    assert eventually(lambda: all(x.status() == psutil.STATUS_STOPPED for x in both), 5)
    process.send_signal(signal.SIGCONT)
    assert eventually(lambda: all(x.status() != psutil.STATUS_STOPPED for x in both), 5)
    process.terminate()
    assert ending(process, tmp_path) == (143, "interrupted")
