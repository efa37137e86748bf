"""Products of every type and size, on the instruction that suits them."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

import tegula
import tegula.language as tl
from tests.planning.support import blank, on_cuda, product, whole

pytestmark = on_cuda


@tegula.jit
def multiply(a, b, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, FLIP: tl.constexpr, HOW: tl.constexpr):
    m, n, k = tl.arange(0, M), tl.arange(0, N), tl.arange(0, K)
    if FLIP:
        left, right = tl.load(a + k[:, None] * M + m[None, :]).T, tl.load(b + n[:, None] * K + k[None, :]).T
    else:
        left, right = tl.load(a + m[:, None] * K + k[None, :]), tl.load(b + k[:, None] * N + n[None, :])
    total = tl.dot(left, right, input_precision=HOW, out_dtype=out.dtype.element_ty)
    tl.store(out + m[:, None] * N + n[None, :], total)


def instruction_of(compiled):
    return next((name for name in ("wgmma", "mma.sync") if name in compiled.asm["ptx"]), "fma")


def run(target, a, b, flip=False, how="tf32", warps=4):
    (m, k), n = a.shape, b.shape[1]
    out = blank(m, n, dtype={"int8": np.int32, "float64": np.float64}.get(a.dtype.name, np.float32))
    operands = (a.T.copy(), b.T.copy()) if flip else (a, b)
    return out, instruction_of(target.launch(multiply[(1,)], *operands, out, m, n, k, flip, how, num_warps=warps))


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize(("rows", "expected"), [(64, "wgmma"), (16, "mma.sync")])
@pytest.mark.parametrize("dtype", [bfloat16, np.float32, np.int8, float8_e4m3fn, float8_e5m2])
def test_types(target, dtype, rows, expected, flip):
    a, b = whole(rows, 32, dtype=dtype), whole(32, 16, dtype=dtype)
    out, instruction = run(target, a, b, flip)
    np.testing.assert_array_equal(out, product(a, b))
    assert instruction == expected


@pytest.mark.parametrize(
    ("m", "n", "k", "warps", "expected"),
    [
        (1, 1, 1, 4, "fma"),
        (4, 32, 8, 1, "fma"),
        (1, 2, 16, 2, "mma.sync"),
        (64, 4, 16, 4, "mma.sync"),
        (64, 32, 16, 2, "mma.sync"),
        (64, 8, 16, 4, "wgmma"),
        (64, 32, 32, 8, "wgmma"),
        (64, 128, 16, 8, "wgmma"),
        (256, 16, 16, 4, "wgmma"),
    ],
)
def test_sizes(target, m, n, k, warps, expected):
    a, b = whole(m, k), whole(k, n, seed=1)
    out, instruction = run(target, a, b, warps=warps)
    np.testing.assert_array_equal(out, product(a, b))
    assert instruction == expected


@pytest.mark.parametrize(
    ("dtype", "how", "error"),
    [
        (np.float32, "ieee", 1e-6),
        (np.float32, "tf32x3", 4e-6),
        (np.float32, "bf16x3", 1e-4),
        (np.float32, "bf16x6", 2e-6),
        (np.float64, "ieee", 1e-14),
    ],
)
def test_precisions(target, dtype, how, error):
    a, b = (
        np.random.default_rng(seed).standard_normal(shape).astype(dtype)
        for seed, shape in enumerate([(64, 32), (32, 16)])
    )
    out, instruction = run(target, a, b, how=how)
    assert instruction == {np.float64: "mma.sync"}.get(dtype, "fma" if how == "ieee" else "wgmma")
    assert np.linalg.norm(out - product(a, b)) < error * np.linalg.norm(out)


@tegula.jit
def multiply_batches(a, b, out):
    at = tl.arange(0, 1024).reshape(4, 16, 16)
    tl.store(out + at, tl.dot(tl.load(a + at), tl.load(b + at)))


@pytest.mark.parametrize("warps", [2, 8])
def test_batches(target, warps):
    a, b, out = whole(4, 16, 16), whole(4, 16, 16, seed=1), blank(4, 16, 16)
    assert instruction_of(target.launch(multiply_batches[(1,)], a, b, out, num_warps=warps)) == "mma.sync"
    np.testing.assert_array_equal(out, product(a, b))


@tegula.jit
def reuse_products(a, b, out, steps):
    """Sums that are still being formed are also read, swapped and accumulated onto twice."""
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    one, other = tl.zeros((64, 64), tl.float32), tl.zeros((64, 64), tl.float32)
    for step in range(steps):
        left, right = tl.load(a + step * 4096 + at), tl.load(b + step * 4096 + at)
        first = tl.dot(left, right, one)
        one, other = tl.dot(right, left, first) + other, first
    tl.store(out + at, one - 2 * other)


def test_a_result_with_two_uses(target):
    a, b, out = whole(3, 64, 64), whole(3, 64, 64, seed=1), blank(64, 64)
    target.launch(reuse_products[(1,)], a, b, out, 3)
    one = other = 0
    for left, right in zip(a, b):
        first = product(left, right) + one
        one, other = product(right, left) + first + other, first
    np.testing.assert_array_equal(out, one - 2 * other)


def test_products_with_different_layouts_meet(target):
    @tegula.jit
    def kernel(a, b, out):
        m, k = tl.arange(0, 64), tl.arange(0, 32)
        left, right = tl.load(a + m[:, None] * 32 + k[None, :]), tl.load(b + k[:, None] * 32 + k[None, :])
        first, second = (tl.dot(left, each, input_precision="ieee") for each in (right, right.T))
        first, second = tl.split(tl.join(first * second, first if tl.program_id(0) > 0 else second))
        tl.store(out + m[:, None] * 32 + k[None, :], first + second)

    a, b, out = whole(64, 32, dtype=np.float32), whole(32, 32, dtype=np.float32), blank(64, 32, dtype=np.float32)
    target.launch(kernel[(1,)], a, b, out)
    np.testing.assert_array_equal(out, (a @ b + 1) * (a @ b.T))
