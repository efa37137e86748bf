"""`import triton`, through `tegula run` and `replace_triton`. Each test is a process, as the shim is for good."""

import os

import pytest

import tegula
from tests.runtime.kernels import output_of, python


@pytest.fixture
def stock(tmp_path):
    """A folder with another package called triton."""
    (tmp_path / "stock/triton").mkdir(parents=True)
    (tmp_path / "stock/triton/__init__.py").write_text("__version__ = 'stock'")
    return os.pathsep.join(filter(None, [str(tmp_path / "stock"), tegula.environment_without_shim().get("PYTHONPATH")]))


def test_run_is_python_with_our_triton(tmp_path, stock):
    (tmp_path / "neighbour.py").write_text("NAME = 'neighbour'")
    (tmp_path / "script.py").write_text(
        "import sys, triton, neighbour\nprint(__name__, sys.argv[1:], triton.__version__, neighbour.NAME)\nsys.exit(3)"
    )
    for start, folder in ([tmp_path / "script.py"], None), (["-m", "script"], tmp_path):
        done = python("-m", "tegula", "run", *start, "--help", "-m", cwd=folder, PYTHONPATH=stock)
        assert (done.returncode, done.stdout) == (3, "__main__ ['--help', '-m'] 3.6.0 neighbour\n")


def test_children_get_the_shim_unless_they_opt_out(stock):
    code = """if True:
        import subprocess, sys, tegula
        tegula.replace_triton()
        tegula.replace_triton()
        for environment in None, tegula.environment_without_shim():
            subprocess.run([sys.executable, "-c", "import triton; print(triton.__version__)"], env=environment)
    """
    assert output_of("-c", code, PYTHONPATH=stock, TEGULA_TRITON_VERSION="3.8.1") == "3.8.1\nstock\n"


def test_replacing_too_late_says_so(stock):
    done = python("-c", "import triton, tegula; tegula.replace_triton()", PYTHONPATH=stock)
    assert "Triton is already imported" in done.stderr


def test_the_modules_are_ours_and_have_the_names_that_clients_use():
    code = """if True:
        import importlib, importlib.metadata, importlib.util, inspect
        import tegula, tegula.gluon, triton
        from tegula.compat.modules import GATHERED
        from triton import *
        from triton.backends.compiler import GPUTarget
        from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
        from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
        from triton.language.extra.cuda.libdevice import tanh
        from triton.runtime.driver import driver

        for name in GATHERED:
            assert importlib.util.find_spec(name) and dir(importlib.import_module(name)), name
        assert triton.language is tegula.language and triton.testing is tegula.testing and jit is tegula.jit
        assert triton.experimental.gluon is tegula.gluon and tma is tegula.gluon.language.nvidia.hopper.tma
        assert triton.runtime.jit.JITFunction is triton.runtime.JITFunction is tegula.JITFunction
        assert triton.runtime.driver is driver and tanh is triton.language.extra.libdevice.tanh
        assert triton.language.core.view is triton.language.view and triton.language.standard._log2(8) == 3
        assert isinstance(driver.active.get_current_target(), GPUTarget)
        assert driver.active.utils.get_device_properties(0)["multiprocessor_count"] > 0
        assert "num_warps" in inspect.signature(triton.Config).parameters
        assert not hasattr(triton.backends.compiler, "AttrsDescriptor")
        assert not hasattr(triton.compiler.compiler, "AttrsDescriptor")
        assert importlib.util.find_spec("triton.language.extra.tlx") is None
        assert importlib.util.find_spec("triton.profiler") is None
        print(importlib.metadata.version("triton"))
    """
    assert output_of("-m", "tegula", "run", "-c", code) == "3.6.0\n"


def test_info_lists_the_targets():
    report = output_of("-m", "tegula", "info")
    assert all(f"\n{name}: ready" in report for name in ("cpu", "simulator", "interpreter"))
    assert "\ncuda: ready" in report or "\ncuda: unavailable: NVIDIA's driver" in report
