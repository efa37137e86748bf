"""Vendors' profiles, and a back end that another package adds."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import tegula
from tegula.backends import registry
from tests.scratchpad.kernels import shift

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


def backend_of_a_launch(dtype=np.float32):
    x = np.arange(20, dtype=dtype)
    compiled = shift[(1,)](x, x, 20, 8)
    assert x.tolist() == list(range(1, 21))
    return compiled.metadata.target.backend


def test_flagtrees_setting_picks_a_profile(monkeypatch):
    for vendor, backend in (("", "cpu"), ("mthreads", "musa"), ("nvidia", "cpu")):
        monkeypatch.setenv("FLAGTREE_BACKEND", vendor)
        assert backend_of_a_launch() == backend
    monkeypatch.setenv("FLAGTREE_BACKEND", "nobody")
    with pytest.raises(tegula.LaunchError, match=r"no target 'nobody'.*mthreads"):
        backend_of_a_launch()


def test_moore_threads_has_no_float64():
    with tegula.target("mthreads"), pytest.raises(tegula.CompilationError, match=r"kernels.py:\d+.*has no float64"):
        backend_of_a_launch(np.float64)


def test_targets_describe_their_hardware():
    assert registry.get("simulator").hardware.local_bytes == 227 << 10
    assert registry.get("cpu").hardware.vector_bytes == registry.get("cpu").processor.vector_bytes
    assert "DMA: 16 tags in space 11" in registry.get("scratchpad").hardware.describe()


def test_the_example_installs_and_runs(tmp_path):
    source, site = shutil.copytree(EXAMPLE, tmp_path / "source"), tmp_path / "site"
    install = [
        "-m",
        "pip",
        "install",
        "-q",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        site,
        source,
    ]
    subprocess.run([sys.executable, *install], check=True, timeout=200)
    script = """
        import numpy as np, pytest, torch, triton, triton.language as tl
        from triton._flagtree_backend import FLAGTREE_BACKEND
        from tegula import ops

        @triton.jit
        def halve(x):
            tl.store(x + tl.arange(0, 8), tl.load(x + tl.arange(0, 8)) / 2)

        x = np.arange(8, dtype=np.float32)
        compiled = halve[(1,)](x)
        assert FLAGTREE_BACKEND == compiled.metadata.target.backend == "pebble"
        assert x[7] == 3.5 and compiled.module.statistics.dma_bytes == 64 and "fdiv" not in compiled.asm["llir"]
        with pytest.raises(triton.CompilationError, match="Pebble has no float64"):
            halve[(1,)](np.zeros(8))

        launched, y = [], torch.randn(5000)
        triton.knobs.runtime.launch_enter_hook = lambda launch: launched.append(launch.get()["name"])
        with ops.use("relu"):
            ours = torch.relu(y)
        assert launched == ["relu_in_chunks"] and ours.equal(torch.relu(y))
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    paths = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": paths, "FLAGTREE_BACKEND": "pebble"}
    subprocess.run(
        [sys.executable, "-m", "tegula", "run", tmp_path / "script.py"], env=environment, check=True, timeout=200
    )
