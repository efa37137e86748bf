import numpy as np
import pytest

import tegula
import tegula.language as tl


@tegula.jit
def arrange(
    out,
    source,
    HOW: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DIM: tl.constexpr,
    K: tl.constexpr,
    DOWN: tl.constexpr,
):
    x = tl.load(source + tl.arange(0, ROWS * COLUMNS)).reshape(ROWS, COLUMNS)
    if HOW == "topk":
        x = tl.topk(x, K, DIM, DOWN)
    elif HOW == "merge":
        x = tl.bitonic_merge(x, DIM, DOWN)
    else:
        x = tl.sort(x, DIM, DOWN)
    tl.store(out + tl.arange(0, x.numel), x.ravel())


def numbers(dtype, shape):
    random = np.random.default_rng(0)
    if np.issubdtype(dtype, np.integer):
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    edges = random.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, 1.0], shape)
    return np.where(random.random(shape) < 0.2, edges, random.normal(size=shape)).astype(dtype)


def in_order(x, dim, down):
    return np.flip(np.sort(x, dim), dim) if down else np.sort(x, dim)


@pytest.mark.parametrize(
    ("dtype", "shape", "dim", "down"),
    [
        (np.float32, (1, 256), 1, False),
        (np.float32, (8, 32), -1, True),
        (np.float16, (16, 4), 0, False),
        (np.float64, (4, 8), 1, True),
        (np.int8, (2, 64), 1, False),
        (np.uint32, (64, 2), 1, True),
        (np.int64, (8, 16), 0, True),
        (np.int32, (4, 1), 1, False),
    ],
)
def test_sort(target, dtype, shape, dim, down):
    x, out = numbers(dtype, shape), np.zeros(shape, dtype)
    target.launch(arrange[(1,)], out, x, "sort", *shape, dim, 0, down)
    np.testing.assert_array_equal(out, in_order(x, dim, down))


@pytest.mark.parametrize(
    ("dtype", "shape", "dim", "k", "down"),
    [
        (np.float32, (4, 64), 1, 8, True),
        (np.int32, (32, 2), 0, 4, False),
        (np.float16, (2, 16), 1, 1, True),
        (np.uint8, (2, 8), 1, 8, True),
        (np.int32, (2, 128), 1, 32, False),
        (np.float64, (16, 32), 0, 2, True),
        (np.int16, (16, 4), 1, 2, True),
    ],
)
def test_topk(target, dtype, shape, dim, k, down):
    x = numbers(dtype, shape)
    want = in_order(x, dim, down).take(range(k), dim)
    out = np.zeros(want.shape, dtype)
    target.launch(arrange[(1,)], out, x, "topk", *shape, dim, k, down)
    np.testing.assert_array_equal(out, want)


@pytest.mark.parametrize("down", [False, True])
def test_bitonic_merge(target, down):
    x, out = numbers(np.int32, (2, 32)), np.zeros((2, 32), np.int32)
    x = np.hstack([in_order(x[:, :11], 1, False), in_order(x[:, 11:], 1, True)])
    target.launch(arrange[(1,)], out, x, "merge", 2, 32, 1, 0, down)
    np.testing.assert_array_equal(out, in_order(x, 1, down))


@pytest.mark.parametrize("k", [0, 3, 16])
def test_topk_refuses_a_bad_count(k):
    x = np.zeros(8, np.float32)
    with pytest.raises(tegula.CompilationError, match="k must be a power of 2"), tegula.target("interpreter"):
        arrange[(1,)](x, x, "topk", 1, 8, 1, k, True)
