import numpy as np
import pytest

import tegula
import tegula.language as tl
from tegula import ir
from tegula.passes.access import AccessAnalysis, Coordinate, Index, Leaf
from tegula.passes.access_loops import carry_scalar_offsets
from tegula.passes.cleanup import CLEANUP_PASSES, remove_dead_ops
from tegula.passes.pipeline import run_passes

X = np.zeros(1024, np.int32)


def analysed(kernel, *arguments):
    with tegula.target("interpreter"):
        parsed = ir.parse_kernel(kernel.warmup(*arguments, grid=(1,)).asm["source"])
    run_passes(parsed, [*CLEANUP_PASSES, carry_scalar_offsets, remove_dead_ops])
    return parsed, AccessAnalysis(parsed.body, expand_scalars=True)


def scalar(value):
    return Index.of(Leaf(value))


@tegula.jit
def wrapped_rows(x, top, rows, stride):
    m, k = top + tl.arange(0, 8), tl.arange(4, 20)
    pointers = x + (m % rows)[:, None] * stride + (k << 1)[None, :]
    tl.store(tl.trans(pointers), 0, tl.trans((m[:, None] < rows) & (stride >= k)[None, :]))


def test_strides_and_bounds_through_views():
    kernel, analysis = analysed(wrapped_rows, X, 3, 5, 7)
    x, top, rows, stride = kernel.body.arguments
    (store,) = kernel.walk(ir.Store)
    base, offset = analysis.address(store.pointer)
    assert base == Leaf(x)
    assert (offset.stride(0).constant, offset.stride(1), offset.start.constant) == (2, None, 8)

    unwrapped = analysis.unwrapped(offset)
    assert (unwrapped.stride(1) - scalar(stride)).constant == 0
    assert (unwrapped.start - scalar(top) * scalar(stride)).constant == 8

    below, within = (condition.excess for condition in analysis.conditions(store.mask))
    assert (below - scalar(top) - Index.of(Coordinate(1)) + scalar(rows)).constant == 0
    assert (within - Index.of(Coordinate(0)) + scalar(stride)).constant == 3


@tegula.jit
def widened(x, first, EARLY: tl.constexpr):
    i = tl.arange(0, 16)
    tl.store(x + (first.to(tl.int64) + i if EARLY else first + i), 0)


@pytest.mark.parametrize("early", [False, True])
def test_arithmetic_that_may_wrap_is_named(early):
    kernel, analysis = analysed(widened, X, 3, early)
    offset = analysis.address(next(kernel.walk(ir.Store)).pointer).offset
    assert any(index.start.terms and dtype is ir.i32 for index, dtype in offset.narrow) != early


@tegula.jit
def walk(x, out, steps):
    i = tl.arange(0, 8)
    steady, uneven, index = x + i, x + 2 * i, i
    total = tl.zeros((8,), tl.int32)
    for step in range(steps):
        inner = 0
        while inner < 2:
            total += tl.load(steady) + 3 * tl.load(uneven) + 5 * tl.load(x + 500 + index)
            steady += 8
            inner += 1
        if step % 2 == 0:
            uneven += step
        index -= 3
    tl.store(out + i, total + tl.load(steady))


def test_carried_tiles_become_scalars():
    kernel, analysis = analysed(walk, X, X, 3)
    loops = list(kernel.walk((ir.For, ir.While)))
    assert [sum(bool(value.shape) for value in loop.carried) for loop in loops] == [1, 1]
    offsets = [analysis.address(load.pointer).offset for load in kernel.walk(ir.Load)]
    assert sorted(offset.stride(0).constant for offset in offsets) == [1, 1, 1, 2]


@pytest.mark.targets("cpu", "simulator")
@pytest.mark.parametrize("steps", [0, 5])
def test_carried_tiles_keep_their_values(target, steps):
    x, out, i = np.arange(1024, dtype=np.int32) ** 2, np.zeros(8, np.int32), np.arange(8)
    target.launch(walk[(1,)], x, out, steps)
    want = x[16 * steps + i]
    for step in range(steps):
        moved = sum(range(0, step, 2))
        want = want + x[16 * step + i] + x[16 * step + 8 + i] + 6 * x[moved + 2 * i] + 10 * x[500 + i - 3 * step]
    np.testing.assert_array_equal(out, want)
