"""Which layouts are chosen, as seen in the conversions that remain and the widths of accesses."""

import re

import numpy as np
import pytest

import tegula
import tegula.language as tl
from benchmarks.kernels import streaming, styles
from tegula import ir
from tegula.layouts import conversion_cost
from tests.planning.support import blank, on_cuda, ops_of, planned, product, whole

pytestmark = on_cuda


def conversions(compiled):
    """The element types of the conversions that move data."""
    found = planned(compiled).walk(ir.ConvertLayout)
    return [op.result.element for op in found if conversion_cost(op.source.type.layout, op.result.type.layout, 32)]


def wide_accesses(compiled):
    return len(re.findall(r"(?:ld|st)\.global\S*\.v4\.b32", compiled.asm["ptx"]))


def test_a_transposition_converts_only_its_data(target):
    x, out = whole(64, 64), blank(64, 64, dtype=np.float16)
    compiled = target.launch(streaming.transpose[1, 1], x, out, 64, 64, BLOCK=64)
    np.testing.assert_array_equal(out, x.T)
    assert (conversions(compiled), wide_accesses(compiled)) == ([ir.f16], 8)


def test_indices_are_loaded_where_they_are_used(target):
    table, ids, out = whole(9, 256), np.arange(8) * 5 % 9, blank(8, 256, dtype=np.float16)
    compiled = target.launch(streaming.embedding[1, 1], table, ids, out, 8, 256, ROWS=8, BLOCK=256)
    np.testing.assert_array_equal(out, table[ids])
    assert (conversions(compiled), wide_accesses(compiled)) == ([], 4)


def test_a_gather_of_few_values_leaves_the_others_wide(target):
    x, gain, out = whole(4, 256), whole(4, 1), blank(4, 256, dtype=np.float16)
    compiled = target.launch(styles.scale_channels[(1,)], x, gain, gain, out, 1024, 4, 256, BLOCK=1024)
    np.testing.assert_array_equal(out, x * gain + gain)
    assert (conversions(compiled), wide_accesses(compiled)) == ([], 2)


