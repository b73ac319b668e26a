import pytest
from gpu_kernels import steady_gpus
from lab import chromium, running


@pytest.fixture(scope="session")
def browser():
    """A process can drive only one Playwright at a time."""
    with chromium() as started:
        yield started


@pytest.fixture(scope="session")
def server(tmp_path_factory, browser):
    folder = tmp_path_factory.mktemp("lab")
    with running(folder, browser, **steady_gpus(folder).environ) as lab:
        yield lab


@pytest.fixture
def lab(server):
    server.gpus = steady_gpus(server.folder)
    yield server
    server.clear()
    assert [x for x in server.requests if not x.startswith((server.url, "blob:", "data:"))] == []
