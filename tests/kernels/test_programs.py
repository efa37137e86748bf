"""Whole programs of the kinds that people write first, against NumPy."""

import numpy as np
import pytest

import tegula
import tegula.language as tl
from tegula.language.extra import libdevice
from tegula.simulator import skip_checks


def draw(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def whole(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(np.float16)


def test_a_persistent_softmax_with_a_pipelined_loop_over_rows(target):
    @tegula.jit
    def kernel(x, out, rows, cols, BLOCK: tl.constexpr):
        col = tl.arange(0, BLOCK)
        for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=3):
            v = tl.load(x + row * cols + col, mask=col < cols, other=-float("inf"))
            weights = tl.exp(v - tl.max(v))
            tl.store(out + row * cols + col, weights / tl.sum(weights), mask=col < cols)

    for cols, in_place in (781, False), (784, False), (784, True):
        x = draw(11, cols)
        expected, out = np.exp(x) / np.exp(x).sum(1, keepdims=True), x if in_place else np.zeros_like(x)
        target.launch(kernel[(3,)], x, out, 11, cols, BLOCK=1024)
        np.testing.assert_allclose(out, expected, rtol=1e-5)


def test_seeded_dropout_does_not_depend_on_the_block(target):
    @tegula.jit
    def kernel(x, out, n, share, seed, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        kept = tl.where(tl.rand(seed, at) > share, tl.load(x + at, at < n) / (1 - share), 0.0)
        tl.store(out + at, kept, at < n)

    x, outs = np.ones(3000, np.float32), np.zeros((3, 3000), np.float32)
    for out, seed, block in zip(outs, (7, 7, 8), (1024, 128, 1024)):
        target.launch(kernel[(tegula.cdiv(3000, block),)], x, out, 3000, 0.5, seed, BLOCK=block)
    assert (outs[0] == outs[1]).all()
    assert set(outs.ravel()) == {0, 2}
    assert abs(outs[0].mean() - 1) < 0.08
    assert abs((outs[0] == outs[2]).mean() - 0.5) < 0.04


def test_the_backward_pass_of_layer_norm_sums_under_locks(target):
    @tegula.jit
    def kernel(x, gain, upstream, dx, partial_gains, locks, cols, GROUPS: tl.constexpr, BLOCK: tl.constexpr):
        col, group = tl.arange(0, BLOCK), tl.program_id(0) % GROUPS
        live, at = col < cols, tl.program_id(0) * cols + col
        v, dy = tl.load(x + at, live).to(tl.float32), tl.load(upstream + at, live).to(tl.float32)
        centred = tl.where(live, v - tl.sum(v) / cols, 0.0)
        scale = tl.rsqrt(tl.sum(centred * centred) / cols)
        unit, scaled = centred * scale, dy * tl.load(gain + col, live)
        tl.store(dx + at, (scaled - (unit * tl.sum(unit * scaled) + tl.sum(scaled)) / cols) * scale, live)
        share, sums = dy * unit, partial_gains + group * cols + col
        while tl.atomic_cas(locks + group, 0, 1) == 1:
            pass
        if tl.load(locks + GROUPS + group) == 0:
            tl.atomic_xchg(locks + GROUPS + group, 1)
        else:
            share += tl.load(sums, live)
        tl.store(sums, share, live)
        tl.debug_barrier()
        tl.atomic_xchg(locks + group, 0)

    x, gain, dy = draw(19, 300, dtype=np.float16), draw(300), draw(19, 300, dtype=np.float16, seed=1)
    dx, sums, locks = np.zeros((19, 300), np.float32), np.full((4, 300), np.nan, np.float32), np.zeros(8, np.int32)
    target.launch(kernel[(19,)], x, gain, dy, dx, sums, locks, 300, GROUPS=4, BLOCK=512)
    v = x.astype(np.float64)
    unit, scaled = (v - v.mean(1, keepdims=True)) / v.std(1, keepdims=True), dy * gain.astype(np.float64)
    spread = unit * (unit * scaled).mean(1, keepdims=True) + scaled.mean(1, keepdims=True)
    np.testing.assert_allclose(dx, (scaled - spread) / v.std(1, keepdims=True), atol=2e-5)
    np.testing.assert_allclose(sums.sum(0), (dy * unit).sum(0), atol=2e-5)
    assert locks.tolist() == [0] * 4 + [1] * 4


def test_a_function_from_libdevice(target):
    @tegula.jit
    def kernel(x, out, n):
        at = tl.arange(0, 256)
        tl.store(out + at, libdevice.asin(tl.load(x + at, at < n)), at < n)

    x, out = np.linspace(-1, 1, 201, dtype=np.float32), np.zeros(201, np.float32)
    target.launch(kernel[(1,)], x, out, 201)
    np.testing.assert_allclose(out, np.arcsin(x.astype(np.float64)), rtol=1e-6)


@tegula.jit
def products_from_a_table(addresses, sizes, count, DESCRIPTORS: tl.constexpr, BLOCK: tl.constexpr):
    tile, passed, i = tl.program_id(0), 0, tl.arange(0, BLOCK)
    for problem in range(count):
        m, n, k = tl.load(sizes + 3 * problem), tl.load(sizes + 3 * problem + 1), tl.load(sizes + 3 * problem + 2)
        a, b, c = [tl.load(addresses + 3 * problem + j).to(tl.pointer_type(tl.float16)) for j in (0, 1, 2)]
        tiles = (m // BLOCK) * (n // BLOCK)
        while tile >= passed and tile < passed + tiles:
            top, left = (tile - passed) // (n // BLOCK) * BLOCK, (tile - passed) % (n // BLOCK) * BLOCK
            total = tl.zeros((BLOCK, BLOCK), tl.float32)
            for done in range(0, k, BLOCK):
                if DESCRIPTORS:
                    x = tl.make_tensor_descriptor(a, [m, k], [k, 1], [BLOCK, BLOCK]).load([top, done])
                    y = tl.make_tensor_descriptor(b, [k, n], [n, 1], [BLOCK, BLOCK]).load([done, left])
                else:
                    x = tl.load(a + (top + i)[:, None] * k + (done + i)[None, :])
                    y = tl.load(b + (done + i)[:, None] * n + (left + i)[None, :])
                total += tl.dot(x, y)
            tl.store(c + (top + i)[:, None] * n + (left + i)[None, :], total)
            tile += tl.num_programs(0)
        passed += tiles


@pytest.mark.targets("interpreter", "cpu", "simulator")
@pytest.mark.parametrize("descriptors", [False, True])
def test_a_group_of_products_whose_addresses_are_data(target, descriptors):
    sizes = np.array([[128, 64, 192], [64, 64, 64], [64, 192, 128]], np.int32)
    groups = [(whole(m, k), whole(k, n, seed=1), np.zeros((m, n), np.float16)) for m, n, k in sizes]
    addresses = np.array([[array.ctypes.data for array in group] for group in groups])
    with skip_checks("bounds"):  # The simulator knows only of the arguments.
        products_from_a_table[(4,)](addresses, sizes, 3, descriptors, BLOCK=64)
    for a, b, c in groups:
        np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))


@pytest.mark.parametrize("specialize", [False, True])
def test_a_persistent_product_that_stores_in_halves(target, specialize):
    @tegula.jit
    def kernel(a, b, c, M, N, K, SPECIALIZE: tl.constexpr):
        across, finished = tl.cdiv(N, 128), tl.program_id(0) - tl.num_programs(0)
        tiles = tl.cdiv(M, 64) * across
        for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True, warp_specialize=SPECIALIZE):
            total = tl.zeros((64, 128), tl.float32)
            for done in range(0, K, 64):
                total = tl.dot(a.load([tile // across * 64, done]), b.load([tile % across * 128, done]).T, total)
            finished += tl.num_programs(0)
            top, left = finished // across * 64, finished % across * 128
            first, second = total.reshape(64, 2, 64).permute(0, 2, 1).split()
            c.store([top, left], first.to(tl.float16))
            c.store([top, left + 64], second.to(tl.float16))

    a, b, c = whole(150, 200), whole(168, 200), np.zeros((150, 168), np.float16)
    blocks = (a, [64, 64]), (b, [128, 64]), (c, [64, 64])
    target.launch(
        kernel[(4,)], *(tegula.TensorDescriptor.from_tensor(*pair) for pair in blocks), 150, 168, 200, specialize
    )
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)


def test_a_product_whose_loops_are_merged_by_hand(target):
    """One loop runs over all steps of all of a program's tiles, and branches start and finish each tile."""

    @tegula.jit
    def kernel(a, b, c, tiles, steps, K):
        i, tile, step = tl.arange(0, 64), tl.program_id(0) - tl.num_programs(0), -1
        rows, total = i, tl.zeros((64, 64), tl.float32)
        for _ in range(steps * tl.cdiv(tiles - tl.program_id(0), tl.num_programs(0))):
            step = tl.where(step == steps - 1, 0, step + 1)
            if step == 0:
                tile += tl.num_programs(0)
                rows = tl.max_contiguous(tl.multiple_of(tile * 64 + i, 64), 64)
            k = step * 64 + i
            x = tl.load(a + rows[:, None] * K + k[None, :], mask=k[None, :] < K, other=0.0)
            total = tl.dot(x, tl.load(b + k[:, None] * 64 + i[None, :], mask=k[:, None] < K, other=0.0), total)
            if step == steps - 1:
                tl.store(c + rows[:, None] * 64 + i[None, :], total)
                total = tl.zeros((64, 64), tl.float32)

    a, b, c = whole(320, 144), whole(144, 64), np.zeros((320, 64), np.float32)
    target.launch(kernel[(2,)], a, b, c, 5, 3, 144)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))


