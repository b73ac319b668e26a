"""Where a cell runs: under the guard if that is exact, and else in the kernel, with the reason."""

import shutil
import textwrap
from pathlib import Path

import pytest
from kernels import SETUP as WITH_KERAS
from kernels import eventually
from parity import assert_same

pytestmark = pytest.mark.core
SETUP = "import os, sys, time, numpy as np\nfrom rnn_profiler_magic import last_run"
CONNECTED = """
import sqlite3, types
store = types.SimpleNamespace(parts={"db": [sqlite3.connect(":memory:")]})
def helper():
    return store
"""


@pytest.fixture
def kernel(light_kernel):
    light_kernel.reset()
    light_kernel.run(SETUP)
    yield light_kernel
    assert light_kernel.leftovers() == []


# An earlier cell, the profiled one, a part of the reason, and what holds afterwards.
IN_THE_KERNEL = {
    "a connection": (CONNECTED, "n = len(helper().parts)", "store.parts['db'][0]", "n == 1"),
    "a new transaction": (
        "import sqlite3",
        "db = sqlite3.connect(':memory:'); db.execute('create table t(x)'); db.execute('insert into t values (1)')",
        "sqlite3.connect",
        "db.commit() or db.execute('select * from t').fetchall() == [(1,)]",
    ),
    "what cannot be rebuilt": (
        "class Fragile:\n    def __reduce__(self): return int, ('not a number',)\n"
        "thing = Fragile(); thing.link = __import__('sqlite3').connect(':memory:')",
        "same = thing",
        "`thing` (Fragile)",
        "same is thing",
    ),
    "a set's order": (
        "chars = set('abcdefg')",
        "order = list(chars)",
        "`sorted`",
        "order == list(chars)",
    ),
    "a new set's order": (
        "text = 'abcdefg'",
        "order = list(set(text))",
        "`sorted`",
        "order == list(set(text))",
    ),
    "the hash of a text": ("", "bucket = hash('fox')", "another number", "bucket == hash('fox')"),
    "a generator that sees the cell's variable": (
        "scale = 1\ndef batches():\n    while True: yield scale\nsource = batches()",
        "scale = 10; seen = next(source)",
        "`scale`",
        "seen == 10",
    ),
    "a new generator": (
        "",
        "pending = (n for n in range(3)); next(pending)",
        "iterator",
        "next(pending) == 1",
    ),
    "a frame on an array": (
        "import pandas as pd; array = np.zeros((3, 2)); frame = pd.DataFrame(array, copy=False)",
        "array += 1; total = frame.to_numpy().sum()",
        "share memory",
        "total == 6",
    ),
    "a thread of the kernel": (
        "import threading; stats = {}\ndef watch():\n    while not stats: time.sleep(0.01)\n"
        "watcher = threading.Thread(target=watch); watcher.start()",
        "stats['done'] = True",
        "thread",
        "watcher.join() is None",
    ),
    "a kept executor": (
        "from concurrent.futures import ThreadPoolExecutor",
        "pool = ThreadPoolExecutor(1)",
        "could not come back",
        "(pool.submit(abs, -1).result(), pool.shutdown()) == (1, None)",
    ),
    "a magic": (
        "",
        "%alias_magic clock time",
        "%alias_magic",
        "bool(get_ipython().find_line_magic('clock'))",
    ),
    "await": (
        "import asyncio; later = asyncio.get_event_loop().create_future(); later.set_result(7)",
        "await asyncio.sleep(0.01); answer = await later",
        "event loop",
        "answer == 7",
    ),
}


