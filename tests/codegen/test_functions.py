"""The approximate functions keep to their documented bounds."""

import numpy as np
import pytest

import tegula
import tegula.language as tl

pytestmark = pytest.mark.targets("simulator", "cuda")


@tegula.jit
def exp(x, out):
    at = tl.program_id(0) * 4096 + tl.arange(0, 4096)
    tl.store(out + at, tl.exp(tl.load(x + at)))


def test_exp_keeps_to_its_bound_down_to_the_denormals(target):
    x = np.concatenate([np.linspace(-105, 88.7, 1 << 15), np.linspace(-1, 1, 1 << 15)]).astype(np.float32)
    x[:4] = -np.inf, np.inf, 89, 0
    out = np.empty_like(x)
    target.launch(exp[(16,)], x, out)
    assert out[:4].tolist() == [0, np.inf, np.inf, 1]
    exact = np.exp(x[4:].astype(np.float64))
    assert (abs(out[4:] - exact) <= exact * (11 + 1.25 * abs(x[4:])) * 2**-24 + 2**-150).all()


def test_only_warps_with_a_huge_angle_reduce_it_the_long_way(target):
    @tegula.jit
    def kernel(x):
        at = tl.arange(0, 512)
        tl.store(x + at, tl.sin(tl.load(x + at)))

    x = np.linspace(-9, 9, 512, dtype=np.float32)
    x[300] = 1e30
    expected = np.sin(x.astype(np.float64))
    assert "bar.sync" not in target.launch(kernel[(1,)], x).asm["ptx"]
    np.testing.assert_allclose(x, expected, rtol=2.4e-7)
