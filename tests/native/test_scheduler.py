"""Grids run whole, on the threads that the user allows."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tegula import ir
from tegula.backends import native
from tegula.backends.native.text import constant, zero
from tegula.errors import LaunchError, Location
from tests.native.programs import (
    argument,
    count_visit,
    launch,
    load,
    meet_everyone,
    note_thread,
    own_element,
    side,
    wait_until,
)


def run_script(source):
    """Run in a new process, which has no threads yet."""
    preamble = """
        import os, numpy as np
        from tests.native.programs import *
        def threads_used(kernel=load(note_thread)):
            seen = np.zeros(96, np.int64)
            launch(kernel, (96,), seen)
            assert seen.all()
            return set(seen)
        def in_child(test):
            if (child := os.fork()) == 0:
                os._exit(0 if test() else 1)
            return os.waitpid(child, 0)[1] == 0
    """
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    script = textwrap.dedent(preamble) + textwrap.dedent(source)
    subprocess.run(
        [sys.executable, "-c", script], check=True, timeout=120, cwd=Path(__file__).parents[2], env=environment
    )


def threads_used(programs=96):
    seen = np.zeros(programs, np.int64)
    launch(load(note_thread), (programs,), seen)
    return set(seen)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_every_program_runs_once(threads, monkeypatch):
    monkeypatch.setenv("TEGULA_NUM_THREADS", str(threads))
    kernel = load(count_visit)
    for grid in [(1,), (2,), (1, 1, 9), (7, 3, 5), (100_003,), (1, 70_001), (3, 1, 4001), (2,)] * 3:
        visits = np.zeros(np.prod(grid) + 1, np.int64)
        launch(kernel, grid, visits)
        assert (visits[:-1] == 1).all() and visits[-1] == 0, grid


def test_one_thread_runs_programs_in_order(monkeypatch):
    def take_ticket(f):
        f.store(f.emit("i64", f"atomicrmw add {argument(f, 1)}, i64 1 monotonic"), own_element(f))

    monkeypatch.setenv("TEGULA_NUM_THREADS", "1")
    tickets = np.zeros(60, np.int64)
    launch(load(take_ticket, [ir.PointerType(ir.i64)] * 2), (5, 4, 3), tickets, np.zeros(1, np.int64))
    assert tickets.tolist() == list(range(60))


def test_the_setting_gives_the_number_of_threads(monkeypatch):
    for threads in (3, 1, 2):
        monkeypatch.setenv("TEGULA_NUM_THREADS", str(threads))
        assert len(threads_used()) == threads


def test_threads_help_with_a_run_that_holds_all_the_work(monkeypatch):
    def only_early_ones_work(f):
        with f.when(f.compare("slt", f["x"], 100)):
            note_thread(f)

    monkeypatch.setenv("TEGULA_NUM_THREADS", "3")
    seen = np.zeros(100, np.int64)
    launch(load(only_early_ones_work), (3000,), seen)
    assert seen.all() and len(set(seen)) == 3


def test_a_single_program_stays_on_the_calling_thread():
    assert threads_used(1) == {threading.get_ident()}


def test_a_kernel_that_was_quick_is_shared_when_it_is_slow(monkeypatch):
    def sleep_if_asked(f):
        with f.when(f.compare("ne", argument(f, 1, "i32"), 0)):
            note_thread(f)

    monkeypatch.setenv("TEGULA_NUM_THREADS", "2")
    kernel, seen = load(sleep_if_asked, [ir.PointerType(ir.i64), ir.i32]), np.zeros(64, np.int64)
    for slow in [0] * 100 + [1]:
        launch(kernel, (64,), seen, slow)
    assert len(set(seen)) == 2


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_own_pool_follows_the_affinity_mask_and_survives_fork():
    run_script("""
        os.environ["TEGULA_NUM_THREADS"] = "3"
        assert len(threads_used()) == 3
        assert in_child(lambda: len(threads_used()) == 3)
        del os.environ["TEGULA_NUM_THREADS"]
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        assert len(threads_used()) == 1
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_pytorch_lends_its_threads_except_after_fork():
    run_script("""
        import torch
        from tegula.backends.native.threads import available_cores
        torch.set_num_threads(2)
        torch.ones(1 << 20).exp()
        before = set(os.listdir("/proc/self/task"))
        assert len(threads_used()) == min(2, available_cores())
        assert set(os.listdir("/proc/self/task")) == before
        assert in_child(lambda: len(threads_used()) == min(2, available_cores()))
        torch.set_num_threads(1)
        assert len(threads_used()) == 1
    """)


