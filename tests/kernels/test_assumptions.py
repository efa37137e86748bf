"""Kernels that look like those which the optimisers favour, but break one of their assumptions."""

import numpy as np
import pytest

import tegula
import tegula.language as tl
from tests.targets import guarded

SIDE = 64
TILE = tl.constexpr(SIDE)


def whole(*shape, dtype=np.float16, seed=0, most=3):
    return guarded(np.random.default_rng([seed, *shape]).integers(-most, most + 1, shape).astype(dtype), "end")


def wide(array):
    return array.astype(np.float64)


@tegula.jit
def rows_times_b(a, b, out, first, count, stride, K, ROWS: tl.constexpr):
    """A product that is heavy enough for TMA and a producer warp; `ROWS` says which rows of `a` it takes."""
    i = tl.arange(0, TILE)
    if ROWS == "unsigned range":
        rows, live = i - first, (i - first).to(tl.uint32) < count
    elif ROWS == "unsigned offset":
        rows, live = (i.to(tl.uint32) + first.to(tl.uint32) + 16).to(tl.int64), i < count
    elif ROWS == "wrapped sum":
        rows, live = i, i + first < count
    elif ROWS == "negative remainder":
        rows, live = (i + first) % count + count, i >= 0
    else:
        rows, live = first + i, i < count
    total = tl.zeros((TILE, TILE), tl.float32)
    for done in range(0, K, TILE):
        left = tl.load(a + rows[:, None] * stride + (done + i)[None, :], mask=live[:, None], other=0.0)
        total = tl.dot(left, tl.load(b + (done + i)[:, None] * TILE + i[None, :]), total)
    tl.store(out + i[:, None] * TILE + i[None, :], total)


LANES = np.arange(SIDE)


@pytest.mark.parametrize(
    ("kind", "first", "count", "rows", "live"),
    [
        ("unsigned range", 16, 32, LANES - 16, (LANES >= 16) & (LANES < 48)),
        ("unsigned offset", -16, 48, LANES, LANES < 48),
        ("wrapped sum", 2**31 - 32, 16, LANES, LANES >= 32),
        ("negative remainder", -128, 64, np.fmod(LANES - 128, 64) + 64, LANES >= 0),
        ("plain", 0, -16, LANES, LANES < 0),
        ("plain", 0, 0, LANES, LANES < 0),
    ],
)
def test_rows_of_a_product_that_are_no_plain_rectangle(target, kind, first, count, rows, live):
    a, b, out = whole(160, 128), whole(128, SIDE), np.zeros((SIDE, SIDE), np.float32)
    target.launch(rows_times_b[(1,)], a[32:], b, out, first, count, 128, 128, kind)
    np.testing.assert_array_equal(out, wide(a[32 + rows]) * live[:, None] @ wide(b))


@pytest.mark.parametrize("stride", [0, 16, -128, 136])
def test_rows_that_repeat_overlap_or_run_backwards(target, stride):
    a, b, out = whole(160 * 128), whole(128, SIDE), np.zeros((SIDE, SIDE), np.float32)
    target.launch(rows_times_b[(1,)], a[SIDE * 128 :], b, out, 0, SIDE, stride, 128, "plain")
    np.testing.assert_array_equal(out, wide(a[SIDE * 128 + LANES[:, None] * stride + np.arange(128)]) @ wide(b))


@tegula.jit
def recurrence(read, write, weight, steps, DESCRIPTORS: tl.constexpr):
    """Each step reads the tile that the one before wrote."""
    i = tl.arange(0, TILE)
    at = i[:, None] * TILE + i[None, :]
    for step in range(steps):
        if "load" in DESCRIPTORS:
            state = tl.make_tensor_descriptor(read, [1024, TILE], [TILE, 1], [TILE, TILE]).load([step * TILE, 0])
        else:
            state = tl.load(read + step * TILE * TILE + at)
        state = (tl.dot(state, tl.load(weight + step * TILE * TILE + at)) % 3).to(tl.float16)
        if "store" in DESCRIPTORS:
            tl.make_tensor_descriptor(write, [1024, TILE], [TILE, 1], [TILE, TILE]).store([(step + 1) * TILE, 0], state)
        else:
            tl.store(write + (step + 1) * TILE * TILE + at, state)
        tl.debug_barrier()


