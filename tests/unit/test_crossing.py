"""Objects there and back, between two namespaces of this process and through a real channel."""

import ast
import gzip
import operator
import os
import pickle
import sqlite3
import subprocess
import sys
import threading
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from round_trips import ROUND_TRIPS, checked, claims

from rnn_profiler_magic.common.patching import patched
from rnn_profiler_magic.crossing import leaves
from rnn_profiler_magic.crossing.child_end import ChildEnd
from rnn_profiler_magic.crossing.kernel_end import KernelEnd
from rnn_profiler_magic.exactness import checks
from rnn_profiler_magic.guard.channel import Channel

# The rest need a shell, or a process of their own. integration/test_cell.py runs them all.
IN_ONE_PROCESS = (
    *("names", "aliases", "views", "a small view of a large array", "unusual arrays", "frames"),
    *("classes from before", "classes from inside", "containers", "globals and closures"),
    *("a long chain", "a name that is bound anew", "generators that have not started"),
    *("a new shape", "nan", "objects in frames", "function caches", "deeply nested tuples"),
    *("pickling that leaves things out", "pickling that makes up for a connection"),
    *("many small lists", "an assignment that may not happen"),
)


def through_a_pipe(message):
    channel = Channel(*os.pipe())

    def send():
        try:
            channel.send(message)
        finally:
            channel.close_writer()

    sender = threading.Thread(target=send)
    sender.start()
    received = channel.receive()
    sender.join()
    channel.close_reader()
    return received


def round_trip(notebook, cell, meanwhile=""):
    tree, child = ast.parse(cell), {"__name__": "__main__"}
    kernel_end, child_end = KernelEnd(notebook, can_serve=False), ChildEnd(child)
    arrival, _ = child_end.receive(through_a_pipe(kernel_end.send(tree, "<cell>")[1]), None)
    assert arrival.not_rebuilt == {}
    exec(cell, child)
    exec(meanwhile, notebook)
    kernel_end.apply(through_a_pipe(child_end.reply(None, tree)))
    return kernel_end.notes


def notebook_after(code, **names):
    notebook = {"__name__": "__main__", "np": np, "os": os, **names}
    exec(code, notebook)
    return notebook


def sizes_of_a_round_trip(notebook, cell):
    tree, child = ast.parse(cell), {"__name__": "__main__"}
    kernel_end, child_end = KernelEnd(notebook, can_serve=False), ChildEnd(child)

    def size(message):
        return len(pickle.dumps(message)) + sum(part.nbytes for part in message.raw_parts())

    _, shipment = kernel_end.send(tree, "<cell>")
    child_end.receive(through_a_pipe(shipment), None)
    exec(cell, child)
    reply = child_end.reply(None, tree)
    kernel_end.apply(through_a_pipe(reply))
    return size(shipment), size(reply)


@pytest.mark.parametrize(
    "holder", ["(n, text)", "(text, *range(9))", "[text]", "{'a': text, 'b': []}"]
)
def test_a_shared_string_crosses_once(holder):
    notebook = notebook_after(f"text = 'a' * 200_000; rows = [{holder} for n in range(1000)]")
    there, back = sizes_of_a_round_trip(notebook, "some = rows[::2]")
    assert (there < 1_000_000, back < 200_000) == (True, True)
    assert notebook["some"] == notebook["rows"][::2]


def test_token_lists_share_their_numbers_and_keep_their_identity(monkeypatch):
    monkeypatch.setattr(leaves, "_PER_BLOB", 7)
    notebook = notebook_after(
        "token = 10**6; rows = [[token, n] for n in range(20)]; last = rows[-1]"
    )
    round_trip(
        notebook, "is_shared = rows[0][0] is rows[1][0]; rows[-1].append(1); some = rows[5:9]"
    )
    assert (notebook["is_shared"], notebook["last"]) == (True, [10**6, 19, 1])
    assert all(map(operator.is_, notebook["some"], notebook["rows"][5:9]))


def test_of_a_frame_only_the_changed_columns_come_back():
    notebook = notebook_after(
        "import pandas as pd\ntexts = [np.nan, None, *(f'{n:0100}' for n in range(70_000))]\n"
        "frame = pd.DataFrame({'text': pd.Series(texts, dtype=object), 'value': np.ones(len(texts))})"
    )
    cell = "frame['flag'] = np.int8(frame.text[0] is np.nan); other = frame.copy()"
    there, back = sizes_of_a_round_trip(notebook, cell)
    assert (there > 7_000_000, back < 300_000) == (True, True)
    frame, other = notebook["frame"], notebook["other"]
    assert (frame.text.tolist(), frame.flag.all(), frame.equals(other)) == (
        notebook["texts"],
        True,
        True,
    )
    other.loc[5, ["text", "value"]] = "changed", 2.0
    assert (frame.text[5], frame.value[5]) == (notebook["texts"][5], 1.0)

    round_trip(notebook, "frame.loc[69_000, 'text'] = 'late'")
    assert (frame.text[69_000], other.text[69_000]) == ("late", notebook["texts"][69_000])


