"""Reductions, scans, sorts, products and shapes."""

import numpy as np
import torch

import tegula
import tegula.language as tl
from tests.kernels.reported.tensors import INF, check, dev, filled, ints, normal


@tegula.jit
def k_first_extreme(X, ROW, COL, R: tl.constexpr, C: tl.constexpr):
    r = tl.arange(0, R)
    c = tl.arange(0, C)
    x = tl.load(X + r[:, None] * C + c[None, :])
    tl.store(ROW + r, tl.argmax(x, axis=1))
    tl.store(COL + c, tl.argmin(x, axis=0))


def test_argmax_and_argmin_take_the_first_of_equal_values():
    x = ints((16, 128), -9, 9, torch.float32)
    x[3], x[4] = 2.0, -INF
    x[4, ::2] = 0.0
    x[9] = -INF
    row, col = filled(16, dtype=torch.int32), filled(128, dtype=torch.int32)
    k_first_extreme[(1,)](dev(x), row, col, 16, 128)
    check(row, x.numpy().argmax(1))
    check(col, x.numpy().argmin(0))


@tegula.jit
def k_nearest_counts(A, B, COUNTS, M: tl.constexpr, K: tl.constexpr):
    m = tl.arange(0, M)
    k = tl.arange(0, K)
    a = tl.load(A + m[:, None] * K + k[None, :])
    b = tl.load(B + k[:, None] * K + k[None, :])
    tl.store(COUNTS + k, tl.histogram(tl.argmin(tl.dot(a, b), axis=1), K))


def test_histogram_of_argmin_of_dot():
    a, b = ints((64, 16), -5, 6, torch.float16), ints((16, 16), -5, 6, torch.float16, 1)
    counts = filled(16, dtype=torch.int32)
    k_nearest_counts[(1,)](dev(a), dev(b), counts, 64, 16)
    check(counts, np.bincount((a.float() @ b.float()).numpy().argmin(1), minlength=16))


@tegula.jit
def merge_moments(n1, mean1, ss1, n2, mean2, ss2):
    n = n1 + n2
    share = tl.where(n > 0, n2 / tl.maximum(n, 1.0), 0.0)
    gap = mean2 - mean1
    return n, mean1 + gap * share, ss1 + ss2 + gap * gap * n1 * share


@tegula.jit
def k_moments(X, MEAN, VAR, cols, R: tl.constexpr, C: tl.constexpr):
    r = tl.arange(0, R)
    c = tl.arange(0, C)[None, :]
    x = tl.load(X + r[:, None] * cols + c, mask=c < cols, other=0.0)
    weight = tl.broadcast_to((c < cols).to(tl.float32), (R, C))
    n, mean, ss = tl.reduce((weight, x, tl.zeros((R, C), tl.float32)), 1, merge_moments)
    tl.store(MEAN + r, mean)
    tl.store(VAR + r, ss / n)


def test_three_operand_reduce_gives_mean_and_variance():
    x = normal((4, 45)) + 10
    mean, var = filled(4), filled(4)
    k_moments[(1,)](dev(x), mean, var, 45, 4, 64)
    check(mean, x.double().mean(1), 1e-5)
    check(var, x.double().var(1, unbiased=False), 1e-4)


@tegula.jit
def latest_nonzero(earlier, later):
    return tl.where(later != 0, later, earlier)


@tegula.jit
def k_fill_forward(X, OUT, AXIS: tl.constexpr, R: tl.constexpr, C: tl.constexpr):
    off = tl.arange(0, R)[:, None] * C + tl.arange(0, C)[None, :]
    tl.store(OUT + off, tl.associative_scan(tl.load(X + off), AXIS, latest_nonzero))


def test_scan_keeps_operand_order():
    x = ints((8, 64), 1, 999) * (ints((8, 64), 0, 4, seed=1) == 0)
    for axis in (0, 1):
        out = filled((8, 64), dtype=torch.int32)
        k_fill_forward[(1,)](dev(x), out, axis, 8, 64)
        where = torch.from_numpy(np.indices(x.shape)[axis]) * (x != 0)
        check(out, x.gather(axis, where.cummax(axis).values))


@tegula.jit
def k_flip_sort(X, OUT, R: tl.constexpr, C: tl.constexpr):
    off = tl.arange(0, R)[:, None] * C + tl.arange(0, C)[None, :]
    x = tl.load(X + off)
    tl.store(OUT + off, tl.flip(x, 1))
    tl.store(OUT + R * C + off, tl.sort(x, 1, descending=True))


