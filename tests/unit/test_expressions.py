"""Lines to paste use the user's own expressions, and keep their text intact."""

import html
import re
import sys
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rnn_profiler_magic.common import document, expressions
from rnn_profiler_magic.report import html as html_view
from rnn_profiler_magic.report import text

pytestmark = pytest.mark.frameworkless

NOTEBOOK = """
import types
import numpy as np
class Trainer:
    @property
    def lazy(self): raise AssertionError("the search ran the user's code")
tokens, tags = np.arange(40).reshape(10, 4), np.ones((10, 4))
models = {"it's": object(), ("lstm", 2): [object(), object()]}
trainer = Trainer(); trainer.parts = types.SimpleNamespace(net=object())
_hidden, Out, pair = object(), {3: object()}, (object(), 1)
"""


@pytest.fixture
def notebook(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    exec(NOTEBOOK, vars(main))
    return vars(main)


@pytest.mark.parametrize(
    "source",
    [
        *("tokens", "tokens[:3]", "tokens[3:]", "tokens[2:5]", "[tokens[:3], tags[:3]]"),
        *('models["it\'s"]', "models[('lstm', 2)][1]", "trainer.parts.net", "{'ids': tokens}"),
    ],
)
def test_the_expression_is_the_users_own(notebook, source):
    assert expressions.leading_to(eval(source, notebook)) == source


@pytest.mark.parametrize(
    "source",
    [
        *("tokens.copy()", "tokens[::2]", "tokens[:, 1:]", "tokens[::-1]", "[tokens, tags + 1]"),
        *("_hidden", "Out[3]", "pair[0]", "None"),
    ],
)
def test_nothing_is_guessed(notebook, source):
    assert expressions.leading_to(eval(source, notebook)) is None


def test_whole_arrays_are_named_only_if_their_rows_go_together():
    assert expressions.whole("a[:9]", "b[:9]") == ("a", "b")
    assert expressions.whole("a[:9]", "b") == ("a[:9]", "b")


@given(st.text(" `'\"\\<&/a)", max_size=12))
def test_a_path_in_a_line_stays_intact(name):
    line = f"net.load_weights({'/a folder' * 12 + name!r})"
    blocks = [document.Paragraph(f"It's `net`'s. Load it with `{line}`, or `--resume`.")]
    shown = re.findall(r"<code[^>]*>(.*?)</code>", html_view.render(blocks))
    assert list(map(html.unescape, shown)) == ["net", line, "--resume"]
    assert f"`{line}`" in text.render(blocks)