def test_an_attribute_that_gets_stuck_in_the_cell_is_not_deleted():
    notebook = notebook_after(
        "class Holder:\n    def __setstate__(self, state): vars(self).update(state)\n"
        "holder = Holder(); holder.parts = [1]"
    )
    notes = round_trip(notebook, "import sqlite3\nholder.parts.append(sqlite3.connect(':memory:'))")
    assert notebook["holder"].parts[0] == 1
    assert "could not come back" in notes[0]


@pytest.mark.parametrize("name", IN_ONE_PROCESS)
def test_round_trip(name):
    before, cell, afterwards = ROUND_TRIPS[name]
    notebook = notebook_after(before)
    assert round_trip(notebook, cell) == []
    for claim in claims(afterwards):
        assert eval(checked(claim), notebook) is True, claim


def test_a_false_claim_says_what_was_found():
    found = [eval(checked(claim)) for claim in claims("1 < 2 and (1, 2) == (1, 3) and 2 < 1")]
    assert found == [True, "(1, 2)", False]


def obstacles(notebook, cell):
    tree = ast.parse(cell)
    kernel_end = KernelEnd(notebook, can_serve=False)
    sent, _ = kernel_end.send(tree, "<cell>")
    return " ".join(each.reason for each in checks.of_objects(tree, sent))


def test_an_obstacle_names_the_variable_and_not_a_librarys_insides():
    notebook = notebook_after("import multiprocessing.pool as p\npools = [p.ThreadPool(1)]")
    found = obstacles(notebook, "pools")
    notebook["pools"][0].terminate()
    assert ("`pools[0]`" in found, "._" in found) == (True, False)
    notebook = notebook_after(
        "import logging\nlog = logging.LogRecord(*[0] * 5, (link,), 0)",
        link=sqlite3.connect(":memory:"),
    )
    assert "the sqlite3.Connection in `log` (logging.LogRecord" in obstacles(notebook, "log")


def test_a_frameworks_obstacles_are_found_before_it_is_imported():
    cells = {
        "import jax\nstep = jax.jit(len)": "jax.jit",
        "import torch\ntorch.distributed.init_process_group()": "init_process_group",
        "import torch\nnet = torch.hub.load('a', 'b')": "torch.hub.load",
        "import tensorflow as tf\nnet = tf.saved_model.load('a')": "tf.saved_model.load",
        "import keras\nkeras.config.set_unheard_of(1)": "set_unheard_of",
    }
    code = f"""
import ast, sys
from rnn_profiler_magic.exactness import checks
from rnn_profiler_magic.seam import frameworks
for cell, name in {cells!r}.items():
    assert name in next(checks.of_text(ast.parse(cell), {{}})).reason, cell
assert not list(checks.of_text(ast.parse("import torch; torch.set_num_threads(1)"), {{}}))
frameworks.all_parts("chosen_gpus")
assert not sys.modules.keys() & set(frameworks.PACKAGES)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_patches_may_end_in_any_order():
    owner = types.SimpleNamespace(method="own")
    first, second = patched(owner, "method", "first"), patched(owner, "method", "second")
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert owner.method == "second"
    second.__exit__(None, None, None)
    assert owner.method == "own"


@pytest.fixture
def library(monkeypatch):
    """An installed one, whose class leaves an attribute out of its pickle."""
    module = types.ModuleType("lossy")
    source = """
class Holder:
    def __getstate__(self): return {**vars(self), "model": None}
    def __setstate__(self, state): self.__dict__ = state
