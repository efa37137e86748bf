"""The builtins that are lowered in the language itself, against NumPy."""

import numpy as np
import pytest

import tegula
import tegula.language as tl
from tests.frontend.sources import kernel_from

KERNEL = """
import tegula
import tegula.language as tl

@tegula.jit
def larger(a, b):
    if (a + tl.zeros((1,), tl.int1)).dtype.is_int() and a > b:
        return a
    return b

@tegula.jit
def sum_and_gap(a0, a1, b0, b1):
    return a0 + a1, b1 - b0

@tegula.jit
def kernel(source, out, k):
    x = tl.load(source + tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8))
    y = tl.ravel({})
    tl.store(out + tl.arange(0, y.numel), y)
"""
X = np.random.default_rng(0).integers(-20, 20, (4, 8), np.int32)
K = 2

EXPRESSIONS = {
    "x[3]": X[3],
    "x[k, :]": X[K],
    "x[:, -k]": X[:, -K],
    "x[-1, k]": X[-1, K],
    "x[1:3, 4:]": X[1:3, 4:],
    "x[..., None, ::-2]": X[:, ::-2],
    "tl.flip(x, 0)": X[::-1],
    "tl.cat(x, -x, dim=1)": np.hstack([X, -X]),
    "tl.cat(x[0], x[1], can_reorder=True)": X[:2],
    "tl.interleave(x, x * 2)": np.stack([X, X * 2], -1),
    "tl.split(tl.join(k, 7))[1]": 7,
    "tl.permute(tl.reshape(x, 2, 4, 4), 2, 0, -2)": X.reshape(2, 4, 4).transpose(2, 0, 1),
    "tl.squeeze(tl.unsqueeze(x, 1), 1).T": X.T,
    "x ** 3": X**3,
    "tl.clamp(x, -5, k)": X.clip(-5, K),
    "x >> tl.cast(k, tl.uint32)": (X >> K).view(np.uint32),
    "(x > 0) + (x > 9)": (X > 0) ^ (X > 9),
    "(x > 0) < (x > -9)": (X > 0) < (X > -9),
    "tl.argmax(x % 3, None)": np.fmod(X, 3).argmax(),
    "tl.min(x, 0, return_indices=True, keep_dims=True)[1]": X.argmin(0),
    "tl.argmax(tl.where(x > 0, float('nan'), x), 1)": np.nanargmax(np.where(X > 0, np.nan, X), 1),
    "tl.xor_sum(x, 1)": np.bitwise_xor.reduce(X, 1),
    "tl.reduce_or(x > 15, 0)": (X > 15).any(0),
    "tl.sum(x > 0)": (X > 0).sum(),
    "tl.cumprod(x, 0, reverse=True)": X[::-1].cumprod(0)[::-1],
    "tl.reduce(x, 1, larger)": X.max(1),
    "tl.map_elementwise(larger, x, k)": np.maximum(X, K),
    "tl.map_elementwise(sum_and_gap, x, x * 3, pack=2)": np.stack(
        [X[:, ::2] + X[:, 1::2], 3 * (X[:, 1::2] - X[:, ::2])], -1
    ),
    "tl.histogram(tl.ravel(x).to(tl.int64) << 31, 4, mask=tl.ravel(x) != 1)": [(X == 0).sum(), 0, 0, 0],
    "tl.join(*tl.swizzle2d(tl.arange(0, 8) // 2, tl.arange(0, 8) % 2, 4, 2, 3))": [
        0,
        0,
        1,
        0,
        2,
        0,
        0,
        1,
        1,
        1,
        2,
        1,
        3,
        0,
        3,
        1,
    ],
    "tl.load((source.to(tl.uint64) + 4).to(source.dtype) + 3 - k)": X[0, 2],
    "tl.atomic_load(source + k) + tl.atomic_poll(source, tl.load(source))": X[0, K] + 1,
    "tl.make_tensor_descriptor(source, [4, 8], [8, 1], [1, 4]).gather(3 - tl.arange(0, 2) * 4, 6)": [
        *X[3, 6:],
        *[0] * 6,
    ],
}


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(tmp_path, target, expression):
    want = np.ravel(EXPRESSIONS[expression]).tolist()
    out = np.full(128, -99, np.int64)
    target.launch(kernel_from(tmp_path / "one.py", KERNEL.format(expression))[(1,)], X.copy(), out, K)
    assert out.tolist() == want + [-99] * (128 - len(want))


def test_a_program_polls_for_the_one_before_it(target):
    @tegula.jit
    def kernel(turns, out):
        me = tl.program_id(0)
        tl.atomic_poll(turns + tl.arange(0, 2), me)
        tl.store(out + me + 1, tl.load(out + me, volatile=True) * 2 + 1)
        tl.debug_barrier()
        tl.atomic_store(turns + tl.arange(0, 2), me + 1)

    target.launch(kernel[(5,)], np.zeros(2, np.int32), out := np.zeros(6, np.int32), num_warps=1)
    assert out.tolist() == [0, 1, 3, 7, 15, 31]


@pytest.mark.targets("interpreter", "cpu", "simulator")
def test_print(target, capfd):
    @tegula.jit
    def kernel(n):
        tl.device_print("pair", tl.arange(0, 2) + n)
        tl.device_print("done")
        tl.device_print("", n)

    target.launch(kernel[(1,)], 5)
    lines = [f"pid (0, 0, 0) {rest}" for rest in ("done", "idx (): 5", "idx (0) pair: 5", "idx (1) pair: 6")]
    assert sorted(set(capfd.readouterr().out.splitlines())) == lines


@pytest.mark.targets("interpreter", "cpu", "simulator")
@pytest.mark.parametrize("n, message", [(7, "n is too large"), (2**30, "int32 overflow detected for operation mul")])
def test_assertions_run_only_in_debug_builds(target, n, message):
    @tegula.jit
    def kernel(out, n):
        tl.store(out, n * 4)
        assert n < 5, "n is too large"

    kernel[(1,)](out := np.ones(1, np.int32), n)
    assert out[0] == n * 4 % 2**32
    with pytest.raises(tegula.LaunchError, match=message):
        kernel[(1,)](out, n, debug=True)


def test_truth_values_are_ordered(target):
    @tegula.jit
    def kernel(x, out):
        at = tl.arange(0, 4)
        a, b = tl.load(x + at) > 0, tl.load(x + 4 + at) > 0
        tl.store(out + at, (a < b) * 8 + (a <= b) * 4 + (a > b) * 2 + (a >= b) * 1)

    out = np.zeros(4, np.int32)
    target.launch(kernel[(1,)], np.array([0, 0, 1, 1, 0, 1, 0, 1]), out)
    assert out.tolist() == [0b0101, 0b1100, 0b0011, 0b0101]
