"""Buffers, pointers into them, and copies."""

import numpy as np
import pytest

import tegula
import tegula.language as tl
from tegula.tle import language as tle
from tests.frontend.sources import kernel_from


@tegula.jit
def grid(M: tl.constexpr, N: tl.constexpr):
    return tl.arange(0, M)[:, None] * N + tl.arange(0, N)


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


def test_atomics_count_into_a_buffer(target):
    @tegula.jit
    def digit_starts(keys, starts):
        table = tle.gpu.alloc([16], tl.int32, init_value=tl.zeros([16], tl.int32), nv_mma_shared_layout=False)
        tl.atomic_add(tle.gpu.local_ptr(table, (tl.load(keys + tl.arange(0, 512)) & 15,)), 1)
        tl.store(starts + tl.arange(0, 16), tle.cumsum(tl.load(tle.gpu.local_ptr(table)))[0])
        tl.store(starts + 16, tl.load(tle.gpu.local_ptr(table, (0,)) + 3))

    keys = np.random.default_rng(1).integers(0, 1000, 512, np.int32)
    target.launch(digit_starts[(1,)], keys, starts := np.zeros(17, np.int32))
    counts = np.bincount(keys & 15)
    assert starts.tolist() == [*(counts.cumsum() - counts), counts[3]]


@pytest.mark.parametrize("swizzled", [False, True])
def test_product_from_copied_tiles(target, swizzled):
    @tegula.jit
    def kernel(a, b, out, SWIZZLED: tl.constexpr):
        left = tle.gpu.alloc([32, 32], tl.float16, nv_mma_shared_layout=SWIZZLED)
        right = tle.gpu.alloc([3, 32, 32], tl.float16, nv_mma_shared_layout=SWIZZLED)
        total = tl.zeros([32, 32], tl.float32)
        for step in tle.gpu.pipeline(4, num_stages=2):
            at = step * 1024 + grid(32, 32)
            tle.gpu.copy(a + at, left, [32, 32], mask=at < 4000)
            tle.gpu.copy(b + at, right.slot(step % 3), [32, 32])
            total = tl.dot(tl.load(tle.gpu.local_ptr(left)), right.slot(step % 3).load(), total)
        tl.store(out + grid(32, 32), total)

    a, out = numbers(4, 32, 32, dtype=np.float16), numbers(32, 32)
    target.launch(kernel[(1,)], a, b := a[::-1].copy(), out, swizzled)
    a.reshape(-1)[4000:] = 0
    np.testing.assert_array_equal(out, (a.astype(np.float32) @ b).sum(0))


@pytest.mark.parametrize("swizzled", [False, True])
def test_descriptor_copies_overhang(target, swizzled):
    @tegula.jit
    def kernel(source, destination, SWIZZLED: tl.constexpr):
        at = [tl.program_id(0) * 16, tl.program_id(1) * 32]
        tile = tle.gpu.alloc([16, 32], tl.float32, nv_mma_shared_layout=SWIZZLED)
        tle.gpu.copy(source, tile, [16, 32], at)
        tl.store(tle.gpu.local_ptr(tile), tl.load(tle.gpu.local_ptr(tile)) + 1)
        tle.gpu.copy(tile, destination, [16, 32], at)

    x, out = numbers(20, 44), np.zeros((20, 44), np.float32)
    target.launch(kernel[(2, 2)], *(tegula.TensorDescriptor.from_tensor(one, [16, 32]) for one in (x, out)), swizzled)
    np.testing.assert_array_equal(out, x + 1)


def test_views_and_aliases(target):
    @tegula.jit
    def kernel(out, row):
        words = tle.gpu.alloc([8, 16], tl.int32, init_value=grid(8, 16), nv_mma_shared_layout=False)
        halves = tle.gpu.alloc([32], tl.int16, alias=words, alias_offset_bytes=192)
        i = tl.arange(0, 32)
        tl.store(out + i, halves.load())
        tl.store(out + 32 + i, words.reshape([4, 32]).slot(row).load())
        tl.store(out + 64 + grid(8, 4), words.subslice(5, 3).load())
        swizzled = tle.gpu.alloc([8, 32], tl.int32, init_value=grid(8, 32))
        tl.store(out + 96 + i, swizzled.slot(row).load())

    target.launch(kernel[(1,)], out := np.zeros((4, 32), np.int32), 2)
    words = np.arange(128, dtype=np.int32).reshape(8, 16)
    want = [words[3].view(np.int16), words[4:6], np.pad(words[:, 5:8], [(0, 0), (0, 1)]), np.arange(64, 96)]
    assert out.tolist() == [part.ravel().tolist() for part in want]