@pytest.mark.parametrize("descriptors", ["", "load", "store", "load store"])
def test_a_product_reads_what_its_last_trip_wrote_through_another_argument(target, descriptors):
    states, weights = whole(16, SIDE, SIDE), whole(4, SIDE, SIDE, seed=1)
    expected = wide(states)
    for step in range(4):
        expected[step + 1] = np.fmod(expected[step] @ wide(weights[step]), 3)
    target.launch(recurrence[(1,)], states, states, weights, 4, descriptors)
    np.testing.assert_array_equal(states, expected)


@tegula.jit
def product_over_range(a, b, out, first, last, step):
    i = tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for k in range(first, last, step):
        at = (k - first) * TILE + i[:, None] * TILE + i[None, :]
        total = tl.dot(tl.load(a + at), tl.load(b + at), total)
    tl.store(out + i[:, None] * TILE + i[None, :], total)


@tegula.jit
def sum_over_range(x, out, first, last):
    i = tl.arange(0, 128)
    total = tl.zeros((128,), tl.float32)
    for k in range(first, last, 128):
        total += tl.load(x + (k - first) + i)
    tl.store(out + i, total)


@pytest.mark.parametrize(("first", "last"), [(2**31 - 256, 2**31 - 1), (-(2**31), -(2**31) + 256), (64, -64), (0, 0)])
def test_loads_do_not_run_ahead_of_a_loop_at_the_ends_of_its_type(target, first, last):
    a, b, out = whole(4, SIDE, SIDE), whole(4, SIDE, SIDE, seed=1), np.ones((SIDE, SIDE), np.float32)
    target.launch(product_over_range[(1,)], a, b, out, first, last, SIDE)
    np.testing.assert_array_equal(out, (wide(a) @ wide(b)).sum(0) * (first < last))
    x = whole(2, 128, dtype=np.float32)
    target.launch(sum_over_range[(1,)], x, out, first, last)
    np.testing.assert_array_equal(out.ravel()[:128], x.sum(0) * (first < last))


@pytest.mark.parametrize("seed", [1640531520, -64, 2**31 - 256])
def test_a_remainder_of_a_hash_may_be_negative(target, seed):
    @tegula.jit
    def kernel(table, out, seed):
        i = tl.arange(0, 512)
        key = (tl.program_id(0) + 1) * 1640531520 + i
        tl.store(out + tl.program_id(0) * 1024 + i, tl.load(table + 64 + key % 64))
        tl.store(out + tl.program_id(0) * 1024 + 512 + i, tl.load(table + 64 + (seed + i) % 64))

    table, out = guarded(np.arange(128, dtype=np.float32), "end"), np.zeros((3, 2, 512), np.float32)
    target.launch(kernel[(3,)], table, out, seed)
    starts = np.stack([np.arange(1, 4) * 1640531520, [seed] * 3], 1)
    np.testing.assert_array_equal(out, 64 + np.fmod((starts[..., None] + np.arange(512)).astype(np.int32), 64))


