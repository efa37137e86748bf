"""Stock Triton's PTX runs in the simulator, right and with no alarm. TEGULA_STOCK_TRITON may name its folder."""

import os
import subprocess
import sys

import pytest

import tegula
from benchmarks.compiler import PEER_VARIABLE


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    settings = tegula.environment_without_shim()
    folders = [os.environ.get("TEGULA_STOCK_TRITON"), settings.get("PYTHONPATH")]
    settings["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    if subprocess.run([sys.executable, "-c", "import triton._C"], env=settings, capture_output=True).returncode:
        pytest.skip("needs stock Triton")
    return settings | {PEER_VARIABLE: "1", "TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("stock"))}


@pytest.mark.parametrize("tests", ["tests/kernels/test_benchmark_kernels.py", "tests/simulator/stock/programs.py"])
def test_stock_ptx(environment, tests, pytestconfig):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "tests.simulator.stock.driver",
        "--targets",
        "simulator",
        tests,
    ]
    result = subprocess.run(command, env=environment, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:]
