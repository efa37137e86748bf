"""Loops whose loads run ahead: the results, and that the intended machinery produced them."""

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn

import tegula
import tegula.language as tl
from benchmarks.kernels import attention, products, styles
from tegula import TensorDescriptor, cdiv, ir, simulator
from tegula.backends.cuda.host.simulated import SimulatorBackend
from tegula.backends.cuda.planning import descriptors
from tests.planning.support import blank, on_cuda, ops_of, planned, product, whole

pytestmark = on_cuda
TILES = {"BM": 64, "BN": 64, "BK": 64}


def run_matmul(target, a, b, **options):
    (m, k), n = a.shape, b.shape[1]
    out, options = blank(m, n), TILES | options
    strides = [stride // a.itemsize for stride in (*a.strides, *b.strides)]
    grid = (cdiv(m, options["BM"]) * cdiv(n, options["BN"]),)
    compiled = target.launch(products.matmul[grid], a, b, out, m, n, k, *strides, **options)
    np.testing.assert_array_equal(out, product(a, b))
    return ops_of(compiled)


@pytest.mark.parametrize("transposed", ["neither", "left", "right"])
def test_wrapped_and_masked_pointers_become_tma(target, transposed):
    a = whole(208, 80).T if transposed == "left" else whole(80, 208)
    b = whole(80, 208, seed=1).T if transposed == "right" else whole(208, 80, seed=1)
    ops = run_matmul(target, a, b)
    assert (ops["bulk_load"], ops["warp_specialize"], ops["load"], ops["store"]) == (2, 1, 0, 0)


def test_boxes_wholly_past_the_edge(target):
    ops = run_matmul(target, whole(16, 80), whole(80, 272), BM=128, BN=256, num_warps=8)
    assert ops["bulk_store"] > 1  # In strips, for want of room.


@pytest.mark.parametrize("rows", [1, 2, 4, 8, 16])
def test_the_narrowest_strips_are_still_aligned(target, monkeypatch, rows):
    @tegula.jit
    def count(out, R: tl.constexpr):
        for step in range(2):
            numbers = (step * R + tl.arange(0, R))[:, None] * 64 + tl.arange(0, 64)[None, :]
            tl.make_tensor_descriptor(out, [2 * R, 64], [64, 1], [R, 64]).store([step * R, 0], numbers.to(tl.float32))

    cut = descriptors._cut
    monkeypatch.setattr(descriptors, "_cut", lambda store, room, builder: cut(store, 0, builder))
    compiled = target.launch(count[(1,)], out := blank(2 * rows, 64), rows)
    assert ops_of(compiled)["bulk_store"] > 1 and out.ravel().tolist() == list(range(out.size))


def test_blocks_take_several_programs_each(target):
    assert run_matmul(target, whole(640, 64), whole(64, 128), BM=128, BN=128)["for"] == 4


@pytest.mark.parametrize(("k", "stages"), [(16, 3), (48, 2), (176, 4)])
def test_light_loops_use_plain_copies(target, k, stages):
    ops = run_matmul(target, whole(80, k), whole(k, 48), BK=32, num_stages=stages)
    assert (ops["async_copy"], ops["bulk_load"]) == (2 * stages, 0)


def test_one_stage_is_no_pipeline(target):
    ops = run_matmul(target, whole(64, 128), whole(128, 64), num_stages=1)
    assert ops["async_copy"] == ops["bulk_load"] == 0


def test_stages_that_do_not_fit_are_dropped(target):
    assert run_matmul(target, whole(64, 128), whole(128, 64), num_stages=40)["bulk_load"]


def test_a_negative_stride_falls_back(target):
    a, b, out = whole(64, 128), whole(128, 64), blank(64, 64)
    target.launch(products.matmul[(1,)], a[63:], b, out, 64, 64, 128, -128, 1, 64, 1, **TILES)
    np.testing.assert_array_equal(out, product(a[::-1], b))


@pytest.mark.parametrize("kernel", [styles.matmul_block_pointers, styles.linear_relu])
def test_other_styles_become_tma(target, kernel):
    a, b, bias, out = whole(80, 144), whole(144, 96), whole(96), blank(80, 96)
    is_linear = kernel is styles.linear_relu
    operands = (a, b.T.copy(), bias) if is_linear else (a, b)
    compiled = target.launch(kernel[2, 2], *operands, out, 80, 96, 144, **TILES)
    np.testing.assert_array_equal(out, np.maximum(product(a, b) + bias, 0) if is_linear else product(a, b))
    assert ops_of(compiled)["bulk_load"] == 2


@tegula.jit
def shifted_window(a, b, out, shifts, M, K):
    """Rows before the first and after the last read as zero."""
    top = tl.load(shifts + tl.program_id(0))
    a_at = tl.make_block_ptr(a, (M, K), (K, 1), (top, 0), (64, 64), (1, 0))
    b_at = tl.make_block_ptr(b, (K, 64), (64, 1), (0, 0), (64, 64), (1, 0))
    total = tl.zeros((64, 64), tl.float32)
    for _ in range(0, K, 64):
        total += tl.dot(tl.load(a_at, boundary_check=(0, 1)), tl.load(b_at, boundary_check=(0,)))
        a_at, b_at = tl.advance(a_at, (0, 64)), tl.advance(b_at, (64, 0))
    tl.store(out + tl.program_id(0) * 4096 + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :], total)


