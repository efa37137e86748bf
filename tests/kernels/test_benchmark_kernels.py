"""The benchmarks' kernels at small and odd sizes, against NumPy."""

import math
from itertools import pairwise

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

from benchmarks.compiler import TensorDescriptor
from benchmarks.kernels import attention, products, streaming, styles
from tegula import cdiv
from tests.targets import guarded

TOLERANCES = {np.float32: 2e-5, np.float16: 2e-3, bfloat16: 1.6e-2}
wide_and_narrow = pytest.mark.parametrize("dtype", [np.float32, bfloat16])


def draw(*shape, dtype=np.float32, seed=0):
    return guarded(np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype), "end")


def whole(*shape, dtype=np.float32, seed=0):
    """Small whole numbers, whose products and sums are exact in any order and in tf32."""
    return guarded(np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype), "end")


def blank(*shape, dtype=np.float32):
    return guarded(np.full(shape, np.nan, dtype), "end")


def wide(array):
    return array.astype(np.float64)


def check_close(found, expected):
    tolerance = TOLERANCES[found.dtype.type]
    np.testing.assert_allclose(wide(found), expected, rtol=tolerance, atol=tolerance)


def check_equal(found, expected):
    np.testing.assert_array_equal(wide(found), wide(expected.astype(found.dtype)))


