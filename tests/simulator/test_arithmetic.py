"""What the hardware's record cannot settle: approximate instructions, and rounding in rare corners."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest

from tegula.simulator.arithmetic import find_operation


def compute(opcode, *operands):
    with np.errstate(all="ignore"):
        return find_operation(opcode).function(*operands)


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("sin", mpmath.sin),
        ("cos", mpmath.cos),
        ("tanh", mpmath.tanh),
        ("ex2", lambda x: 2**x),
        ("lg2", lambda x: mpmath.log(x, 2)),
        ("rsqrt", lambda x: x**-0.5),
        ("sqrt", mpmath.sqrt),
        ("rcp", lambda x: 1 / x),
    ],
)
def test_approximations_are_correctly_rounded(name, exact):
    x = np.random.default_rng(0).uniform(0.01, 20, 64).astype(np.float32)
    expected = np.array([float(exact(mpmath.mpf(float(value)))) for value in x], np.float32)
    np.testing.assert_array_equal(compute(f"{name}.approx.f32", x).view(np.float32), expected)


def test_approximations_flush_when_asked():
    x = np.float32([-140, -126])
    assert compute("ex2.approx.f32", x).view(np.float32).tolist() == [2.0**-140, 2.0**-126]
    assert compute("ex2.approx.ftz.f32", x).view(np.float32).tolist() == [0, 2.0**-126]


def test_fast_division_by_huge_numbers_gives_zero():
    a, b = np.float32([2.0**127, 6]), np.float32([2.0**127, 2])
    assert compute("div.approx.f32", a, b).view(np.float32).tolist() == [0, 3]
    assert compute("div.full.f32", a, b).view(np.float32).tolist() == [1, 3]


def test_single_fma_rounds_once():
    """The product lies halfway between two floats, and the addend is too small for float64 to keep."""
    a = np.float32([1 + 2**-12] * 2)
    result = compute("fma.rn.f32", a, a, np.float32([2**-80, -(2**-80)]))
    assert result.tolist() == [1 + 2**-11 + 2**-23, 1 + 2**-11]


@pytest.mark.parametrize("scale", [0, -530, 480])
def test_double_fma_is_exact_under_cancellation(scale):
    generator = np.random.default_rng(scale + 1000)
    a, b = np.ldexp(generator.standard_normal((2, 300)), scale)
    c = -a * b * generator.choice([1, 1 + 2**-52, 2**-53, 2**53, 0.5], 300)
    expected = [float(Fraction(x) * Fraction(y) + Fraction(z)) for x, y, z in zip(a, b, c)]
    assert compute("fma.rn.f64", a, b, c).tolist() == expected


def test_integer_division_never_traps():
    a, b = np.int32([-(2**31), 7, -7]), np.int32([-1, 0, 2])
    assert compute("div.s32", a, b).tolist() == [-(2**31), -1, -3]
    assert compute("rem.s32", a, b).tolist() == [0, -1, -1]
