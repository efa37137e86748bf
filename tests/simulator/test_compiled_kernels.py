"""The checks on what our own compiler emits: a missing barrier shows, and users see their own lines."""

import linecache

import numpy as np
import pytest

import tegula
import tegula.language as tl
from benchmarks.kernels import products, streaming
from tegula import simulator
from tests.simulator.harness import aligned

pytestmark = pytest.mark.targets("simulator")


def softmax():
    x, out = np.random.default_rng(0).standard_normal((2, 2, 4000), np.float32)
    return out, lambda: streaming.softmax[(2,)](x, out, 4000, BLOCK=4096, num_warps=8)


def matmul():
    """There are more tiles than multiprocessors, and more steps than stages, so that every buffer is reused."""
    (m, n, k), generator = (640, 128, 256), np.random.default_rng(0)
    a, b, out = (generator.standard_normal(shape).astype(np.float16) for shape in ((m, k), (k, n), (m, n)))
    tiles = {"BM": 128, "BN": 128, "BK": 64, "num_warps": 8, "num_stages": 3}
    return out, lambda: products.matmul[(5,)](a, b, out, m, n, k, k, 1, n, 1, **tiles)


@pytest.mark.parametrize("prepare", [softmax, matmul])
def test_leaving_out_a_barrier_is_caught_unless_it_is_needless(target, monkeypatch, prepare):
    """Without a race, every schedule gives one result: so a barrier whose absence passes the checks is needless."""
    (out, launch), run, caught = prepare(), simulator.Program.launch, []

    def run_without_each_barrier(program, *arguments):
        run(program, *arguments)
        expected = out.copy()
        for barrier in [
            item for item in program.module.functions[-1].instructions() if item.name in ("bar", "barrier")
        ]:
            out.fill(0)
            opcode, barrier.opcode = barrier.opcode, "nanosleep.u32"
            try:
                run(simulator.Program(program.module), *arguments)
            except (simulator.RaceError, simulator.AsyncHazardError, simulator.ProxyFenceError) as error:
                caught.append(error)
            else:
                print(f"needless: {opcode} on line {barrier.text_line}")
                np.testing.assert_array_equal(out, expected)
            barrier.opcode = opcode

    monkeypatch.setattr(simulator.Program, "launch", run_without_each_barrier)
    launch()
    assert len(caught) >= 2
    assert all(len(error.places) == 2 for error in caught)


@tegula.jit
def gather_rows(x, out, stride):
    at = tl.arange(0, 128)
    values = tl.load(x + at * stride)
    tl.store(out + at, values)


def test_errors_name_the_users_line_and_tensor(target, monkeypatch):
    x, out = np.zeros((2, 128), np.float32)[0], np.zeros(128, np.float32)
    gather_rows[(1,)](x, out, 2)  # The bounds are those of the storage.
    with pytest.raises(simulator.OutOfBoundsError, match=r"byte 1032 of x, [^$]*values = tl.load") as caught:
        gather_rows[(1,)](x, out, 3)
    assert caught.value.places[0].file == __file__
    monkeypatch.setenv("TEGULA_SIMULATOR_SKIP", "bounds")
    gather_rows[(1,)](x, out, 3)


def test_users_count_transactions_by_line(target):
    with simulator.count() as counters:
        gather_rows[(1,)](np.zeros(1024, np.float32), aligned(np.zeros(128, np.float32)), 8)
    by_source = {
        linecache.getline(*line).strip(): counts.global_transactions for line, counts in counters.lines.items()
    }
    assert by_source == {"values = tl.load(x + at * stride)": 128, "tl.store(out + at, values)": 16}
