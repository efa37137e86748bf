"""Exponentials and hyperbolic functions. Each takes out a power of two, and leaves a polynomial the rest."""

from __future__ import annotations

import math

from tegula.ir import DType
from tegula.passes.expansions.floats import nearest_whole, power_of_two, rounder, with_sign
from tegula.passes.expansions.lanes import Lane, at_most, clamp, fma, quotient, where
from tegula.passes.expansions.pairs import Pair, constant_parts, exact_product
from tegula.passes.expansions.polynomials import polynomial
from tegula.passes.expansions.registry import expands, expands_roughly

LN2 = math.log(2)


def binades(dtype: DType) -> int:
    """Two to this power overflows, and its reciprocal rounds to zero, with room to spare."""
    return dtype.exponent_bias + dtype.mantissa_bits + 12


def _limited(x: Lane, per_binade: float) -> Lane:
    limit = binades(x.dtype) * per_binade
    return clamp(x, -limit, limit)


def _reduce(x: Lane) -> tuple[Lane, Lane]:
    """`r` and a whole `n` with `x == r + n * ln 2`."""
    high, low, _ = constant_parts("ln2", x.dtype)
    n = nearest_whole(x * (1 / LN2))
    return x - n * high - n * low, n


def _expm1_near_zero(r: Lane) -> Lane:
    return fma(r * r, polynomial(r, "expm1"), r)


def split_exp(x: Lane, low: Lane | None = None) -> tuple[Lane, Lane]:
    """`m` near one and a whole `n` with `exp(x + low) == m * 2**n`. `x` is within the range that `scale` covers."""
    r, n = _reduce(x)
    if low is not None:
        r += low
    return fma(fma(polynomial(r, "expm1"), r, 1.0), r, 1.0), n


def times_exp(factor: Lane | None, x: Pair) -> Lane:
    """`factor * exp(x)`, which overflows and underflows only if the whole product does."""
    high = _limited(x.high, LN2)
    mantissa, n = split_exp(high, where(high == x.high, x.low, 0.0))
    return (mantissa if factor is None else mantissa * factor).call("scale", n)


@expands
def exp(x: Lane) -> Lane:
    mantissa, n = split_exp(_limited(x, LN2))
    return mantissa.call("scale", n)


@expands_roughly
def rough_exp(x: Lane) -> Lane:
    x = _limited(x, LN2)
    n = nearest_whole(x * (1 / LN2))
    r = x - n * LN2
    return fma(polynomial(r, "rough_exp"), r, 1.0).call("scale", n)


@expands
def exp2(x: Lane, fit: str = "exp2") -> Lane:
    x = _limited(x, 1)
    n = nearest_whole(x)
    r = x - n
    return fma(polynomial(r, fit), r, 1.0).call("scale", n)


@expands_roughly
def rough_exp2(x: Lane) -> Lane:
    return exp2(x, "rough_exp2")


@expands
def exp10(x: Lane) -> Lane:
    high, low, _ = constant_parts("ln10", x.dtype)
    product = exact_product(x, high)
    return times_exp(None, Pair(product.high, x * low + product.low))


@expands
def expm1(x: Lane) -> Lane:
    dtype = x.dtype
    r, n = _reduce(clamp(x, -(dtype.mantissa_bits + 4) * LN2, (dtype.exponent_bias + 1.25) * LN2))
    excess = _expm1_near_zero(r)
    half_power = power_of_two((n + (rounder(dtype) - 1)).signed, dtype)  # The full power could overflow too soon.
    return where(n == 0, with_sign(excess, x), (half_power * excess + (half_power - 0.5)) * 2)


def _half_exp(size: Lane) -> Lane:
    mantissa, n = split_exp(at_most(size, binades(size.dtype) * LN2))
    return mantissa.call("scale", n - 1)


@expands
def cosh(x: Lane) -> Lane:
    half = _half_exp(abs(x))
    return half + 0.25 / half


@expands
def sinh(x: Lane) -> Lane:
    size, square = abs(x), x * x
    half = _half_exp(size)
    return with_sign(where(size < 1, square * polynomial(square, "sinh") * size + size, half - 0.25 / half), x)


@expands
def tanh(x: Lane) -> Lane:
    """With `m = expm1(2x)` it is `m / (m + 2)`, which keeps its relative accuracy near zero."""
    dtype = x.dtype
    size = at_most(abs(x), (dtype.mantissa_bits + 4) * LN2 / 2)
    rounded = size * (2 / LN2) + rounder(dtype)
    r = (size + size) - (rounded - rounder(dtype)) * LN2  # Where the rounding of ln 2 adds up, tanh is flat.
    power = power_of_two(rounded.signed, dtype)
    excess = power * _expm1_near_zero(r) + (power - 1)
    return with_sign(quotient(excess, excess + 2), x)