@pytest.mark.parametrize("name", IN_THE_KERNEL)
def test_a_cell_that_might_differ_runs_once_in_the_kernel_and_says_why_first(kernel, name):
    before, cell, reason, afterwards = IN_THE_KERNEL[name]
    kernel.run(before)
    reply = kernel.run(f"%%rnnprofile -o run\nprint(os.getpid(), file=sys.stderr)\n{cell}")
    said, pid = reply.stderr.splitlines()
    assert said.startswith("Not guarded, because ") and reason in said
    assert said.endswith(". A crash would end the kernel; snapshots are on.")
    assert (int(pid), reason in reply.report) == (kernel.process.pid, True)
    assert kernel.eval(f"run.is_guarded, run.notes, bool({afterwards})") == (False, [], True)


@pytest.mark.parametrize(
    "cell",
    [
        "vocabulary = {c: n for n, c in enumerate(sorted(set('abcabc')))}",
        "kept = [word for word in ['a', 'b'] if word not in stop]; count = len(set(kept))",
        "total = sum(n for n in range(3)); first = next(iter([1]))",
        "total = frame.to_numpy().sum() + array.sum()",
        "with open('log.txt', 'w') as log: log.write('one')",
        "%time total = array.sum()\n!true",
    ],
)
def test_what_only_resembles_those_is_guarded(kernel, cell):
    kernel.run(f"stop = {{'a', 'the'}}\n{CONNECTED}\n{IN_THE_KERNEL['a frame on an array'][0]}")
    assert kernel.run(f"%%rnnprofile\n{cell}").stderr == ""
    assert kernel.eval("last_run().is_guarded, last_run().notes") == (True, [])


@pytest.mark.parametrize(
    "option", ["--guard", "--device cpu", "--max-memory 9G", "--on-crash raise"]
)
def test_insisting_refuses_what_is_known_to_differ(kernel, option):
    kernel.run(CONNECTED)
    reply = kernel.attempt(f"%%rnnprofile -o run {option}\nprint('ran')\nhelper()")
    assert (reply.error, reply.stdout, kernel.eval("run.status")) == ("CellNotStarted", "", "error")
    assert "store.parts['db'][0]` (sqlite3.Connection)" in reply.traceback


def test_what_cannot_come_back_raises_on_any_use_and_the_rest_returns(kernel):
    kernel.run("results = {}")
    reply = kernel.run("""
        %%rnnprofile --quiet --guard
        import sqlite3
        results.update(score=3, link=sqlite3.connect(":memory:"))
        pending = (n for n in range(3))
        next(pending)
    """)
    assert "Guarded as asked, but the result may differ from a plain cell's" in reply.report
    assert "`results['link']` (sqlite3.Connection) could not come back" in reply.report
    assert kernel.eval("results['score'], last_run().is_guarded") == (3, True)
    for use in ("next(pending)", "results['link'].commit()", "bool(pending)", "pending + 1"):
        assert "could not cross" in kernel.attempt(use).traceback


LIBRARY = """
_level = 0
def set_level(level):
    global _level
    _level = level
def level(): return _level
"""


def install(folder, name, source):
    """As `pip install --target` leaves it."""
    (info := folder / f"{name}-1.0.dist-info").mkdir(parents=True)
    (info / "RECORD").write_text(f"{name}.py,,\n")
    (folder / f"{name}.py").write_text(source)


def test_a_library_is_known_wherever_it_is_installed_and_a_module_beside_it_is_the_users(kernel):
    install(kernel.folder / "target", "stateful", LIBRARY)
    (kernel.folder / "target" / "mine.py").write_text(LIBRARY)
    (kernel.folder / "target" / "wrapper.py").write_text("import stateful")
    kernel.run("sys.path.append(os.path.abspath('target'))")
    for cell in ("import wrapper", "import stateful; stateful.set_level(2)", "stateful.level()"):
        assert "because this cell uses stateful." in kernel.run(f"%%rnnprofile\n{cell}").stderr
    kernel.run("%%rnnprofile\nimport mine; mine.set_level(3)")
    assert kernel.eval("last_run().is_guarded, stateful.level(), mine.level()") == (True, 2, 3)