def test_bounds_on_both_sides(target):
    a, b, out, shifts = whole(40, 80), whole(80, 64), blank(4, 64, 64), np.array([-5, 7, -100, 40], np.int32)
    compiled = target.launch(shifted_window[(4,)], a, b, out, shifts, 40, 80)
    padded = np.pad(product(a, b), ((100, 100), (0, 0)))
    np.testing.assert_array_equal(out, [padded[100 + shift :][:64] for shift in shifts])
    assert ops_of(compiled)["bulk_load"] == 2


@tegula.jit
def wrapped_rows(a, b, out, M, K):
    """The wrapped rows are stored too, so they must hold what the wrap gives."""
    m, n = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for done in range(0, K, 64):
        k = done + n
        total += tl.dot(tl.load(a + (m % M)[:, None] * K + k[None, :]), tl.load(b + k[:, None] * 64 + n[None, :]))
    tl.store(out + m[:, None] * 64 + n[None, :], total)


def test_a_wrap_that_shows_is_tested_at_launch(target):
    for rows in 64, 48:
        a, b, out = whole(rows, 128), whole(128, 64), blank(128, 64)
        compiled = target.launch(wrapped_rows[(2,)], a, b, out, rows, 128)
        np.testing.assert_array_equal(out, product(a, b)[np.arange(128) % rows])
    assert ops_of(compiled)["bulk_load"] == 2


@tegula.jit
def running_products(source, weights, sink, steps):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    for step in range(steps):
        result = tl.dot(tl.load(source + step * 4096 + at), tl.load(weights + step * 4096 + at))
        tl.store(sink + (step + 1) * 4096 + at, result)
        tl.debug_barrier()


def test_loads_do_not_pass_stores_to_the_same_array(target):
    first, turn = whole(64, 64), np.roll(np.eye(64, dtype=np.float16), 1, 1)
    weights = np.stack([turn] * 4)
    chain, apart = (np.stack([first] * 5) for _ in range(2))
    target.launch(running_products[(1,)], chain, weights, chain, 4)
    np.testing.assert_array_equal(chain, [np.roll(first, step, 1) for step in range(5)])
    compiled = target.launch(running_products[(1,)], np.stack([first] * 4), weights, apart, 4)
    np.testing.assert_array_equal(apart[1:], [np.roll(first, 1, 1)] * 4)
    assert ops_of(compiled)["bulk_load"] == 2


@tegula.jit
def gathered_matmul(a, b, out, rows, pages, count):
    """Rows of `a` are picked once, and a page of `b` in each iteration."""
    i = tl.arange(0, 64)
    picked = tl.load(rows + i)
    total = tl.zeros((64, 64), tl.float32)
    for step in range(count):
        left = tl.load(a + picked[:, None] * (count * 64) + step * 64 + i[None, :], mask=picked[:, None] >= 0, other=1)
        total += tl.dot(left, tl.load(b + tl.load(pages + step) * 4096 + i[:, None] * 64 + i[None, :]))
    tl.store(out + i[:, None] * 64 + i[None, :], total)


