"""Functions of a float's representation: its sign, its exponent, its neighbours and its whole part."""

from __future__ import annotations

import math

from tegula.ir import DType, f64, i32, i64, u32, u64
from tegula.passes.expansions.lanes import Lane, Operand, clamp, first_of, is_finite, where
from tegula.passes.expansions.registry import expands


def smallest_normal(dtype: DType) -> float:
    return 2.0 ** (1 - dtype.exponent_bias)


def rounder(dtype: DType) -> float:
    """Adding this rounds a smallish number to a whole one, and leaves it in the sum's low bits."""
    return 1.5 * 2.0**dtype.mantissa_bits


def nearest_whole(x: Lane) -> Lane:
    """`rint` for numbers below a quarter of `2**precision`."""
    return (x + rounder(x.dtype)) - rounder(x.dtype)


def power_of_two(exponent: Lane, dtype: DType) -> Lane:
    """`2**exponent`, for an integer as wide as `dtype` in its normal range. Only its low bits matter."""
    return ((exponent + dtype.exponent_bias) << dtype.mantissa_bits).view(dtype)


def split_normal(x: Lane, lowest: float) -> tuple[Lane, Lane]:
    """For normal `x > 0`: a float `m` from `lowest` to twice that, and an integer `e`, with `x == m * 2**e`."""
    width = x.dtype.mantissa_bits
    exponent = (x.signed - x.like(lowest).signed) >> width
    return (x.signed - (exponent << width)).view(x.dtype), exponent


def split_exponent(x: Lane, lowest: float = 1.0) -> tuple[Lane, Lane]:
    """The same for any finite `x > 0`."""
    width, denormal = x.dtype.mantissa_bits, x < smallest_normal(x.dtype)
    mantissa, exponent = split_normal(where(denormal, x * 2.0**width, x), lowest)
    return mantissa, where(denormal, exponent - width, exponent)


def to_float(small_integer: Lane, dtype: DType) -> Lane:
    """Most vector units convert only 32-bit integers."""
    return small_integer.to(i32).to(dtype)


def is_regular(x: Lane) -> Lane:
    """Neither zero, nor infinite, nor a NaN."""
    return is_finite(x) & (x != 0)


def flip_sign(x: Lane, sign: Lane) -> Lane:
    """`x`, negated where the top bit of `sign`, which is as wide, is set."""
    return (x.signed ^ (sign.signed & 1 << x.dtype.bits - 1)).view(x.dtype)


def with_sign(x: Lane, sign: Operand) -> Lane:
    return x.call("copysign", sign)


@expands
def copysign(x: Lane, sign: Lane) -> Lane:
    return flip_sign(abs(x), sign)


@expands
def signbit(x: Lane) -> Lane:
    return (x.signed < 0).to(i32)


@expands
def scale(x: Lane, n: Lane) -> Lane:
    """Two factors reach from the denormals to overflow. With both biases added, n = -3 is 251 = 125 + 126."""
    width, bias = x.dtype.mantissa_bits, x.dtype.exponent_bias
    biased = (n + (rounder(x.dtype) + 2 * bias)).signed
    first = (biased << width - 1) & (2 * bias + 1) << width
    return x * first.view(x.dtype) * ((biased << width) - first).view(x.dtype)


@expands
def quotient(x: Lane, y: Lane) -> Lane:
    return x / y


@expands
def ldexp(x: Lane, n: Lane) -> Lane:
    bias = x.dtype.exponent_bias
    mantissa, exponent = split_exponent(abs(x))
    total = clamp(exponent.to(i32) + clamp(n, -4 * bias, 4 * bias), 2 - 2 * bias, 2 * bias - 2)
    return where(is_regular(x), with_sign(mantissa.call("scale", total.to(x.dtype)), x), x)


@expands
def ilogb(x: Lane) -> Lane:
    exponent = split_exponent(abs(x))[1].to(i32)
    return where(abs(x) == math.inf, i32.highest, where(is_regular(x), exponent, i32.lowest))


@expands
def logb(x: Lane) -> Lane:
    exponent = to_float(split_exponent(abs(x))[1], x.dtype)
    return where(x == 0, -math.inf, where(is_finite(x), exponent, abs(x)))


@expands
def nextafter(x: Lane, towards: Lane) -> Lane:
    bits = x.signed
    stepped = where((x < towards) == (x > 0), bits + 1, bits - 1).view(x.dtype)
    least = flip_sign(bits.like(1).view(x.dtype), towards)
    return first_of([((x != x) | (towards != towards), math.nan), (x == towards, towards), (x == 0, least)], stepped)


@expands
def rint(x: Lane) -> Lane:
    whole_from = 2.0**x.dtype.mantissa_bits
    size = abs(x)
    return where(size < whole_from, with_sign((size + whole_from) - whole_from, x), x)


@expands
def floor(x: Lane) -> Lane:
    nearest = x.call("rint")
    return where(nearest > x, nearest - 1, nearest)


@expands
def ceil(x: Lane) -> Lane:
    return -(-x).call("floor")


@expands
def trunc(x: Lane) -> Lane:
    return with_sign(abs(x).call("floor"), x)


@expands
def round_(x: Lane) -> Lane:
    """Halves go away from zero. Adding a full half would carry the float just below 0.5 up to 1."""
    almost_half = 0.5 - 2.0 ** (-2 - x.dtype.mantissa_bits)
    return with_sign((abs(x) + almost_half).call("floor"), x)


@expands
def llrint(x: Lane) -> Lane:
    return x.call("double2ll_rn" if x.dtype is f64 else "float2ll_rn", dtype=i64)


@expands
def llround(x: Lane) -> Lane:
    return llrint(x.call("round"))


@expands
def fdim(x: Lane, y: Lane) -> Lane:
    return where(x <= y, 0.0, x - y)


@expands
def saturatef(x: Lane) -> Lane:
    return where(x > 0, where(x < 1, x, 1.0), 0.0)


@expands
def rcp(x: Lane) -> Lane:
    return 1 / x


@expands
def rsqrt(x: Lane) -> Lane:
    return 1 / x.call("sqrt")


@expands
def rsqrt_rn(x: Lane) -> Lane:
    return rsqrt(x.to(f64)).to(x.dtype)


@expands
def rcp64h(x: Lane) -> Lane:
    """The reciprocal as far as the upper 32 bits go, in and out."""
    upper = -1 << 32
    return ((1 / (x.signed & upper).view(f64)).signed & upper).view(f64)


@expands
def double2hiint(x: Lane) -> Lane:
    return (x.signed >> 32).to(i32)


@expands
def double2loint(x: Lane) -> Lane:
    return x.signed.to(i32)


@expands
def hiloint2double(high: Lane, low: Lane) -> Lane:
    return (high.view(u32).to(u64) << 32 | low.view(u32).to(u64)).view(f64)