def test_a_tested_library_on_pythonpath_is_guarded(new_kernel, tmp_path):
    import ipywidgets

    home = Path(ipywidgets.__file__).parent
    for folder in (home, *home.parent.glob("ipywidgets-*.dist-info")):
        shutil.copytree(folder, tmp_path / "target" / folder.name)
    kernel = new_kernel(PYTHONPATH=str(tmp_path / "target"))
    kernel.run(
        f"%load_ext rnn_profiler_magic\n{SETUP}\nimport ipywidgets; bar = ipywidgets.IntProgress()"
    )
    kernel.run("%%rnnprofile\nbar.value = 3")
    assert kernel.eval("'target' in ipywidgets.__file__, bar.value, last_run().is_guarded") == (
        True,
        3,
        True,
    )


@pytest.mark.parametrize(
    "fault",
    [
        "from rnn_profiler_magic.crossing.packing import Packer; Packer.finish = None",
        "class Fatal:\n    def __reduce__(self): return os.abort, ()\n"
        "data = Fatal(); data.link = __import__('sqlite3').connect(':memory:')",
    ],
    ids=["in the kernel", "in the child"],
)
def test_a_failed_hand_over_sends_the_cell_to_the_kernel(new_kernel, fault):
    kernel = new_kernel(RNNPROFILE_DEBUG="0")
    kernel.run(f"%load_ext rnn_profiler_magic\n{SETUP}\ndata = 1\n{fault}")
    reply = kernel.run("%%rnnprofile\nprint('ran', bool(data))")
    assert (reply.stdout, kernel.eval("last_run().status")) == ("ran True\n", "ok")
    assert "Not guarded, because the hand-over failed" in reply.stderr
    assert kernel.leftovers() == []


def test_a_cell_that_crashes_in_its_first_line_does_not_run_again(kernel):
    reply = kernel.attempt("%%rnnprofile\nprint('ran', flush=True); os.abort()")
    assert (reply.error, reply.stdout) == ("CellCrashed", "ran\n")


SLOW_WRITER = """
import subprocess, threading
from concurrent.futures import ThreadPoolExecutor
def save(name, seconds=0.7):
    with open(name, "w") as file:
        time.sleep(seconds)
        file.write("whole")
"""


@pytest.mark.parametrize(
    "cell",
    [
        "threading.Thread(target=save, args=('saved',)).start()",
        "ThreadPoolExecutor(1).submit(save, 'saved');",
        "subprocess.Popen('sleep 0.7; printf whole > saved', shell=True);",
        "os.system('(sleep 0.7; printf whole > saved) & true');",
    ],
)
def test_the_child_waits_visibly_for_what_the_cell_has_started(kernel, cell):
    (kernel.folder / "saved").unlink(missing_ok=True)
    kernel.run(SLOW_WRITER)
    reply = kernel.run(f"%%rnnprofile\n{cell}")
    assert "Waiting for what the cell has started" in reply.stderr
    assert (kernel.folder / "saved").read_text() == "whole"


def test_an_interrupt_ends_that_wait_keeps_the_work_and_names_the_loss(kernel):
    kernel.run(SLOW_WRITER)
    kernel.start(
        "%%rnnprofile\ndone = 1; threading.Thread(None, save, 'writer', ('never', 99)).start()"
    )
    kernel.wait(until=lambda reply: "Waiting for" in reply.stderr)
    kernel.interrupt()
    reply = kernel.wait()
    assert (reply.error, kernel.eval("done")) == ("KeyboardInterrupt", 1)
    assert "cut short the thread `writer`" in reply.report


def test_a_cell_that_awaits_can_be_interrupted_and_shows_its_value(kernel):
    kernel.start(
        "%%rnnprofile\nimport asyncio\nprint('waiting', flush=True)\nwhile True: await asyncio.sleep(0.05)"
    )
    kernel.wait(until=lambda reply: "waiting" in reply.stdout)
    kernel.interrupt()
    assert kernel.wait().error in ("CancelledError", "KeyboardInterrupt")
    assert kernel.eval("last_run().status") == "interrupted"
    assert kernel.run("%%rnnprofile --in-process\nawait asyncio.sleep(0, 7)").value == "7"


