"""The evaluator's rounding, against exact arithmetic."""

import math
from bisect import bisect_left
from fractions import Fraction

import numpy as np
import pytest

from tegula import ir
from tegula.ir.evaluator.arithmetic import LANE_RULES, apply_binary
from tegula.ir.evaluator.conversion import convert, to_double
from tegula.ir.types import TileType, bf16, f8e4b15, f8e4nv, f8e5, f16, f32, f64, i8, i32, i64, u8, u64

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def finite_values(dtype):
    """Those from zero up, so that an even place means an even last digit."""
    values = to_double(np.arange(1 << dtype.bits - 1).astype(f"u{dtype.size}").view(dtype.numpy), dtype)
    return values[np.isfinite(values)][: -1 if dtype is f8e4b15 else None].tolist()


def nearest(exact, ladder):
    above = bisect_left(ladder, exact)
    return ladder[min(above, max(above - 1, 0), key=lambda at: (abs(Fraction(ladder[at]) - exact), at % 2))]


@pytest.mark.parametrize("dtype", [f16, bf16, f8e4nv, f8e5, f8e4b15], ids=str)
def test_doubles_round_once_at_and_beside_ties(dtype):
    ladder = finite_values(dtype)
    ties = ((np.array(ladder[:-1]) + ladder[1:]) / 2)[:: len(ladder) // 300 | 1]
    probes = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    assert to_double(convert(-probes, f64, dtype), dtype).tolist() == [-nearest(Fraction(x), ladder) for x in probes]
    towards_zero = [ladder[bisect_left(ladder, x) - 1] for x in probes]
    assert to_double(convert(probes, f64, dtype, "rtz"), dtype).tolist() == towards_zero


def test_overflow_saturates_only_for_8_bits_or_towards_zero():
    huge = np.array([1e30, -np.inf, np.nan], np.float32)
    np.testing.assert_equal(convert(huge, f32, f16), [np.inf, -np.inf, np.nan])
    np.testing.assert_equal(convert(huge, f32, f16, "rtz"), [65504, -np.inf, np.nan])
    np.testing.assert_equal(to_double(convert(huge, f32, f8e4nv), f8e4nv), [448, -448, np.nan])


def test_wide_integers_round_once():
    tie = 2**60 + 2**52
    found = convert(np.array([tie, tie + 1, -tie - 1]), i64, bf16)
    assert to_double(found, bf16).tolist() == [2**60, 2**60 + 2**53, -(2**60) - 2**53]


def test_floats_become_integers_by_truncation():
    assert convert(np.array([-1.9, 127.9, -128.9]), f64, i8).tolist() == [-1, 127, -128]
    assert convert(np.array([2.0**63, -0.9]), f64, u64).tolist() == [2**63, 0]


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
def test_fma_rounds_once(dtype):
    """The product lies on a tie, which only the tiny addend breaks."""
    half = dtype.mantissa_bits // 2
    left, right = 1 + 2.0**-half, 1 + 2.0 ** (half - dtype.mantissa_bits - 1)
    operands = [np.array(row, dtype.numpy) for row in ([left] * 2, [right] * 2, [1e-30, -1e-30])]
    exact, gap = Fraction(left) * Fraction(right), Fraction(1, 2 ** (dtype.mantissa_bits + 1))
    found = LANE_RULES[ir.Fma](ir.Fma(*[ir.Value(TileType(dtype))] * 3), *operands)
    assert found.tolist() == [float(exact + gap), float(exact - gap)]


def test_integer_division_rounds_towards_zero_and_never_traps():
    left, right = np.array([[7, -7, 7, -(2**31), 5], [-2, 2, 2, -1, 0]], np.int32)
    assert apply_binary("div", left, right, i32)[:3].tolist() == [-3, -3, 3]
    assert apply_binary("rem", left, right, i32)[:3].tolist() == [1, -1, 1]


def test_high_products():
    assert apply_binary("mulhi", np.array([2**64 - 1], np.uint64), np.array([2**63], np.uint64), u64) == 2**63 - 1
    assert apply_binary("mulhi", np.int64(-5), np.int64(2**62), i64) == -2
    assert apply_binary("mulhi", np.uint8(200), np.uint8(200), u8) == 156


@pytest.mark.parametrize(("kind", "sign"), [("min", -1), ("max", 1), ("min_nan", -1), ("max_nan", 1)])
def test_extremes_of_zeros_and_nans(kind, sign):
    found = apply_binary(kind, np.array([0.0, -0.0, np.nan]), np.array([-0.0, 0.0, 2.0]), f64)
    assert [math.copysign(1, zero) for zero in found[:2]] == [sign, sign]
    np.testing.assert_equal(found[2], np.nan if kind.endswith("nan") else 2.0)