def test_compiler_scratch_spares_live_buffers(target):
    @tegula.jit
    def kernel(x, out):
        at = grid(32, 64)
        guard = tle.gpu.alloc([32, 64], tl.int32, nv_mma_shared_layout=False)
        cells = tle.gpu.local_ptr(guard)
        tl.store(cells, at)
        tile = tl.load(x + at)
        for _ in range(2):
            tile = tl.cumsum(tile, 0) - tl.sum(tile) + tl.reshape(tile.T, 32, 64) + tl.sort(tile, 1)
        tl.store(out + at, tile + tl.load(cells))

    x, out = numbers(32, 64, dtype=np.int32), np.zeros((32, 64), np.int32)
    target.launch(kernel[(1,)], x, out)
    for _ in range(2):
        x = x.cumsum(0) - x.sum() + x.T.reshape(32, 64) + np.sort(x, 1)
    np.testing.assert_array_equal(out, x + np.arange(2048).reshape(32, 64))


def test_dsa_moves_a_shorter_tail(target):
    @tegula.jit
    def kernel(x, out, n):
        i = tl.arange(0, 32)
        a, b = tle.dsa.alloc([32], tl.float32, tle.dsa.ascend.UB), tle.dsa.to_buffer(i * 1.0, tle.dsa.ascend.UB)
        for first in tle.dsa.parallel(0, n, 32):
            a.store(0)
            with tle.dsa.hint(inter_no_alias=True):
                tle.dsa.copy(x + first + i, a, [tl.minimum(32, n - first)])
            tle.dsa.max(a, b, a)
            odd = tle.dsa.subview(a, [1], [16], [2])
            odd.store(-tle.dsa.to_tensor(odd))
            tle.dsa.copy(a, out + first + i, [tl.minimum(32, n - first)])

    x, out = numbers(50) * 9, np.full(64, 7, np.float32)
    target.launch(kernel[(1,)], x, out, 50)
    assert out.tolist() == [*(np.maximum(x, np.arange(50) % 32) * (-1.0) ** np.arange(50)), *[7] * 14]


KERNEL = """
import tegula
import tegula.language as tl
from tegula.tle import language as tle

@tegula.jit
def kernel(x, descriptor):
    i = tl.arange(0, 16)
    tile = tle.gpu.alloc([16], tl.float32)
    {}
"""
REFUSALS = {
    "tle.gpu.copy(x + i, x + i, [16])": "exactly one side of a copy must be a buffer",
    "tle.gpu.copy(x + i, tle.dsa.alloc([16], tl.float32, tle.dsa.ascend.UB), [16])": "must be in smem",
    "tle.gpu.copy(x + i, tile, [8])": "must be the buffer's",
    "tle.gpu.copy(x + tl.arange(0, 8), tile, [16])": "must be the pointers'",
    "tle.gpu.copy(descriptor, tle.gpu.alloc([8], tl.float32), [8], [0])": "must be the descriptor's block",
    "tle.gpu.copy(i, tile, [16])": "must hold pointers",
    "tle.gpu.copy(x + i, tle.gpu.alloc([16], tl.int32), [16])": "cannot change the dtype",
    "tle.gpu.copy(descriptor, tile, [16])": "needs offsets",
    "tle.gpu.copy(descriptor, tile, [16], 0)": "must be a tuple or a list",
    "tle.gpu.copy(descriptor, tile, [16], [0, 0])": "needs 1 offsets",
    "tle.gpu.copy(descriptor, tile, [16], [0], tle.gpu.alloc_barrier())": "expect_bytes=64",
    "tle.gpu.local_ptr(tle.gpu.alloc([4, 16], tl.int8), (0, i))": "no broadcasting",
    "tle.gpu.alloc([16], tl.int32, alias=tile, alias_offset_bytes=4)": "do not fit",
    "tile.slot(0)": "two or more axes",
    "tle.extract_tile(i, 4, [4])": "outside the grid",
    "tle.pipe(capacity=3, data=tle.gpu.alloc([2, 16], tl.int8))": "with 3 stages",
    "tle.remote(x, 0)": "needs a buffer or local pointers",
}


@pytest.mark.parametrize("statement", REFUSALS)
def test_each_refusal_has_its_own_message(tmp_path, target, statement):
    kernel, x = kernel_from(tmp_path / "refused.py", KERNEL.format(statement)), numbers(16)
    with pytest.raises(tegula.CompilationError, match=REFUSALS[statement]) as caught:
        target.launch(kernel[(1,)], x, tegula.TensorDescriptor.from_tensor(x, [16]))
    assert type(caught.value.__cause__) is ValueError