def test_a_gather_by_a_run_time_quotient_leaves_the_others_wide(target):
    @tegula.jit
    def kernel(x, gain, out, size):
        at = tl.arange(0, 1024)
        tl.store(out + at, tl.load(x + at) * tl.load(gain + at // size) + tl.load(gain + at // size + 1))

    x, gain, out = whole(1024), whole(12, seed=1), blank(1024, dtype=np.float16)
    compiled = target.launch(kernel[(1,)], x, gain, out, 100)
    np.testing.assert_array_equal(out, x * gain.repeat(100)[:1024] + gain[1:].repeat(100)[:1024])
    assert (conversions(compiled), wide_accesses(compiled)) == ([], 2)


@tegula.jit
def product_with_epilogue(a, b, bias, out):
    i = tl.arange(0, 128)
    at = i[:, None] * 128 + i[None, :]
    total = tl.dot(tl.load(a + at), tl.load(b + at)) + tl.load(bias + i)[None, :]
    tl.store(out + at, total - tl.max(total, 1)[:, None])


def test_an_epilogue_converts_once_and_narrow(target):
    a, b, bias, out = whole(128, 128), whole(128, 128, seed=1), whole(128), blank(128, 128, dtype=np.float16)
    compiled = target.launch(product_with_epilogue[(1,)], a, b, bias, out)
    total = product(a, b) + bias
    np.testing.assert_array_equal(out, total - total.max(1, keepdims=True))
    assert set(conversions(compiled)) == {ir.f16}


@pytest.mark.parametrize("n", [1023, 1025, 2049])
def test_whole_tiles_are_wide_despite_an_odd_bound(target, n):
    x, y, out = whole(n), whole(n, seed=1), blank(n + 8, dtype=np.float16)
    arrays = [np.require(array, requirements="O") for array in (x, y, out)]  # Fresh arrays are aligned.
    compiled = target.launch(streaming.add[(tegula.cdiv(n, 1024),)], *arrays, n, BLOCK=1024)
    np.testing.assert_array_equal(arrays[2], [*(x + y), *[77] * 8])
    assert (ops_of(compiled)["if"], wide_accesses(compiled)) == (1, 3)


@tegula.jit
def remainders(x, out, step, limit, HOW: tl.constexpr):
    program, at = tl.program_id(0), tl.arange(0, 512)
    if HOW == "product":
        first = program * step
    elif HOW == "difference":
        first = (limit - program) * 256
    else:
        first = program * 256 // (limit - program * 2) * 256
    tl.store(out + program * 512 + at, tl.load(x + 16 + (first + at) % 16))


@pytest.mark.parametrize("how", ["product", "difference", "quotient"])
def test_remainders_are_wide_only_while_they_are_not_negative(target, how):
    x, program = np.arange(32, dtype=np.float32), np.arange(4)[:, None]
    for step, limit in (256, 7), (-256, 7), (256, 2 + (how == "quotient")):
        out = blank(4, 512)
        compiled = target.launch(remainders[(4,)], x, out, step, limit, how)
        quotient = np.trunc(program * 256 / (limit - program * 2)) if how == "quotient" else 0
        first = {"product": program * step, "difference": (limit - program) * 256, "quotient": quotient * 256}[how]
        np.testing.assert_array_equal(out, 16 + np.fmod(first + np.arange(512), 16))
        assert wide_accesses(compiled) == 2


@tegula.jit
def count_digits(x, counts):
    tl.atomic_add(counts + (tl.load(x + tl.arange(0, 1024)) & 3), 1)


def test_a_scatter_leaves_the_load_wide(target):
    x, counts = whole(1024, dtype=np.int32), np.zeros(4, np.int32)
    assert wide_accesses(target.launch(count_digits[(1,)], x, counts)) == 2
    np.testing.assert_array_equal(counts, np.bincount(x & 3))


@tegula.jit
def hinted_rows(x, out, n):
    at = tl.arange(0, 512)
    row = tl.load(x + at, mask=at < n, other=-1.0)  # @hint: shared_memory
    tl.store(x + at, tl.zeros_like(row))
    tl.store(out + at, row)


def test_a_hinted_load_goes_through_shared_memory(target):
    x, out = whole(512, dtype=np.float32), blank(512)
    expected = np.where(np.arange(512) < 400, x, -1)
    assert ops_of(target.launch(hinted_rows[(1,)], x, out, 400))["async_copy"] == 1
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_lanes_lie_along_the_axis_that_steps_least(target, axis):
    @tegula.jit
    def kernel(x, out, width, stride, AXIS: tl.constexpr):
        at = tl.arange(0, 32)
        near, far = at // width * width + at % width, at * stride
        offsets = tl.expand_dims(near, 1 - AXIS) + tl.expand_dims(far, AXIS)
        tl.store(out + offsets, tl.load(x + offsets))

    x, out = whole(32, 33), blank(32, 33, dtype=np.float16)
    (load,) = planned(target.launch(kernel[(1,)], x, out, 7, 33, axis)).walk(ir.Load)
    np.testing.assert_array_equal(out[:, :32], x[:, :32])
    assert all(basis[axis] for basis in load.result.type.layout.lane)


def test_a_scan_down_columns_stays_mostly_in_each_thread(target):
    @tegula.jit
    def kernel(x, out):
        at = tl.arange(0, 64)[:, None] * 128 + tl.arange(0, 128)[None, :]
        tl.store(out + at, tl.cumsum(tl.load(x + at), 0))

    x, out = whole(64, 128, dtype=np.float32), blank(64, 128)
    compiled = target.launch(kernel[(1,)], x, out)
    np.testing.assert_array_equal(out, x.cumsum(0))
    assert (conversions(compiled), wide_accesses(compiled), compiled.metadata.shared) == ([], 32, 2048)


def test_a_computed_operand_is_staged_in_the_order_that_it_was_loaded(target):
    @tegula.jit
    def kernel(a, b, out):
        i, j = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
        tl.store(out + i * 64 + j, tl.dot(tl.load(a + i * 64 + j), tl.load(b + i + j * 64).to(tl.float16)))

    a, b, out = whole(64, 64), whole(64, 64, dtype=np.float32, seed=1), blank(64, 64)
    ptx = target.launch(kernel[(1,)], a, b, out).asm["ptx"]
    np.testing.assert_array_equal(out, product(a, b.T))
    assert "wgmma" in ptx and not re.search(r"st\.shared\.[bu]16", ptx)


def test_a_pipelined_tile_is_read_again_instead_of_converted(target):
    @tegula.jit
    def kernel(x, out, steps):
        at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        total = tl.zeros((32, 32), tl.float32)
        for step in range(steps):
            tile = tl.load(x + step * 1024 + at)
            total = tl.dot(tile, tile, total)
        tl.store(out + at, total)

    x, out = whole(3, 32, 32), blank(32, 32)
    compiled = target.launch(kernel[(1,)], x, out, 3, num_warps=2)
    np.testing.assert_array_equal(out, product(x, x).sum(0))
    assert ops_of(compiled)["buffer_load"] == 2 and ir.f16 not in conversions(compiled)
