"""Threads, forks, Ctrl-C and long runs."""

import gc
import multiprocessing
import os
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tegula
import tegula.language as tl
from tegula import locks
from tegula.passes.pipeline import observing
from tegula.runtime import building, parallel
from tests.runtime.kernels import make_add, output_of

X = np.arange(1 << 18, dtype=np.float32)
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc or forks")


def check(kernel, n=100, **keywords):
    out = np.zeros(n, np.float32)
    compiled = kernel[lambda meta: (tegula.cdiv(n, meta["BLOCK"]),)](X, X, out, n, **keywords)
    np.testing.assert_array_equal(out, 2 * X[:n])
    return compiled


def test_first_launches_from_many_threads(builds):
    plain = make_add()
    tuned = tegula.autotune([tegula.Config({"BLOCK": 16}), tegula.Config({"BLOCK": 32})], [])(make_add())
    start = threading.Barrier(12)

    def work(number):
        start.wait()
        for _ in range(10):
            check(tuned if number % 2 else plain, 100 + 2 * number + 1)

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(work, range(12)))
    assert len(builds) == 3


@needs_linux
@pytest.mark.filterwarnings("ignore:This process:DeprecationWarning")
def test_launches_after_a_fork_even_while_another_thread_never_ends_its_compile(cache_folder, monkeypatch):
    monkeypatch.setattr(locks, "FORK_PATIENCE_SECONDS", 0.01)
    warm, holding, done = make_add(), threading.Event(), threading.Event()
    for _ in range(5):
        check(warm, len(X))

    def hold():
        with building.exclusively():
            holding.set()
            done.wait()

    threading.Thread(target=hold).start()
    holding.wait()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: [check(warm, len(X)), check(make_add(), len(X), BLOCK=256)], daemon=True
    )
    child.start()
    done.set()
    child.join(120)
    assert child.exitcode == 0
    check(warm, len(X))


FORK_IN_MID_IMPORT = """
import importlib.machinery, os, signal, threading, time
import numpy as np, tegula, tegula.language as tl

@tegula.jit
def put(out):
    tl.store(out, 7)

def launch():
    put[(1,)](out := np.zeros(1, np.int32))
    return int(out[0])

importing, run_module = threading.Event(), importlib.machinery.SourceFileLoader.exec_module

def dawdle(loader, module):
    if module.__name__ == "tegula.backends.cpu.backend":
        importing.set()
        time.sleep(0.2)
    run_module(loader, module)

importlib.machinery.SourceFileLoader.exec_module = dawdle
threading.Thread(target=launch).start()
importing.wait()
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(launch())
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@needs_linux
def test_a_fork_while_another_thread_makes_the_first_launch(tmp_path):
    (tmp_path / "forking.py").write_text(FORK_IN_MID_IMPORT)
    assert output_of(tmp_path / "forking.py") == "7\n"


UNGUARDED_WORK = """
import sys, traceback
import llvmlite.binding as llvm, numpy as np, tegula, tegula.language as tl
from tegula import locks
from tegula.language.extra import libdevice

@tegula.autotune([tegula.Config({"N": 2}), tegula.Config({"N": 4})], [])
@tegula.jit
def put(out, N: tl.constexpr):
    tl.store(out + tl.arange(0, N), libdevice.erfinv(tl.exp(tl.load(out + tl.arange(0, N)).to(tl.float32)) / 2))

def note(what, lock):
    if not lock._is_owned():
        print(what, *traceback.format_stack())

llvm.ffi.register_lock_callback(lambda: note("a call of LLVM", locks.llvm), lambda: None)
sys.addaudithook(lambda event, details: event == "import" and note(details[0], locks.compiler))
for _ in range(5):
    put[(2,)](np.zeros(4, np.float16))
"""


@pytest.mark.parametrize("name", ["cpu", "simulator", "scratchpad", "interpreter"])
def test_launches_import_and_call_llvm_only_under_the_locks_that_a_fork_waits_for(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TEGULA_TARGET", name)
    (tmp_path / "launching.py").write_text(UNGUARDED_WORK)
    assert output_of(tmp_path / "launching.py") == ""


def test_a_thread_that_waits_for_the_compiler_does_not_hold_up_the_one_that_has_it(monkeypatch):
    source = tegula.ASTSource(make_add(), dict.fromkeys(["x", "y", "out"], "*fp32") | {"n": "i32"}, {"BLOCK": 8})
    compiled, is_waiting = tegula.compile(source), threading.Event()
    del compiled.artifact
    with ThreadPoolExecutor(1) as pool, building.exclusively():
        monkeypatch.setattr(building, "exclusively", lambda: is_waiting.set() or locks.compiler)
        other = pool.submit(getattr, compiled, "artifact")
        is_waiting.wait()
        artifact = compiled.artifact
    assert other.result() is artifact


def test_python_exits_while_a_daemon_thread_is_in_llvm(tmp_path):
    (tmp_path / "leaving.py").write_text(f"""{FORK_IN_MID_IMPORT.partition("importing,")[0]}
