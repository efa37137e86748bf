import pytest

from tegula.runtime import building


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """An empty cache on disk and in memory."""
    monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path / "cache"))
    building._artifacts.clear()
    return tmp_path / "cache"


@pytest.fixture
def builds(cache_folder, monkeypatch):
    """The names of the kernels that a back end compiles in this process."""
    names, build = [], building.build_artifact

    def counting(key, kernel, *rest):
        names.append(kernel.name)
        return build(key, kernel, *rest)

    monkeypatch.setattr(building, "build_artifact", counting)
    return names