def softmax_of(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@wide_and_narrow
@pytest.mark.parametrize("n", [1, 1000, 2064])
def test_add(target, dtype, n):
    x, y, out = draw(n, dtype=dtype), draw(n, dtype=dtype, seed=1), blank(n, dtype=dtype)
    target.launch(streaming.add[(cdiv(n, 1024),)], x, y, out, n, BLOCK=1024)
    check_equal(out, x + y)


@wide_and_narrow
@pytest.mark.parametrize("cols", [77, 272])
def test_bias_gelu(target, dtype, cols):
    x, bias, out = draw(3, cols, dtype=dtype), draw(cols, dtype=dtype), blank(3, cols, dtype=dtype)
    target.launch(streaming.bias_gelu[3, cdiv(cols, 256)], x, bias, out, cols, BLOCK=256)
    v = wide(x) + wide(bias)
    check_close(out, 0.5 * v * (1 + np.vectorize(math.erf)(v / math.sqrt(2))))


@wide_and_narrow
@pytest.mark.parametrize(("cols", "block"), [(5, 8), (400, 512), (1999, 2048)])
def test_softmax(target, dtype, cols, block):
    x, out = draw(3, cols, dtype=dtype), blank(3, cols, dtype=dtype)
    target.launch(streaming.softmax[(3,)], x, out, cols, BLOCK=block, num_warps=8)
    np.testing.assert_allclose(wide(out), softmax_of(wide(x)), rtol=TOLERANCES[dtype])


@wide_and_narrow
@pytest.mark.parametrize(("cols", "block"), [(37, 64), (1024, 1024)])
def test_layer_norm(target, dtype, cols, block):
    x, gain, bias = draw(3, cols, dtype=dtype), draw(cols, dtype=dtype), draw(cols, dtype=dtype, seed=1)
    out = blank(3, cols, dtype=dtype)
    target.launch(streaming.layer_norm[(3,)], x, gain, bias, out, cols, 1e-5, BLOCK=block, num_warps=8)
    centred = wide(x) - wide(x).mean(1, keepdims=True)
    check_close(out, centred / np.sqrt(wide(x).var(1, keepdims=True) + 1e-5) * wide(gain) + wide(bias))


@wide_and_narrow
@pytest.mark.parametrize("classes", [10, 1237])
def test_cross_entropy(target, dtype, classes):
    x, labels, out = draw(3, classes, dtype=dtype), np.array([0, 7, classes - 1]), blank(3)
    target.launch(streaming.cross_entropy[(3,)], x, labels, out, classes, BLOCK=256, num_warps=8)
    check_close(out, -np.log(softmax_of(wide(x))[range(3), labels]))


@wide_and_narrow
@pytest.mark.parametrize(("rows", "cols"), [(1, 3), (67, 45), (80, 144)])
def test_transpose(target, dtype, rows, cols):
    x, out = draw(rows, cols, dtype=dtype), blank(cols, rows, dtype=dtype)
    target.launch(streaming.transpose[cdiv(rows, 64), cdiv(cols, 64)], x, out, rows, cols, BLOCK=64)
    check_equal(out, x.T)


@pytest.mark.parametrize(("cols", "block"), [(3, 4), (100, 128), (2048, 2048)])
def test_cumsum(target, cols, block):
    x, out = whole(3, cols), blank(3, cols)
    target.launch(streaming.cumsum[(3,)], x, out, cols, BLOCK=block)
    check_equal(out, x.cumsum(1))


@wide_and_narrow
@pytest.mark.parametrize(("n", "width"), [(11, 45), (16, 144)])
def test_embedding(target, dtype, n, width):
    table, ids, out = draw(9, width, dtype=dtype), np.arange(n) * 5 % 9, blank(n, width, dtype=dtype)
    target.launch(streaming.embedding[cdiv(n, 8), cdiv(width, 128)], table, ids, out, n, width, ROWS=8, BLOCK=128)
    check_equal(out, table[ids])


def check_matmul(target, a, b, out, **options):
    (m, k), n = a.shape, b.shape[1]
    strides = [stride // a.itemsize for stride in (*a.strides, *b.strides)]
    grid = (cdiv(m, options["BM"]) * cdiv(n, options["BN"]),)
    target.launch(products.matmul[grid], a, b, out, m, n, k, *strides, **options)
    check_equal(out, wide(a) @ wide(b))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
@pytest.mark.parametrize(("m", "n", "k"), [(67, 35, 41), (80, 96, 144)])
def test_matmul(target, dtype, m, n, k):
    a, b = whole(m, k, dtype=dtype), whole(k, n, dtype=dtype)
    check_matmul(target, a, b, blank(m, n, dtype=dtype), BM=64, BN=64, BK=32)


def test_matmul_with_the_benchmarks_tiles(target):
    a, b = whole(144, 272, dtype=bfloat16), whole(272, 256, dtype=bfloat16)
    check_matmul(target, a, b, blank(144, 256, dtype=bfloat16), BM=128, BN=256, BK=64, num_warps=8)


@wide_and_narrow
@pytest.mark.parametrize("transposed", ["left", "right"])
def test_matmul_of_a_transposed_operand(target, dtype, transposed):
    a = whole(96, 80, dtype=dtype).T if transposed == "left" else whole(80, 96, dtype=dtype)
    b = whole(48, 96, dtype=dtype).T if transposed == "right" else whole(96, 48, dtype=dtype)
    check_matmul(target, a, b, blank(80, 48, dtype=dtype), BM=64, BN=32, BK=32)


def test_matmul_of_8_bit_floats(target):
    a, b = whole(80, 160, dtype=float8_e4m3fn), whole(48, 160, dtype=float8_e4m3fn).T
    check_matmul(target, a, b, blank(80, 48), BM=64, BN=64, BK=64)


@wide_and_narrow
def test_matmul_of_sixteen_rows(target, dtype):
    a, b = whole(16, 208, dtype=dtype), whole(80, 208, dtype=dtype).T
    check_matmul(target, a, b, blank(16, 80, dtype=dtype), BM=16, BN=64, BK=64, num_stages=4)


@wide_and_narrow
@pytest.mark.parametrize(("m", "n", "k"), [(67, 40, 24), (128, 128, 160)])
def test_matmul_descriptors(target, dtype, m, n, k):
    a, b, out = whole(m, k, dtype=dtype), whole(k, n, dtype=dtype), blank(m, n, dtype=dtype)
    tiles = [TensorDescriptor.from_tensor(*pair) for pair in ((a, [64, 32]), (b, [32, 64]), (out, [64, 64]))]
    target.launch(products.matmul_descriptors[(cdiv(m, 64) * cdiv(n, 64),)], *tiles, m, n, k, BM=64, BN=64, BK=32)
    check_equal(out, wide(a) @ wide(b))


@wide_and_narrow
def test_grouped_matmul(target, dtype):
    starts = np.array([0, 70, 70, 73, 140], np.int32)
    a, weights, out = whole(140, 80, dtype=dtype), whole(4, 80, 48, dtype=dtype), blank(140, 48, dtype=dtype)
    target.launch(products.grouped_matmul[(3,)], a, weights, out, starts, 4, 48, 80, BM=64, BN=32, BK=32)
    check_equal(out, np.concatenate([wide(a[i:j]) @ wide(w) for w, (i, j) in zip(weights, pairwise(starts))]))


@wide_and_narrow
@pytest.mark.parametrize(("m", "n", "k"), [(67, 35, 41), (80, 96, 144)])
def test_products_in_other_styles(target, dtype, m, n, k):
    a, b, bias = whole(m, k, dtype=dtype), whole(k, n, dtype=dtype), whole(n, dtype=dtype)
    grid, tiles, out = (cdiv(m, 64), cdiv(n, 64)), {"BM": 64, "BN": 64, "BK": 32}, blank(m, n, dtype=dtype)
    target.launch(styles.matmul_block_pointers[grid], a, b, out, m, n, k, **tiles)
    check_equal(out, wide(a) @ wide(b))
    target.launch(styles.linear_relu[grid], a, guarded(b.T, "end"), bias, out, m, n, k, **tiles)
    check_equal(out, np.maximum(wide(a) @ wide(b) + wide(bias), 0))


def causal_scores(q, k):
    scores = wide(q) @ wide(k).mT * q.shape[-1] ** -0.5
    return np.where(np.tri(q.shape[-2], dtype=bool), scores, -np.inf)


def check_near(found, expected, target):
    """For chained products, whose operands are rounded on the way: to 16 bits, or on a GPU to tf32."""
    is_exact = found.dtype == np.float32 and not target.has_threads
    assert np.linalg.norm(wide(found) - expected) < (1e-5 if is_exact else 1e-2) * np.linalg.norm(expected)


@wide_and_narrow
@pytest.mark.parametrize(("length", "d", "bm", "bn", "warps"), [(48, 16, 16, 16, 4), (256, 64, 128, 64, 8)])
def test_attention(target, dtype, length, d, bm, bn, warps):
    q, k, v = (draw(2, length, d, dtype=dtype, seed=seed) for seed in range(3))
    out, kernel = blank(2, length, d, dtype=dtype), attention.causal_attention[length // bm, 2]
    target.launch(kernel, q, k, v, out, length, d**-0.5, BM=bm, BN=bn, D=d, num_warps=warps)
    check_near(out, softmax_of(causal_scores(q, k)) @ wide(v), target)


@wide_and_narrow
def test_attention_backward(target, dtype):
    length, d, scale = 128, 32, 32**-0.5
    q, k, v, upstream = (draw(2, length, d, dtype=dtype, seed=seed) for seed in range(4))
    scores = causal_scores(q, k)
    weights, log_totals = softmax_of(scores), np.log(np.exp(scores).sum(-1)).astype(np.float32)
    forward, deltas = (weights @ wide(v)).astype(dtype), blank(2, length)
    dq, dk, dv = (blank(2, length, d, dtype=dtype) for _ in range(3))
    inputs = q, k, v, upstream, log_totals, deltas
    target.launch(attention.row_products[(4,)], forward, upstream, deltas, BM=64, D=d)
    target.launch(attention.key_value_gradients[2, 2], *inputs, dk, dv, length, scale, BM=32, BN=64, D=d)
    target.launch(attention.query_gradients[2, 2], *inputs, dq, length, scale, BM=64, BN=32, D=d)
    d_weights = wide(upstream) @ wide(v).mT
    d_scores = weights * (d_weights - (weights * d_weights).sum(-1, keepdims=True)) * scale
    check_near(dq, d_scores @ wide(k), target)
    check_near(dk, d_scores.mT @ wide(q), target)
    check_near(dv, weights.mT @ wide(upstream), target)


@pytest.mark.parametrize("shape", [(2, 3, 7, 5), (2, 5, 3, 48)])
def test_flat_indices(target, shape):
    x, gain, bias = whole(*shape), whole(shape[1], 1, 1), whole(shape[1], 1, 1, seed=1)
    out, grid = blank(*shape), (cdiv(x.size, 256),)
    target.launch(styles.scale_channels[grid], x, gain, bias, out, x.size, shape[1], shape[2] * shape[3], BLOCK=256)
    check_equal(out, x * gain + bias)
    target.launch(styles.swap_middle_axes[grid], x, out, x.size, *shape[1:], BLOCK=256)
    check_equal(out.ravel(), x.swapaxes(1, 2).ravel())


@wide_and_narrow
@pytest.mark.parametrize("cols", [45, 400])
def test_reductions_in_loops(target, dtype, cols):
    x, gain, out = whole(37, cols, dtype=dtype), draw(cols, dtype=dtype), blank(3, cols, dtype=dtype)
    target.launch(styles.rms_norm[(3,)], x, gain, out, cols, 1e-6, BLOCK=128)
    check_close(out, wide(x[:3]) / np.sqrt((wide(x[:3]) ** 2).mean(1, keepdims=True) + 1e-6) * wide(gain))
    target.launch(styles.column_sums[(cdiv(cols, 64),)], x, out, 37, cols, ROWS=16, COLS=64)
    check_equal(out[0], wide(x).sum(0))