def test_gathered_rows_are_copied_beside_a_producer(target):
    a, b, out = whole(9, 320), whole(3, 64, 64), blank(64, 64)
    rows, pages = np.arange(64, dtype=np.int32) * 7 % 10 - 1, np.array([2, 0, 1, 1, 2], np.int32)
    ops = ops_of(target.launch(gathered_matmul[(1,)], a, b, out, rows, pages, 5))
    np.testing.assert_array_equal(out, product(np.where(rows[:, None] < 0, 1, a[rows]), b[pages].reshape(320, 64)))
    assert ops["async_copy"] and ops["bulk_load"] == 1


@tegula.jit
def skipping_matmul(a, b, out, wanted):
    """The loop ends on loaded data, and some iterations load nothing."""
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    step = 0
    while tl.load(wanted + step) >= 0:
        if tl.load(wanted + step) > 0:
            total = tl.dot(tl.load(a + step * 4096 + at), tl.load(b + step * 4096 + at), total)
        step += 1
    tl.store(out + at, total)


def test_the_producer_follows_control_flow(target):
    a, b, out = whole(8, 64, 64), whole(8, 64, 64, seed=1), blank(64, 64)
    wanted = np.array([1, 0, 1, 1, 0, 1, 1, 1, -1], np.int32)
    ops = ops_of(target.launch(skipping_matmul[(1,)], a, b, out, wanted))
    np.testing.assert_array_equal(out, product(a, b)[wanted[:8] > 0].sum(0))
    assert ops["warp_specialize"] == 1


def test_grouped_matmul(target):
    starts = np.array([0, 70, 70, 73], np.int32)
    a, weights, out = whole(73, 80), whole(3, 80, 48), blank(73, 48)
    compiled = target.launch(products.grouped_matmul[(2,)], a, weights, out, starts, 3, 48, 80, **TILES)
    np.testing.assert_array_equal(out, np.concatenate([product(a[:70], weights[0]), product(a[70:], weights[2])]))
    assert ops_of(compiled)["warp_specialize"] == 1


@pytest.mark.parametrize("width", [72, 70])
def test_a_descriptor_store_stops_at_the_end_of_a_row(target, width):
    a, b, room = whole(70, 80), whole(80, 72), blank(70, 80)
    tiles = [TensorDescriptor.from_tensor(a, [64, 64]), TensorDescriptor.from_tensor(b, [64, 64])]
    tiles.append(TensorDescriptor(room, [70, width], [80, 1], [64, 64]))
    target.launch(products.matmul_descriptors[(4,)], *tiles, 70, width, 80, **TILES)
    np.testing.assert_array_equal(room[:, :width], product(a, b)[:, :width])
    assert (room[:, width:] == 77).all()