DATA = "import tensorflow as tf\nrows = tf.data.Dataset.from_tensor_slices((x, y))\n"
STATE_INSIDE_TENSORFLOW = {
    "a random op in a traced function": [
        "import tensorflow as tf\n@tf.function\ndef draw(): return tf.random.uniform(())",
        *(f"#! in the kernel\n{name} = draw()" for name in ("first", "second")),
    ],
    "a shuffle that is cached": [
        f"{DATA}data = rows.shuffle(48).batch(8).cache(); model = sequential(layers.Flatten())",
        "#! in the kernel\nhistory = model.fit(data, epochs=2, verbose=0)",
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STATE_INSIDE_TENSORFLOW)
def test_state_inside_tensorflow(shared_kernel, name):
    assert_same(shared_kernel, *STATE_INSIDE_TENSORFLOW[name])


PATCHES = """
def patches():
    # Each function or wrapper of ours that a framework's class or module holds.
    modules = [x for name, x in sys.modules.copy().items() if name.split(".")[0] in ("keras", "tensorflow")]
    owners = modules + [x for module in modules for x in vars(module).copy().values() if issubclass(type(x), type)]
    def is_ours(value):
        value = value._self_wrapper if "FunctionWrapper" in type(value).__name__ else value
        value = value.func if type(value).__name__ == "partial" else value
        return type(value) is type(patches) and "rnn_profiler_magic" in value.__code__.co_filename
    return sorted({name for owner in owners for name, value in vars(owner).copy().items() if is_ours(value)})
def state():
    shell = get_ipython()
    hooks = [*sys.meta_path, *shell.input_transformers_post, *shell.events.callbacks["post_run_cell"]]
    return patches(), dict(os.environ), sorted(vars(shell.compile)), str([x for x in hooks if "rnn_prof" in repr(x)])
"""


@pytest.mark.slow
def test_importing_patches_nothing_and_unloading_undoes_every_patch(new_kernel):
    kernel = new_kernel()
    kernel.run(f"import os, sys, keras, numpy as np\n{textwrap.dedent(PATCHES)}")
    before = kernel.eval("state()")
    kernel.run("import rnn_profiler_magic; from rnn_profiler_magic import check, fix")
    assert kernel.eval("state()") == before
    kernel.run("%load_ext rnn_profiler_magic")
    standing = kernel.eval("patches()")
    assert standing
    kernel.run("""
        %%rnnprofile --in-process
        model = keras.Sequential([keras.Input((2, 1)), keras.layers.GRU(1)]); model.compile("sgd", "mse")
        model.fit(np.ones((4, 2, 1)), np.ones(4), verbose=0); inside = patches()
    """)
    assert kernel.eval("'fit' in inside, patches()") == (True, standing)
    kernel.run("%unload_ext rnn_profiler_magic")
    assert kernel.eval("state()") == before
    assert eventually(lambda: not kernel.process.children())


@pytest.mark.slow
def test_the_trace_adds_no_line_to_a_cell_in_the_kernel(new_kernel):
    kernel = new_kernel()
    kernel.run(f"%load_ext rnn_profiler_magic\n{WITH_KERAS}\nmodel = sequential(layers.GRU(2))")
    reply = kernel.run("""
        %%rnnprofile --in-process
        model.fit(x, y, batch_size=4, verbose=0); os.write(2, b"a native line\\n")
        for piece in (b"USDT:1 ", b"SyncActivityProfilerHandler.cpp:52] ", b"profiler_start\\n"): os.write(2, piece)
        __import__("time").sleep(1)
    """)
    assert kernel.eval("any(step.is_traced for step in last_run().steps)")
    assert "a native line" in reply.stderr
    assert "Profiler session" not in reply.stderr
    assert "profiler_start" not in reply.stderr
