"""Every test gets a private cache and verified IR. One that takes `target` runs once on each target."""

import pytest

from tests.targets import Target, has_gpu

HOST_TARGETS = ("interpreter", "cpu", "simulator")


def pytest_addoption(parser):
    parser.addoption("--targets", help="run tests that take `target` only on these, such as cpu,simulator")


def pytest_configure(config):
    config.addinivalue_line("markers", "targets(*names): run a test that takes `target` only on these")


def pytest_generate_tests(metafunc):
    if "target" not in metafunc.fixturenames:
        return
    marks = list(metafunc.definition.iter_markers())
    if any(mark.name == "parametrize" and "target" in _names_of(mark) for mark in marks):
        return
    names = next((mark.args for mark in marks if mark.name == "targets"), (*HOST_TARGETS, *["cuda"] * has_gpu()))
    chosen = metafunc.config.getoption("targets")
    metafunc.parametrize("target", [name for name in names if not chosen or name in chosen.split(",")], indirect=True)


def _names_of(parametrize):
    names = parametrize.args[0]
    return names.replace(",", " ").split() if isinstance(names, str) else names


@pytest.fixture(scope="session", autouse=True)
def private_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEGULA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TEGULA_VERIFY", "1")
        patch.delenv("TEGULA_TARGET", raising=False)
        patch.delenv("TRITON_INTERPRET", raising=False)
        yield


@pytest.fixture
def target(request, monkeypatch):
    """A `tests.targets.Target`. While the test runs, launches on host memory go to it."""
    if request.param != "cuda":
        monkeypatch.setenv("TEGULA_TARGET", request.param)
    elif not has_gpu():
        pytest.skip("needs a GPU")
    return Target(request.param)
