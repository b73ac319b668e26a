import contextlib
from pathlib import Path

import pytest
from gpu_kernels import has_real_gpu, start_gpu_kernel


@pytest.hookimpl(tryfirst=True)  # The marks must be there before `-m` selects by them.
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent not in item.path.parents:
            continue
        item.add_marker(pytest.mark.gpu)
        item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("standin_only") and has_real_gpu():
            item.add_marker(pytest.mark.skip("it needs the stand-in's call log or settings"))
        if item.get_closest_marker("real_gpu") and not has_real_gpu():
            item.add_marker(pytest.mark.skip("values and speed need a real GPU"))


@contextlib.contextmanager
def _kernels_in(parent):
    started = []

    def start(flavour, *arguments, **options):
        folder = parent / f"kernel-{len(started)}"
        started.append(start_gpu_kernel(folder, flavour, *arguments, **options))
        return started[-1]

    yield start
    for kernel in started:
        kernel.close()


@pytest.fixture
def gpu_kernel(tmp_path):
    """Starts kernels, each on a stand-in of its own. It takes `start_gpu_kernel`'s arguments."""
    with _kernels_in(tmp_path) as start:
        yield start


@pytest.fixture(scope="module")
def module_gpu_kernel(tmp_path_factory):
    """As `gpu_kernel`, for kernels that a module's tests share."""
    with _kernels_in(tmp_path_factory.mktemp("gpu")) as start:
        yield start
