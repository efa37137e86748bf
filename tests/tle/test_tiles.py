"""TLE's functions on tiles, and hints."""

import warnings

import numpy as np
import pytest

import tegula
import tegula.language as tl
from tegula import ir
from tegula.errors import HintWarning
from tegula.tle import language as tle


@tegula.jit
def square(N: tl.constexpr):
    return tl.arange(0, N)[:, None] * N + tl.arange(0, N)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_exclusive_cumsum(target, dtype, reverse):
    @tegula.jit
    def kernel(x, out, REVERSE: tl.constexpr):
        i = tl.arange(0, 64)
        before, total = tle.cumsum(tle.load(x + i, mask=i < 50, other=1, is_async=True), reverse=REVERSE)
        tl.store(out + i, before)
        tl.store(out + 64, total + tle.cumsum(total)[0])

    x = np.random.default_rng(0).integers(0, 100, 64).astype(dtype)
    if dtype == np.float32:
        x[49] = np.inf  # Subtracting it from the inclusive sum would give NaN.
    target.launch(kernel[(1,)], x, out := np.zeros(65), reverse)
    terms = np.where(np.arange(64) < 50, x, 1).astype(float)[:: -1 if reverse else 1]
    np.testing.assert_array_equal(out, [*np.r_[0, terms.cumsum()[:-1]][:: -1 if reverse else 1], terms.sum()])


def test_tiles_are_extracted_and_inserted(target):
    @tegula.jit
    def kernel(out, row, number):
        x = square(16)
        x = tle.insert_tile(x, -tle.extract_tile(x, [row, 1], tile_shape=[4, 8]), number)
        strip = tle.dsa.extract_slice(x, [row, 1], [2, 4], [3, 2]) + tle.dsa.extract_element(x, (row, 5))
        tl.store(
            out + square(16),
            tle.dsa.insert_slice(
                x,
                strip,
                [9, row],
                [2, 4],
                [1, 3],
            ),
        )

    target.launch(kernel[(1,)], out := np.zeros((16, 16), np.int32), 2, 6)
    want = np.arange(256).reshape(16, 16)
    want[12:, :8] = -want[8:12, 8:]
    want[9:11, 2:14:3] = want[2:6:3, 1:9:2] + want[2, 5]
    np.testing.assert_array_equal(out, want)


def source_of(kernel):
    with tegula.target("interpreter"):
        return ir.parse_kernel(kernel[(1,)](np.zeros(64, np.float32)).asm["source"])


@tegula.jit
def hinted(x):
    i = tl.arange(0, tle.get_hyperparam("num_warps") * 4)
    total = tl.load(x + i, mask=i < 9, other=2.0).to(tl.float32)  # @hint: shared_memory
    for step in tle.range(1, 3, reorder=True):  # @hint: bind_sub_block
        total += tl.load(x + step * 16 + i) + len("#@hint: nothing")  # @hint:dma,multibuffer
    tl.store(x + 48 + i, total)


def test_hints_reach_the_ir():
    found = [(op.mnemonic, op.hints) for op in source_of(hinted).walk() if op.hints]
    assert found == [("load", ("shared_memory",)), ("for", ("bind_sub_block",)), ("load", ("dma", "multibuffer"))]


def test_hints_change_no_result(target):
    x = np.arange(64, dtype=np.float32)
    want = np.where(np.arange(16) < 9, x[:16], 2) + x[16:32] + x[32:48] + 30
    target.launch(hinted[(1,)], x)
    np.testing.assert_array_equal(x[48:], want)


def test_unknown_and_misplaced_hints_warn_once():
    @tegula.jit
    def helper(x):
        # @hint: dma
        return tl.load(x)  # @hint: shared_memroy

    @tegula.jit
    def kernel(x):
        tl.store(x, helper(x) + helper(x))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        source_of(kernel)
    top = helper.source.first_line
    assert [(one.category, one.filename, one.lineno) for one in caught] == [
        (HintWarning, __file__, top + n) for n in (1, 2)
    ]
    assert "does nothing here" in str(caught[0].message)
    assert "did you mean `shared_memory`" in str(caught[1].message)