@tegula.jit
def share_of_product(a, b, steps):
    i, me = tl.arange(0, TILE), tl.program_id(0)
    at = i[:, None] * TILE + i[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for step in range(steps):
        start = (me * steps + step) * TILE * TILE
        total = tl.dot(tl.load(a + start + at), tl.load(b + start + at), total)
    return me, at, total


def test_programs_of_a_product_may_wait_for_one_another(target):
    """Split-K in a fixed order: each program adds its share once the one before it has."""

    @tegula.jit
    def kernel(a, b, out, turn, steps):
        me, at, total = share_of_product(a, b, steps)
        while tl.atomic_add(turn, 0) != me:
            pass
        tl.store(out + at, tl.load(out + at) * 2 + total)
        tl.debug_barrier()
        tl.atomic_add(turn, 1)

    a, b, out = whole(3, 2, SIDE, SIDE), whole(3, 2, SIDE, SIDE, seed=1), np.zeros((SIDE, SIDE), np.float32)
    target.launch(kernel[(3,)], a, b, out, np.zeros(1, np.int32), 2)
    np.testing.assert_array_equal(out, np.tensordot([4, 2, 1], (wide(a) @ wide(b)).sum(1), 1))


def test_the_last_program_to_finish_sees_every_stored_product(target):
    @tegula.jit
    def kernel(a, b, parts, out, finished, steps):
        me, at, total = share_of_product(a, b, steps)
        tl.store(parts + me * TILE * TILE + at, total)
        tl.debug_barrier()
        if tl.atomic_add(finished, 1) == tl.num_programs(0) - 1:
            total = tl.zeros((TILE, TILE), tl.float32)
            for other in range(tl.num_programs(0)):
                total += tl.load(parts + other * TILE * TILE + at)
            tl.store(out + at, total)

    a, b = whole(3, 2, SIDE, SIDE), whole(3, 2, SIDE, SIDE, seed=1)
    parts, out = np.zeros((3, SIDE, SIDE), np.float32), np.zeros((SIDE, SIDE), np.float32)
    target.launch(kernel[(3,)], a, b, parts, out, np.zeros(1, np.int32), 2)
    np.testing.assert_array_equal(out, (wide(a) @ wide(b)).sum((0, 1)))


@pytest.mark.parametrize("grid", [(1, 1, 1), (5, 3, 2), (11, 1, 1)])
def test_every_program_of_a_product_runs_once_whatever_its_length(target, grid):
    @tegula.jit
    def kernel(a, b, out):
        i, x = tl.arange(0, TILE), tl.program_id(0)
        at = i[:, None] * TILE + i[None, :]
        total = tl.full((TILE, TILE), 1, tl.float32)
        for step in range(tl.minimum(x, 3)):
            total = tl.dot(tl.load(a + step * TILE * TILE + at), tl.load(b + step * TILE * TILE + at), total)
        me = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + x
        tl.store(out + me * TILE * TILE + at, total + tl.load(out + me * TILE * TILE + at) + me)

    a, b, out = whole(3, SIDE, SIDE), whole(3, SIDE, SIDE, seed=1), np.zeros((np.prod(grid), SIDE, SIDE), np.float32)
    target.launch(kernel[grid], a, b, out)
    sums = [1 + (wide(a) @ wide(b))[: me % grid[0]].sum(0) + me for me in range(len(out))]
    np.testing.assert_array_equal(out, sums)


def test_masked_rows_of_a_product_still_meet_an_infinite_factor(target):
    """Zeros that were never loaded times infinity are NaN, so such rows cannot be skipped when they are stored."""
    a, b, out = whole(160, 128), whole(128, SIDE), np.zeros((SIDE, SIDE), np.float32)
    b[5, 7] = np.inf
    target.launch(rows_times_b[(1,)], a, b, out, 0, 16, 128, 128, "plain")
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(out, wide(a[:SIDE]) * (LANES < 16)[:, None] @ wide(b))


@pytest.mark.parametrize("shift", [-SIDE - 1, -1, 0, 1, SIDE])
def test_a_tile_moves_within_its_own_array(target, shift):
    @tegula.jit
    def kernel(source, out, rows, THREADS: tl.constexpr, TRANSPOSE: tl.constexpr):
        i = tl.arange(0, TILE)
        at = i[:, None] * TILE + i[None, :]
        tile = tl.load(source + at, mask=i[:, None] < rows, other=7.0)
        if THREADS:
            tl.debug_barrier()
        tl.store(out + at, (tile.T if TRANSPOSE else tile) + 1)

    for transposes in False, True:
        x = whole(3 * SIDE * SIDE, dtype=np.float32, most=99)
        expected, start = x.copy(), SIDE * SIDE
        tile = np.where(LANES[:, None] < 50, x[start : 2 * start].reshape(SIDE, SIDE), 7)
        expected[start + shift : 2 * start + shift] = (tile.T if transposes else tile).ravel() + 1
        target.launch(kernel[(1,)], x[start:], x[start + shift :], 50, target.has_threads, transposes)
        np.testing.assert_array_equal(x, expected)
