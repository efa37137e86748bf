"""Logarithms, and the inverse hyperbolic functions that are made of them."""

from __future__ import annotations

import math

from tegula.passes.expansions.floats import split_exponent, split_normal, to_float, with_sign
from tegula.passes.expansions.lanes import Lane, first_of, fma, quotient, rounded_product, where
from tegula.passes.expansions.pairs import Pair, constant_parts, exact_product, ordered_sum
from tegula.passes.expansions.polynomials import polynomial
from tegula.passes.expansions.registry import expands


def _reduce(x: Lane, is_normal: bool = False) -> tuple[Lane, Lane]:
    """A small `f` and a whole `n` with `x == (1 + f) * 2**n`."""
    mantissa, exponent = (split_normal if is_normal else split_exponent)(x, math.sqrt(0.5))
    return mantissa - 1, to_float(exponent, x.dtype)


def _curvature(f: Lane) -> Lane:
    """`log(1 + f) - f`."""
    return fma(polynomial(f, "log"), f, -0.5) * f * f


def _with_edges(x: Lane, logarithm: Lane) -> Lane:
    edge = first_of([(x == 0, -math.inf), (x < 0, math.nan)], x)
    return where((x > 0) & (x < math.inf), logarithm, edge)


def _natural(x: Lane, correction: Lane | None = None) -> Lane:
    """With a `correction`, `x` is a sum with 1, and so no denormal."""
    f, n = _reduce(x, is_normal=correction is not None)
    high, low, _ = constant_parts("ln2", x.dtype)
    small = n * low if correction is None else n * low + correction
    return _with_edges(x, n * high + (_curvature(f) + small + f))


@expands
def log(x: Lane) -> Lane:
    return _natural(x)


@expands
def log1p(x: Lane) -> Lane:
    total = x + 1
    correction = quotient(x - (total - 1), total)  # Beyond the tame range, it is too small to matter.
    return where(x == 0, x, _natural(total, correction))


def _rescaled(f: Lane, constant: str) -> Lane:
    """`log(1 + f)` times a constant."""
    high, low, _ = constant_parts(constant, f.dtype)
    return f * high + (_curvature(f) * high + f * low)


@expands
def log2(x: Lane) -> Lane:
    f, n = _reduce(x)
    return _with_edges(x, n + _rescaled(f, "1/ln2"))


@expands
def log10(x: Lane) -> Lane:
    f, n = _reduce(x)
    high, low, _ = constant_parts("log10(2)", x.dtype)
    return _with_edges(x, n * high + (n * low + _rescaled(f, "1/ln10")))


def long_log(x: Lane) -> Pair:
    """The logarithm of a finite `x > 0` with a dozen extra bits: `s + s**3 / 12 + ...` for `s = 2f / (2 + f)`."""
    f, n = _reduce(x)
    twice = f + f
    inverse = quotient(f.like(1.0), f + 2)
    s = rounded_product(twice, inverse)
    s_low = fma(-s, f, (f - s) * 2) * inverse
    square = exact_product(s, s)
    twelfth = Pair.constant("1/12", x)
    series = ordered_sum(twelfth.high, square.high * polynomial(square.high, "long_log") + twelfth.low)
    tail = square * s * series
    head = ordered_sum(s, tail.high)
    slope = square.high * 0.25 + 1
    return (Pair.constant("ln2", x) * n + Pair(head.high, head.low + (s_low * slope + tail.low))).normalised()


def _log1p_or_doubled(size: Lane, argument: Lane) -> Lane:
    """`log1p(argument)`, where `argument` nears `2 * size` as that grows, and may have overflowed."""
    huge = size > 2.0 ** (size.dtype.mantissa_bits + 2)
    logarithm = log1p(where(huge, size, argument))
    return where(huge, logarithm + math.log(2), logarithm)


@expands
def asinh(x: Lane) -> Lane:
    size, square = abs(x), x * x
    return with_sign(_log1p_or_doubled(size, size + square / ((square + 1).call("sqrt") + 1)), x)


@expands
def acosh(x: Lane) -> Lane:
    excess = x - 1
    root = (excess * excess + (excess + excess)).call("sqrt")
    return where(x < 1, math.nan, _log1p_or_doubled(x, excess + root))


@expands
def atanh(x: Lane) -> Lane:
    size = abs(x)
    return where(size > 1, math.nan, with_sign(log1p((size + size) / (1 - size)) * 0.5, x))