"""
    exec(source, vars(module))
    monkeypatch.setitem(sys.modules, "lossy", module)


def test_a_librarys_lossy_pickling_erases_nothing(library):
    notebook = notebook_after(
        "import lossy\nh = lossy.Holder(); h.model, h.runs, h.best = [1], 0, 5"
    )
    assert round_trip(notebook, "h.runs += 1; h.best = None; h.model.append(2)") == []
    assert vars(notebook["h"]) == {"model": [1, 2], "runs": 1, "best": None}


@pytest.mark.parametrize(
    ("members", "cell", "may_differ"),
    [
        ("{3, 1, 2}", "order = list(held['ids'])", False),
        ("{'a', 'b'}", "order = list(held['ids'])", True),
        ("frozenset('ab')", "for each in held['ids']: print(each)", True),
        ("{'a', 'b'}", "order = sorted(held['ids']); count = len(held['ids'])", False),
    ],
)
def test_a_set_is_an_obstacle_only_where_its_order_shows(members, cell, may_differ):
    notebook = notebook_after(f"held = {{'ids': {members}}}")
    assert ("another order" in obstacles(notebook, cell)) == may_differ


def test_what_cannot_come_back_is_closed(tmp_path):
    path = tmp_path / "kept.gz"
    notes = round_trip(
        notebook_after(""), f"import gzip\nout = gzip.open({str(path)!r}, 'wt'); out.write('kept')"
    )
    assert "`out`" in notes[0]
    assert gzip.decompress(path.read_bytes()) == b"kept"


GRAPH = """
import collections, types
class Own:
    def __getstate__(self): return {}
lists, dicts = [[0, 1], [2]], [{"a": 0}, collections.OrderedDict(a=0, b=1)]
things, sets = [Own(), types.SimpleNamespace(a=0)], [{0}, set()]
"""
SIDE = st.integers(0, 1)
VALUES = st.builds("{}[{}]".format, st.sampled_from(["lists", "dicts", "things", "sets"]), SIDE)
VALUES |= st.sampled_from(["1", "1.0", "True", "'text'", "np.nan", "None"])
VALUES |= st.builds(str.format, st.sampled_from(["[{}]", "({}, 1.5)", "{{'k': {}}}"]), VALUES)


def steps(keys, with_lists=True):
    key = st.sampled_from(keys)
    kinds = [
        st.builds("dicts[{}][{!r}] = {}".format, SIDE, key, VALUES),
        st.builds("dicts[{}].pop({!r}, None)".format, SIDE, key),
        st.builds("things[{}].{} = {}".format, SIDE, key, VALUES),
        st.builds("vars(things[{}]).pop({!r}, None)".format, SIDE, key),
        st.builds(
            "sets[{}].{}({})".format,
            SIDE,
            st.sampled_from(["add", "discard"]),
            key.map("abcd".index),
        ),
    ]
    if with_lists:
        kinds += [
            st.builds("lists[{}].append({})".format, SIDE, VALUES),
            st.builds("lists[{}][:1] = [{}]".format, SIDE, VALUES),
            st.builds("del lists[{}][:1]".format, SIDE),
        ]
    return st.lists(st.one_of(kinds), max_size=6).map("\n".join)


def shape(value, seen, order):
    """Equal for two graphs that hold the same things, and share the same ones."""
    if isinstance(value, tuple):
        return [shape(each, seen, order) for each in value]
    if not isinstance(value, list | dict | set) and not hasattr(value, "__dict__"):
        return repr(value), value is np.nan
    if id(value) in seen:
        return seen[id(value)]
    seen[id(value)] = len(seen)
    if isinstance(value, list | set):
        return shape(tuple(sorted(value) if isinstance(value, set) else value), seen, order)
    entries = value if isinstance(value, dict) else vars(value)
    return [(key, shape(entries[key], seen, order)) for key in order(entries)]


def ends(before, cell, meanwhile, order=sorted):
    """The graph after a plain run and after a round trip, and the notes."""
    start = f"{GRAPH}{before}\nunsent = [*lists, *dicts, *things, *sets]"
    plain, crossed = notebook_after(f"{start}\n{cell}\n{meanwhile}"), notebook_after(start)
    notes = round_trip(crossed, cell, meanwhile)
    roots = ("lists", "dicts", "things", "sets", "unsent")
    return *(shape(tuple(map(x.get, roots)), {}, order) for x in (plain, crossed)), notes


@settings(max_examples=30)
@given(steps("abcd"), steps("abcd"))
def test_a_graph_ends_as_after_a_plain_cell(before, cell):
    plain, crossed, notes = ends(before, cell, "", order=list)
    assert (crossed, notes) == (plain, [])


@settings(max_examples=30)
@given(steps("abcd"), steps("ab"), steps("cd", with_lists=False))
def test_changes_on_the_two_sides_to_different_parts_are_all_kept(before, cell, meanwhile):
    plain, crossed, notes = ends(before, cell, meanwhile)
    assert (crossed, notes) == (plain, [])