print(launch())
threading.Thread(target=tegula.locks.llvm.acquire, daemon=True).start()
time.sleep(0.05)
signal.alarm(60)
""")
    assert output_of(tmp_path / "leaving.py") == "7\n"


@pytest.mark.targets("cpu", "simulator")
def test_ctrl_c_during_a_compile(target, cache_folder):
    kernel, passes = make_add(), []

    def interrupt(name, *_):
        passes.append(name)
        if len(passes) == 2:
            raise KeyboardInterrupt

    with observing(interrupt), pytest.raises(KeyboardInterrupt):
        check(kernel)
    check(kernel)


@needs_linux
def test_ctrl_c_while_children_compile_leaves_none_behind(cache_folder, monkeypatch):
    parent, build, forked, fork = os.getpid(), building.build_artifact, [], os.fork

    def stall_in_children(*arguments):
        if os.getpid() != parent:
            time.sleep(200)
        return build(*arguments)

    def interrupt(children, title):
        raise KeyboardInterrupt

    tuned = tegula.autotune([tegula.Config({"BLOCK": 2**power}) for power in range(2, 6)], [])(make_add())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("TEGULA_COMPILE_JOBS", "2")
        patch.setattr(parallel, "WORTHWHILE_SECONDS", 1e-9)
        patch.setattr(parallel, "showing_progress", interrupt)
        patch.setattr(building, "build_artifact", stall_in_children)
        patch.setattr(os, "fork", lambda: forked.append(fork()) or forked[-1])
        check(tuned)
    assert len(forked) == 2 and not any(Path(f"/proc/{child}").exists() for child in forked)
    check(tuned)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@needs_linux
@pytest.mark.parametrize(("path", "launches"), [("native", 1_000_000), ("python", 30_000)])
def test_launches_leak_nothing(path, launches):
    kernel, x, out = make_add(), X[:64].copy(), np.zeros(64, np.float32)
    launch = kernel[(1,)] if path == "native" else lambda *arguments: kernel.run(*arguments, grid=(1,))
    for _ in range(100):
        launch(x, x, out, 64)
    gc.collect()
    before = resident_bytes(), sys.getallocatedblocks(), sys.getrefcount(x)
    for _ in range(launches):
        launch(x, x, out, 64)
    gc.collect()
    assert resident_bytes() - before[0] < 4 << 20
    assert sys.getallocatedblocks() - before[1] < 1000
    assert sys.getrefcount(x) == before[2]


@needs_linux
def test_dropped_kernels_free_their_code(cache_folder):
    def use_and_drop(block):
        kernel = make_add()
        kernel._repr = lambda _: "dropped"  # Kernels that other tests hold would share the code of an `add`.
        executable = [weakref.ref(check(kernel, BLOCK=block).module) for _ in range(5)][-1]
        del kernel
        gc.collect()
        return executable()

    def mappings():
        return sum("x" in line.split()[1] for line in Path("/proc/self/maps").read_text().splitlines())

    use_and_drop(1)
    before = mappings()
    assert [use_and_drop(2**power) for power in range(1, 7)] == [None] * 6
    assert mappings() <= before + 1


def test_a_launch_keeps_no_argument_alive():
    kernel, out = make_add(), np.zeros(64, np.float32)
    for _ in range(5):
        kernel[(1,)](X, X, out, 64)
    watched = weakref.ref(out)
    del out
    assert watched() is None


def test_division_by_zero_in_a_masked_off_lane(target):
    @tegula.jit
    def divide(a, b, out, n):
        i = tl.arange(0, 16)
        x, y = tl.load(a + i, i < n), tl.load(b + i, i < n)
        tl.store(out + i, x // y + x % y + (-(2**31) + x) // (y - 1) * (i >= n), i < n)

    a, b, out = np.array([7, 9, -9], np.int32), np.array([2, 4, 4], np.int32), np.zeros(3, np.int32)
    target.launch(divide[(1,)], a, b, out, 3)
    assert list(out) == [4, 3, -3]
