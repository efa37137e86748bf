"""A program's accesses to global memory appear in order, and cost no barrier where nothing can go wrong."""

import numpy as np
import pytest

import tegula
import tegula.language as tl

pytestmark = pytest.mark.targets("simulator", "cuda")


def test_a_shift_in_place(target):
    @tegula.jit
    def kernel(x, steps):
        at = tl.arange(0, 512)
        for _ in range(steps):
            tl.store(x + at, tl.load(x + at + 1))

    x = np.arange(513, dtype=np.int32)
    target.launch(kernel[(1,)], x, 3, num_warps=16)
    np.testing.assert_array_equal(x, np.minimum(np.arange(513) + 3, 512))


def test_every_warp_reads_a_scalar_before_it_is_overwritten(target):
    @tegula.jit
    def kernel(counter, same, out):
        seen = tl.load(counter)
        tl.store(same, seen + 1)
        tl.store(out + tl.arange(0, 1024), seen)

    counter, out = np.array([41], np.int32), np.zeros(1024, np.int32)
    target.launch(kernel[(1,)], counter, counter, out, num_warps=32)
    assert (counter[0], set(out)) == (42, {41})


def test_a_streaming_loop_has_no_barrier(target):
    @tegula.jit
    def kernel(x, gain, out, n):
        for first in range(0, n, 1024):
            at = first + tl.arange(0, 1024)
            tl.store(out + at, tl.load(x + at) * tl.load(gain))

    x, out = np.arange(2048, dtype=np.float32), np.zeros(2048, np.float32)
    ptx = target.launch(kernel[(1,)], x, np.array([2], np.float32), out, 2048).asm["ptx"]
    np.testing.assert_array_equal(out, 2 * x)
    assert "bar.sync" not in ptx
    assert "st.global.v4.b32" in ptx


@pytest.mark.parametrize(("sem", "before", "after"), [("relaxed", 0, 0), ("release", 1, 0), ("acq_rel", 1, 1)])
def test_a_tile_of_atomics_shares_its_fences(target, sem, before, after):
    @tegula.jit
    def kernel(total, SEM: tl.constexpr):
        at = tl.arange(0, 1024)
        tl.atomic_add(total + at, at, sem=SEM)

    total = np.zeros(1024, np.int32)
    parts = target.launch(kernel[(3,)], total, sem).asm["ptx"].split(".relaxed.gpu.global.add")
    np.testing.assert_array_equal(total, 3 * np.arange(1024))
    assert [part.count("fence.acq_rel.gpu") for part in parts] == [before, *[0] * 7, after]
