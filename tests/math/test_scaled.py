import ml_dtypes
import numpy as np
import pytest

import tegula
import tegula.language as tl

M, N, K = 64, 16, 64
TYPES = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "bf16": ml_dtypes.bfloat16, "fp16": np.float16}


@tegula.jit
def tile(pointer, SHAPE: tl.constexpr):
    if pointer is None:
        return None
    else:
        return tl.load(pointer + tl.arange(0, SHAPE[0])[:, None] * SHAPE[1] + tl.arange(0, SHAPE[1]))


@tegula.jit
def product(out, a, a_scale, b, b_scale, SHAPES: tl.constexpr, FORMATS: tl.constexpr, K_PACK: tl.constexpr):
    c = tl.dot_scaled(
        tile(a, SHAPES[0]),
        tile(a_scale, SHAPES[1]),
        FORMATS[0],
        tile(b, SHAPES[2]),
        tile(b_scale, SHAPES[3]),
        FORMATS[1],
        lhs_k_pack=K_PACK,
        rhs_k_pack=K_PACK,
    )
    tl.store(out + tl.arange(0, c.numel), c.ravel())


def operand(random, rows, format, group, k_pack):
    """Stored data and scales for a `rows` x K matrix, and the numbers that they stand for."""
    values = random.normal(0, 2, (rows, K)).astype(TYPES.get(format, ml_dtypes.float4_e2m1fn))
    stored = values.view(np.uint8) if values.itemsize == 1 else values
    if format == "e2m1":
        stored = stored[:, 0::2] | stored[:, 1::2] << 4 if k_pack else stored[0::2] | stored[1::2] << 4
    if group is None:
        return stored, None, values.astype(np.float64)
    if group == 16:
        scale = factor = random.uniform(0.5, 2, (rows, K // 16)).astype(TYPES["e4m3"])
    else:
        scale = random.integers(124, 130, (rows, K // 32), np.uint8)
        scale[1, 0] = 255
        factor = scale.view(ml_dtypes.float8_e8m0fnu)
    return stored, scale, values.astype(np.float64) * factor.astype(np.float64).repeat(group, 1)


def multiply(target, formats, groups, k_pack=True, spoil=lambda scale: scale):
    random = np.random.default_rng(0)
    (a, a_scale, left), (b, b_scale, right) = map(operand, [random] * 2, (M, N), formats, groups, [k_pack] * 2)
    arrays, out = [a, a_scale, b.T.copy(), spoil(b_scale)], np.zeros((M, N), np.float32)
    target.launch(product[(1,)], out, *arrays, tuple(getattr(x, "shape", ()) for x in arrays), formats, k_pack)
    return out, left @ right.T


@pytest.mark.parametrize(
    ("formats", "groups", "k_pack"),
    [
        (("e2m1", "e2m1"), (32, 32), True),
        (("e2m1", "e2m1"), (16, 16), False),
        (("e4m3", "e5m2"), (32, 32), True),
        (("bf16", "e2m1"), (None, 32), True),
        (("e2m1", "fp16"), (32, None), True),
    ],
)
def test_dot_scaled(target, formats, groups, k_pack):
    np.testing.assert_allclose(*multiply(target, formats, groups, k_pack), rtol=1e-5, atol=1e-3)


@pytest.mark.targets("interpreter")
def test_a_transposed_scale_is_refused(target):
    with pytest.raises(tegula.CompilationError, match=r"rhs_scale must have the shape \[16, 2\]"):
        multiply(target, ("e4m3", "e4m3"), (32, 32), spoil=lambda scale: scale.T.copy())