def attend(q, k, v):
    scores = np.where(np.tri(q.shape[1], dtype=bool), product(q, k.mT) * 0.1, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return product(weights / weights.sum(-1, keepdims=True), v)


@pytest.mark.parametrize(
    ("heads", "length", "rows", "depth", "expected"),
    [(3, 384, 128, 128, "warpgroup_turn"), (7, 192, 64, 64, "warp_specialize"), (1, 256, 128, 64, "barrier")],
)
def test_causal_attention(target, heads, length, rows, depth, expected):
    q, k, v = (whole(heads, length, depth, seed=seed) for seed in range(3))
    out, kernel = blank(heads, length, depth, dtype=np.float16), attention.causal_attention[length // rows, heads]
    compiled = target.launch(kernel, q, k, v, out, length, 0.1, BM=rows, BN=64, D=depth, num_warps=rows // 16)
    np.testing.assert_allclose(out, attend(q, k, v), atol=4e-3)
    assert ops_of(compiled)[expected]
    if expected != "barrier":
        assert any(wait.pending == 1 for wait in planned(compiled).walk(ir.WarpgroupWait))


@tegula.jit
def weighted_sum(x, weights, out, n, STAGES: tl.constexpr):
    total = tl.zeros((512,), tl.float32)
    for first in tl.range(0, n, 512, num_stages=STAGES):
        at = first + tl.arange(0, 512)
        total += tl.load(x + at, mask=at < n, other=1.0) * tl.load(weights + first // 512)
    tl.store(out, tl.sum(total))


@pytest.mark.parametrize(("stages", "warps", "copies", "loads"), [(None, 1, 0, 4), (None, 4, 4, 2), (3, 1, 3, 2)])
@pytest.mark.parametrize("n", [0, 16, 1552])
def test_reduction_loops_load_ahead(target, stages, warps, copies, loads, n):
    x, weights, out = whole(max(n, 4), dtype=np.float32), whole(4, dtype=np.float32), blank(1)
    ops = ops_of(target.launch(weighted_sum[(1,)], x, weights, out, n, stages, num_warps=warps))
    padded = np.pad(x[:n], (0, -n % 512), constant_values=1).reshape(-1, 512)
    assert out[0] == padded.sum(1) @ weights[: len(padded)]
    assert (ops["async_copy"], ops["load"]) == (copies, loads)


@pytest.mark.parametrize("dtype", [np.float32, float8_e4m3fn])
def test_a_right_operand_in_the_wrong_order_goes_through_registers(target, dtype):
    ops = run_matmul(target, whole(80, 144, dtype=dtype), whole(144, 80, dtype=dtype), BN=128, BK=128)
    assert (ops["bulk_load"], ops["buffer_load"], ops["buffer_store"]) == (2, 1, ops["bulk_store"])


@tegula.jit
def quantised_matmul(a, packed, scales, out, K):
    """Each byte holds two weights, one above the other."""
    m, n, k = tl.arange(0, 64), tl.arange(0, 128), tl.arange(0, 64)
    total = tl.zeros((64, 128), tl.float32)
    for done in range(0, K, 64):
        pairs = tl.load(packed + ((done + k) // 2)[:, None] * 128 + n[None, :])
        weights = (pairs >> (k % 2 * 4)[:, None] & 15).to(tl.float16) * tl.load(scales + done // 64 * 128 + n)[None, :]
        total = tl.dot(tl.load(a + m[:, None] * K + done + k[None, :]), weights, total)
    tl.store(out + m[:, None] * 128 + n[None, :], total)


def test_computed_weights_stay_in_registers(target):
    a, scales, out = whole(64, 192), whole(3, 128), blank(64, 128)
    weights = np.random.default_rng(0).integers(16, size=(192, 128), dtype=np.uint8)
    ops = ops_of(target.launch(quantised_matmul[(1,)], a, weights[::2] | weights[1::2] << 4, scales, out, 192))
    np.testing.assert_array_equal(out, product(a, weights * scales.repeat(64, 0)))
    assert (ops["warpgroup_mma"], ops["buffer_store"]) == (1, ops["bulk_store"])


@tegula.jit
def tile_after_tile(a, b, out, M, K):
    """The rows that are stored are counted apart from those that are loaded, so only the promise shows their run."""
    i, stored = tl.arange(0, 64), tl.program_id(0)
    for tile in tl.range(tl.program_id(0), tl.cdiv(M, 64), tl.num_programs(0), flatten=True):
        m = tile * 64 + i
        m = tl.max_contiguous(tl.multiple_of(tl.where(m < M, m, 0), 64), 64)
        total = tl.zeros((64, 64), tl.float32)
        for done in range(0, K, 64):
            k = done + i
            total += tl.dot(tl.load(a + m[:, None] * K + k[None, :]), tl.load(b + k[:, None] * 64 + i[None, :]))
        rows = stored * 64 + i
        tl.store(out + rows[:, None] * 64 + i[None, :], total, mask=rows[:, None] < M)
        stored += tl.num_programs(0)


def test_a_kernel_that_loops_over_its_tiles(target):
    for rows in 320, 80:
        a, b, out = whole(rows, 128), whole(128, 64), blank(rows, 64)
        compiled = target.launch(tile_after_tile[(2,)], a, b, out, rows, 128)
        np.testing.assert_array_equal(out, product(a, b))
    assert ops_of(compiled)["bulk_load"] == 2


@pytest.mark.targets("simulator")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, float8_e4m3fn])
def test_ampere(target, dtype):
    with tegula.target(SimulatorBackend(80)):
        ops = run_matmul(target, whole(80, 144, dtype=dtype), whole(144, 48, dtype=dtype))
    assert (ops["async_copy"], ops["dot"]) == (6, 1)


@tegula.jit
def batched_descriptors(a, b, out, lengths, M, K, RAGGED: tl.constexpr):
    for batch in range(tl.program_id(0), 7, tl.num_programs(0)):
        rows = tl.load(lengths + batch) if RAGGED else M
        left = tl.make_tensor_descriptor(a + batch * M * K, [rows, K], [K, 1], [64, 64])
        right = tl.make_tensor_descriptor(b, [K, 64], [64, 1], [64, 64])
        total = tl.zeros((64, 64), tl.float32)
        for done in range(0, K, 64):
            total = tl.dot(left.load([0, done]), right.load([done, 0]), total)
        tl.make_tensor_descriptor(out + batch * M * 64, [rows, 64], [64, 1], [64, 64]).store([0, 0], total)


@pytest.mark.parametrize("ragged", [False, True])
def test_descriptors_made_in_the_kernel(target, ragged):
    a, b, out = whole(7, 40, 80), whole(80, 64), blank(7, 40, 64)
    lengths = np.array([40, 3, 17, 40, 1, 39, 8] if ragged else [40] * 7, np.int32)
    compiled = target.launch(batched_descriptors[(2,)], a, b, out, lengths, 40, 80, ragged)
    np.testing.assert_array_equal(out, np.where(np.arange(40)[:, None] < lengths[:, None, None], product(a, b), 77))
    assert ("tensormap.replace" in compiled.asm["ptx"]) == ragged
    for after_acquire in compiled.asm["ptx"].split("tensormap::generic.acquire")[1:]:
        assert "cp.async.bulk.wait_group" in after_acquire.split(";")[2]


def test_a_slot_is_released_only_after_it_has_been_read(target):
    """Reads with bank conflicts are slow enough for a GPU to show the race; anywhere, the fence can be seen."""
    rows, columns = (1216, 576) if target.name == "cuda" else (64, 32)
    a, b = whole(656, rows, dtype=np.float32).T, whole(656, columns, dtype=np.float32)
    for _ in range(20 if target.name == "cuda" else 1):
        ops = run_matmul(target, a, b, BN=32, num_warps=8, num_stages=2)
    assert ops["proxy_fence"] == ops["buffer_load"] == 2


@tegula.jit
def hashed_tiles(a, b, out, spread, limit, K):
    """The offset of `a`, and the rows' numbers, come right only by wrapping."""
    i = tl.arange(0, 64)
    far = tl.program_id(0) * spread
    rows = far + i[:, None]
    total = tl.zeros((64, 64), tl.float32)
    for done in range(0, K, 64):
        k = done + i
        left = tl.load(a + (far * 4 + i[:, None] * K + k[None, :]), mask=rows < limit, other=0.0)
        total += tl.dot(left, tl.load(b + k[:, None] * 64 + i[None, :]))
    tl.store(out + tl.program_id(0) * 4096 + i[:, None] * 64 + i[None, :], total)


def test_offsets_and_masks_wrap_as_they_would_without_tma(target):
    a, b, out = whole(66, 128), whole(128, 64), blank(3, 64, 64)
    compiled = target.launch(hashed_tiles[(3,)], a, b, out, 2**30 + 32, 40, 128)
    expected = [product(a[:64], b) * (np.arange(64) < 40)[:, None], np.zeros((64, 64)), product(a[2:], b)]
    np.testing.assert_array_equal(out, expected)
    assert ops_of(compiled)["bulk_load"] == 2


@tegula.jit
def store_at(a, b, out, tops, M, K):
    i = tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for done in range(0, K, 64):
        k = done + i
        total += tl.dot(tl.load(a + i[:, None] * K + k[None, :]), tl.load(b + k[:, None] * 64 + i[None, :]))
    tl.store(tl.make_block_ptr(out, (M, 64), (64, 1), (tl.load(tops), 0), (64, 64), (1, 0)), total, boundary_check=(0,))


def test_a_stored_block_may_start_before_its_array(target):
    a, b, out = whole(64, 128), whole(128, 64), blank(40, 64)
    target.launch(store_at[(1,)], a, b, out, np.array([-5], np.int32), 40, 128)
    np.testing.assert_array_equal(out, product(a, b)[5:45])


def test_any_number_of_wrapped_rows_becomes_tma(target):
    assert run_matmul(target, whole(75, 128), whole(128, 64))["bulk_load"] == 2


@tegula.jit
def sum_of_blocks(source, out, steps):
    total = tl.zeros((8, 32), tl.float32)
    for step in range(steps):
        total += source.load([8 * step, 0])
    tl.store(out + tl.arange(0, 8)[:, None] * 32 + tl.arange(0, 32)[None, :], total)


def test_a_lone_warp_finishes_its_loads_before_it_refills_their_slot(target):
    x, out = whole(56, 32, dtype=np.float32), blank(8, 32)
    target.launch(sum_of_blocks[(1,)], TensorDescriptor.from_tensor(x, [8, 32]), out, 7, num_warps=1)
    np.testing.assert_array_equal(out, x.reshape(7, 8, 32).sum(0))


@tegula.jit
def write_then_copy(x, other, out, SAME: tl.constexpr):
    at = tl.arange(0, 8)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store((x if SAME else other) + at, at)
    tl.store(out + at, tl.make_tensor_descriptor(x, [8, 32], [32, 1], [8, 32]).load([0, 0]))


@pytest.mark.parametrize("same", [True, False])
def test_tma_sees_what_plain_stores_wrote(target, same):
    x, other, out = (blank(256, dtype=np.int32) for _ in range(3))
    ptx = target.launch(write_then_copy[(1,)], x, other, out, same).asm["ptx"]
    np.testing.assert_array_equal(out, np.arange(256) if same else 77)
    assert ("fence.proxy.async.global" in ptx.partition("cp.async.bulk.tensor")[0]) == same


def test_rows_of_a_multiple_of_eight_become_tma_and_others_fall_back(target):
    assert run_matmul(target, whole(75, 136), whole(136, 72))["bulk_load"] == 2
    run_matmul(target, whole(75, 132), whole(132, 70))


@pytest.mark.parametrize("transposed", ["", "by strides", "by trans"])
def test_multiply_adds_read_their_operands_from_the_pipeline(target, transposed):
    @tegula.jit
    def kernel(a, b, out, K, b_row, b_col, TURNS: tl.constexpr):
        i, k = tl.arange(0, 64), tl.arange(0, 32)
        total = tl.zeros((64, 64), tl.float32)
        for done in range(0, K, 32):
            left = tl.load(a + i[:, None] * K + done + k[None, :])
            at = b + (done + k[:, None]) * b_row + i[None, :] * b_col
            right = tl.load(b + i[:, None] * b_col + done + k[None, :]).T if TURNS else tl.load(at)
            total = tl.dot(left, right, total, input_precision="ieee")
        tl.store(out + i[:, None] * 64 + i[None, :], total)

    a, out = whole(64, 160, dtype=np.float32), blank(64, 64)
    b = whole(64, 160, dtype=np.float32, seed=1).T if transposed else whole(160, 64, dtype=np.float32)
    with simulator.count() as counters:
        strides = [stride // 4 for stride in b.strides]
        compiled = target.launch(kernel[(1,)], a, b, out, 160, *strides, transposed == "by trans")
    np.testing.assert_array_equal(out, product(a, b))
    assert not any(line.bank_conflicts for line in counters.lines.values())
    assert "st.shared" not in compiled.asm["ptx"].partition("$end_loop")[0]


@tegula.jit
def copy_by_descriptor_if_aligned(source, out, M, K, ALWAYS: tl.constexpr):
    rows, columns = tl.arange(0, 16)[:, None], tl.arange(0, 64)[None, :]
    if ALWAYS or K % 16 == 0:
        tile = tl.make_tensor_descriptor(source, [M, K], [K, 1], [16, 64]).load([0, 0])
    else:
        tile = tl.load(source + rows * K + columns, (rows < M) & (columns < K))
    tl.store(out + rows * 64 + columns, tile)


@pytest.mark.parametrize("always", [False, True])
def test_a_descriptor_that_tma_cannot_take_uses_pointers(target, always):
    for height, width in [(9, 48), (9, 51), (0, 48)] * 4:  # Often enough for the fast launch to learn each.
        source, out = whole(9, width), blank(16, 64)
        target.launch(copy_by_descriptor_if_aligned[(1,)], source, out, height, width, always)
        np.testing.assert_array_equal(out, np.pad(source[:height], [(0, 16 - height), (0, 64 - width)]))


def test_the_second_pass_over_a_row_finds_it_in_the_cache(target):
    x, gain, out = whole(2, 4096), whole(4096, seed=1), blank(2, 4096, dtype=np.float16)
    compiled = target.launch(styles.rms_norm[(2,)], x, gain, out, 4096, 0.0, BLOCK=1024)
    wide = x.astype(np.float32)
    np.testing.assert_allclose(out, wide / np.sqrt((wide * wide).mean(1, keepdims=True)) * gain, rtol=1e-3)
    hints = [load.eviction for load in planned(compiled).walk(ir.Load) if load.eviction]
    assert list(dict.fromkeys(hints)) == ["evict_last", "evict_first"]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_recurrence_loads_ahead_of_its_stores_to_another_array(target, in_place):
    @tegula.jit
    def kernel(x, out, steps):
        at, state = tl.arange(0, 64), tl.zeros((64,), tl.float32)
        for step in range(steps):
            state += tl.load(x + step * 64 + at)
            tl.store(out + (step + 1) * 64 + at, state)

    x = whole(6, 64, dtype=np.float32)
    expected = x[0] * 2.0 ** np.arange(5)[:, None] if in_place else x[:5].cumsum(0)
    out = x if in_place else blank(6, 64)
    assert ops_of(target.launch(kernel[(1,)], x, out, 5, num_stages=1))["load"] == 2
    np.testing.assert_array_equal(out[1:], expected)


def test_a_ring_has_no_more_slots_than_a_program_fills(target):
    @tegula.jit
    def kernel(a, b, out, is_wanted):
        i, j = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
        total = tl.zeros((64, 64), tl.float32)
        for step in range(2):
            left, right = tl.load(a + i * 128 + step * 64 + j), tl.load(b + (step * 64 + i) * 64 + j)
            if is_wanted > 0:  # Programs may then differ in length, so a block runs only one.
                total = tl.dot(left, right, total)
        tl.store(out + i * 64 + j, total)

    a, b, out = whole(64, 128), whole(128, 64, seed=1), blank(64, 64)
    compiled = target.launch(kernel[(1,)], a, b, out, 2)
    np.testing.assert_array_equal(out, product(a, b))
    assert [op.result.shape[0] for op in planned(compiled).walk(ir.Allocate) if op.result.element is ir.i64] == [2, 2]


def test_products_in_flight_leave_room_for_a_second_block(target):
    @tegula.jit
    def kernel(a, b, out):
        i, j = tl.arange(0, 128)[:, None], tl.arange(0, 128)[None, :]
        left, total = tl.load(a + i * 128 + j), tl.zeros((128, 128), tl.float32)
        for step in tl.static_range(3):
            total = tl.dot(left, tl.load(b + (step * 128 + i) * 128 + j), total)
        tl.store(out + i * 128 + j, total)

    a, b, out = whole(128, 128), whole(3, 128, 128, seed=1), blank(128, 128)
    assert target.launch(kernel[(1,)], a, b, out).metadata.shared <= 113 * 1024
    np.testing.assert_array_equal(out, product(a, b).sum(0))


def test_a_first_iteration_that_differs_leaves_the_loop(target):
    @tegula.jit
    def kernel(x, out):
        at, state = tl.arange(0, 64), tl.zeros((64,), tl.float32)
        for first in range(64, 320, 64):
            row = tl.load(x + first + at)
            if first == 64:
                state = row * row
            else:
                state = 2 * state + row
        tl.store(out + at, state)

    x, out = whole(5, 64, dtype=np.float32), blank(64)
    assert ops_of(target.launch(kernel[(1,)], x, out))["if"] == 0
    np.testing.assert_array_equal(out, 8 * x[1] ** 2 + 4 * x[2] + 2 * x[3] + x[4])