def test_many_threads_launch_at_once_with_arenas_of_their_own(monkeypatch):
    def round_trip(f):
        f.store(argument(f, 1, "i64"), f["arena"])
        f.call("i32", "sched_yield")
        f.store(f.load("i64", f["arena"]), own_element(f))

    monkeypatch.setenv("TEGULA_NUM_THREADS", "3")
    kernels = [load(round_trip, [ir.PointerType(ir.i64), ir.i64], arena_size=size) for size in (8, 1 << 20)]

    def work(number):
        seen = np.zeros(1 + number % 40, np.int64)
        launch(kernels[number % 2], seen.shape, seen, number)
        return (seen == number).all()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(300)))


def test_python_runs_during_a_launch():
    def handshake(f):
        f.emit("i64", f"atomicrmw add {argument(f, 0)}, i64 1 acq_rel")
        wait_until(f, argument(f, 0), 2)

    flag = np.zeros(1, np.int64)
    thread = threading.Thread(target=launch, args=(load(handshake, waits=True), (1,), flag))
    thread.start()
    while not flag[0]:
        thread.join(0.001)
    flag[0] = 2
    thread.join(60)
    assert not thread.is_alive()


@pytest.mark.parametrize("threads", [1, 2])
def test_programs_that_wait_for_later_ones_finish(threads, monkeypatch):
    monkeypatch.setenv("TEGULA_NUM_THREADS", str(threads))
    kernel = load(meet_everyone, waits=True)
    for programs in (1, 2, 40, 3):
        arrived = np.zeros(1, np.int64)
        launch(kernel, (programs,), arrived)
        assert arrived[0] == programs


def test_a_barrier_across_the_grid_can_be_used_again():
    def count_in_rounds(f):
        for _ in range(3):
            f.emit("i64", f"atomicrmw add {argument(f, 1)}, i64 1 monotonic")
            native.meet_grid(f)
            f.store(f.add(f.load("i64", own_element(f)), f.load("i64", argument(f, 1))), own_element(f))
            native.meet_grid(f)

    kernel = load(count_in_rounds, [ir.PointerType(ir.i64)] * 2, waits=True)
    for grid in [(1,), (5, 4)]:
        seen = np.zeros(np.prod(grid), np.int64)
        launch(kernel, grid, seen, np.zeros(1, np.int64))
        assert (seen == 6 * len(seen)).all()


def test_a_failure_frees_waiting_programs_and_names_its_place():
    def last_one_fails(f):
        with f.leaving_if(f.compare("eq", f.add(f["x"], 1), side(f, 0))):
            f.store(constant("i32", -7), f["arena"])
            native.report(f, 0, f["arena"])
            f.ret(constant("i32", 1))
        wait_until(f, argument(f, 0), 1)

    site = native.FailureSite("index {0} is out of range", Location("kernel.py", 12, 4), ["i32"])
    kernel, flag = load(last_one_fails, waits=True, sites=[site]), np.zeros(1, np.int64)
    for _ in range(2):
        with pytest.raises(
            LaunchError, match=r"kernel.py:12:5: error: index -7 is out of range, in program \(4, 0, 0\)"
        ):
            launch(kernel, (5,), flag)


def test_print_shows_each_element(capsys):
    def show(f):
        f.store(constant("<2 x float>", 1.5), f["arena"])
        f.store(zero("i8"), f.offset(f["arena"], 64))
        native.report(f, 0, f["arena"])

    launch(load(show, [], sites=[native.PrintSite(" x: ", [("f32", (2,)), ("i8", ())])]), (1,))
    assert capsys.readouterr().out.splitlines() == [
        "pid (0, 0, 0) idx (0) x: (operand 0) 1.500000",
        "pid (0, 0, 0) idx (1) x: (operand 0) 1.500000",
        "pid (0, 0, 0) idx () x: (operand 1) 0",
    ]


def test_an_arena_that_cannot_be_had_is_an_error():
    with pytest.raises(MemoryError, match="count_visit"):
        launch(load(count_visit, arena_size=1 << 60), (4,), np.zeros(4, np.int64))
