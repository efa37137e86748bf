"""The approximate functions keep to their documented bounds."""

import numpy as np
import pytest

import tegula
import tegula.language as tl
from tegula.language.extra import libdevice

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


def test_the_precise_exp_holds_from_underflow_to_overflow(target):
    @tegula.jit
    def kernel(x):
        at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(x + at, libdevice.exp(tl.load(x + at)))

    x = np.linspace(-106, 90, 1 << 14, dtype=np.float32)
    x[:7] = -np.inf, -3e38, -1e8, 1e8, 3e38, np.inf, np.nan
    with np.errstate(over="ignore"):
        expected = np.exp(x.astype(np.float64)).astype(np.float32)
    target.launch(kernel[(16,)], x)
    np.testing.assert_array_equal(x[:7], expected[:7])
    np.testing.assert_array_max_ulp(x[7:], expected[7:], 2)
