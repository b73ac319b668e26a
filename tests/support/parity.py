"""Runs a notebook with and without the magic, and compares all that it leaves behind."""

import textwrap

from kernels import SETUP, in_flavour
from places import SUPPORT

DESCRIPTION = f"__import__('runpy').run_path({str(SUPPORT / 'describing.py')!r})['of_notebook'](get_ipython())"
LAST_RUN = "__import__('rnn_profiler_magic').last_run()"
_NEW_FOLDER = "__import__('os').chdir(__import__('tempfile').mkdtemp(dir={!r}))"


def outcome(kernel, cells, magic, flavour="keras3-tensorflow", setup=SETUP, is_guarded=True):
    """Cells that begin with `#!` get the magic. Each run has a working folder of its own."""
    kernel.reset()
    kernel.run(_NEW_FOLDER.format(str(kernel.folder)))
    try:
        kernel.run(in_flavour(setup, flavour))
        for cell in cells:
            cell = in_flavour(textwrap.dedent(cell).strip(), flavour)
            if magic and cell.startswith("#!"):
                reply = kernel.run(f"{magic}\n{cell}")
                wanted = is_guarded and not cell.startswith("#! in the kernel")
                assert kernel.eval(f"{LAST_RUN}.is_guarded") == wanted, reply.stderr
                assert kernel.eval(f"{LAST_RUN}.notes") == []
            else:
                kernel.run(cell)
        return kernel.eval(DESCRIPTION)
    finally:
        kernel.run(f"__import__('os').chdir({str(kernel.folder)!r})")


def differences(one, other):
    return [(x, one.get(x), other.get(x)) for x in one | other if one.get(x) != other.get(x)]


def assert_same(kernel, *cells, magic="%%rnnprofile", other=None, **options):
    assert any(textwrap.dedent(cell).strip().startswith("#!") for cell in cells)
    plain = outcome(other or kernel, cells, None, **options)
    profiled = outcome(kernel, cells, magic, **options)
    assert not (found := differences(profiled, plain)), found[:8]