def test_flip_and_sort_with_infinities_and_duplicates():
    x = ints((4, 16), -4, 4, torch.float32)
    x[0, 15] = x[1, 2] = x[1, 9] = INF
    x[1, 3] = x[2, 0] = -INF
    out = filled((2, 4, 16))
    k_flip_sort[(1,)](dev(x), out, 4, 16)
    check(out, torch.stack([x.flip(1), x.sort(1, descending=True).values]))


@tegula.jit
def k_two_dots(Q, K, V, OUT, N: tl.constexpr):
    off = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    scores = tl.dot(tl.load(Q + off), tl.trans(tl.load(K + off)))
    tl.store(OUT + off, tl.dot(scores.to(tl.float16), tl.load(V + off)))


def test_chained_dots_on_the_smallest_tiles():
    q, k, v = (ints((16, 16), -4, 5, torch.float16, seed) for seed in range(3))
    out = filled((16, 16))
    k_two_dots[(1,)](dev(q), dev(k), dev(v), out, 16)
    check(out, q.float() @ k.float().T @ v.float())


@tegula.jit
def k_thin_dot(A, B, OUT, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    m = tl.arange(0, M)[:, None]
    n = tl.arange(0, N)[None, :]
    k = tl.arange(0, K)
    a = tl.load(A + m * K + k[None, :])
    b = tl.load(B + k[:, None] * N + n)
    tl.store(OUT + m * N + n, tl.dot(a, b, input_precision="ieee"))


def test_ieee_dot_with_very_few_rows_or_columns():
    for m, n in ((1, 16), (4, 2), (32, 1)):
        a, b = ints((m, 16), -(2**15), 2**15, torch.float32), ints((16, n), -7, 8, torch.float32, 1)
        out = filled((m, n))
        k_thin_dot[(1,)](dev(a), dev(b), out, m, n, 16)
        check(out, a.double() @ b.double())


@tegula.jit
def k_dot_reuse(X, OUT, steps, N: tl.constexpr):
    off = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    x = tl.load(X + off)
    before = x
    for _ in range(steps):
        before = x
        x = tl.dot(x, x, x, input_precision="ieee")
    tl.store(OUT + off, x)
    tl.store(OUT + N * N + off, before)


def test_accumulator_that_is_also_an_operand_and_still_live():
    """Triton 3.6 on Hopper gets `before` wrong here."""
    x = ints((16, 16), -1, 2, torch.float32)
    out = filled((2, 16, 16))
    k_dot_reuse[(1,)](dev(x), out, 2, 16)
    once = x @ x + x
    check(out, torch.stack([once @ once + once, once]))


@tegula.jit
def k_unit_axes(X, OUT, R: tl.constexpr, C: tl.constexpr):
    off = tl.arange(0, R)[:, None] * C + tl.arange(0, C)[None, :]
    x = tl.load(X + off)
    y = x - tl.sum(x, 0)[None, :] + tl.max(x, 1, keep_dims=True) + tl.cumsum(x, 1) + tl.argmax(x, 0)[None, :]
    tl.store(OUT + tl.trans(off), tl.trans(y))


def test_axes_of_size_one():
    for r, c in ((1, 1), (1, 32), (32, 1)):
        x = ints((r, c), -99, 99)
        out = filled((r, c), dtype=torch.int32)
        k_unit_axes[(1,)](dev(x), out, r, c)
        check(out, x - x.sum(0) + x.amax(1, keepdim=True) + x.cumsum(1) + torch.from_numpy(x.numpy().argmax(0)))


@tegula.jit
def k_cube(X, OUT, A: tl.constexpr, B: tl.constexpr, C: tl.constexpr):
    off = (tl.arange(0, A)[:, None, None] * B + tl.arange(0, B)[None, :, None]) * C + tl.arange(0, C)[None, None, :]
    x = tl.load(X + off)
    y = tl.sum(x, 0)[None, :, :] * 3 + tl.min(x, 1)[:, None, :] * 5 + tl.max(x, 2)[:, :, None] * 7
    tl.store(OUT + off, y + tl.cumsum(x, 1) - tl.sum(x))


def test_three_dimensional_block_reduced_on_every_axis_for_any_warp_count():
    x = ints((4, 16, 8), -99, 99)
    want = x.sum(0) * 3 + x.amin(1, keepdim=True) * 5 + x.amax(2, keepdim=True) * 7 + x.cumsum(1) - x.sum()
    for warps in (1, 8):
        out = filled((4, 16, 8), dtype=torch.int32)
        k_cube[(1,)](dev(x), out, 4, 16, 8, num_warps=warps)
        check(out, want)
