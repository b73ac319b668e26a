import pytest
from lab import chromium, running


@pytest.fixture(scope="session")
def browser():
    """A process can drive only one Playwright at a time."""
    with chromium() as started:
        yield started


@pytest.fixture(scope="session")
def server(tmp_path_factory, nvml_library, browser):
    folder = tmp_path_factory.mktemp("lab")
    with running(folder, browser, LD_LIBRARY_PATH=str(nvml_library), FAKE_NVML=str(folder)) as lab:
        yield lab


@pytest.fixture
def lab(server):
    yield server
    server.clear()
    assert [x for x in server.requests if not x.startswith((server.url, "blob:", "data:"))] == []