def test_attention_over_pages_of_uneven_sequences(target):
    @tegula.jit
    def kernel(q, keys, values, table, lengths, out, PAGE: tl.constexpr, D: tl.constexpr):
        sequence, d, i = tl.program_id(0), tl.arange(0, D), tl.arange(0, PAGE)
        at = (sequence * 16 + tl.arange(0, 16))[:, None] * D + d[None, :]
        query, length = tl.load(q + at), tl.load(lengths + sequence)
        peak, mass, total = tl.full((16,), -1e9, tl.float32), tl.zeros((16,), tl.float32), tl.zeros((16, D), tl.float32)
        for page in range(tl.cdiv(length, PAGE)):
            rows = (tl.load(table + sequence * 4 + page) * PAGE + i)[:, None] * D + d[None, :]
            live = page * PAGE + i < length
            score = tl.where(live[None, :], tl.dot(query, tl.load(keys + rows, live[:, None]).T) / 8, -1e9)
            new_peak = tl.maximum(peak, tl.max(score, 1))
            weight, decay = tl.exp(score - new_peak[:, None]), tl.exp(peak - new_peak)
            total = total * decay[:, None] + tl.dot(weight.to(tl.float16), tl.load(values + rows, live[:, None]))
            peak, mass = new_peak, mass * decay + tl.sum(weight, 1)
        tl.store(out + at, total / tl.maximum(mass, 1e-9)[:, None])

    q, keys, values = (
        draw(*shape, dtype=np.float16, seed=seed) for seed, shape in enumerate([(3, 16, 64)] + [(6, 32, 64)] * 2)
    )
    table, lengths = np.array([[4, 0, 2, 5], [-9] * 4, [3, 1, -9, -9]], np.int32), np.array([101, 0, 33], np.int32)
    values[1, 1:] = np.nan  # Past the last sequence's end.
    out = np.ones((3, 16, 64), np.float32)
    target.launch(kernel[(3,)], q, keys, values, table, lengths, out, PAGE=32, D=64)
    for query, pages, length, found in zip(q, table, lengths, out):
        k, v = (each[pages.clip(0)].reshape(-1, 64)[:length].astype(np.float64) for each in (keys, values))
        weights = np.exp(query @ k.T / 8)
        np.testing.assert_allclose(found, weights @ v / np.maximum(weights.sum(1, keepdims=True), 1e-9), atol=2e-3)


def test_a_scan_over_programs_that_look_back(target):
    @tegula.jit
    def kernel(x, out, totals, n):
        me = tl.program_id(0)
        at = me * 256 + tl.arange(0, 256)
        v, before = tl.load(x + at, at < n), tl.zeros((), tl.int64)
        while me > 0 and before == 0:
            before = tl.atomic_add(totals + me - 1, 0, sem="acquire")
        tl.atomic_xchg(totals + me, (before | 1) + 2 * tl.sum(v), sem="release")
        tl.store(out + at, tl.cumsum(v) + (before >> 1), at < n)

    x, out = np.random.default_rng(0).integers(-50, 50, 3000), np.zeros(3000, np.int64)
    target.launch(kernel[(12,)], x, out, np.zeros(12, np.int64), 3000)
    np.testing.assert_array_equal(out, x.cumsum())
