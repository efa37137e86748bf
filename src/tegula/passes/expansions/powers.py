"""Powers, cube roots and Euclidean lengths."""

from __future__ import annotations

import math
from functools import reduce

from tegula.ir import i32
from tegula.passes.expansions.exponentials import times_exp
from tegula.passes.expansions.floats import is_regular, power_of_two, split_exponent, to_float, with_sign
from tegula.passes.expansions.lanes import Lane, first_of, fma, is_finite, quotient, rounded_product, where
from tegula.passes.expansions.logarithms import long_log
from tegula.passes.expansions.pairs import exact_product
from tegula.passes.expansions.polynomials import polynomial
from tegula.passes.expansions.registry import expands


@expands
def pow_(x: Lane, y: Lane) -> Lane:
    match y.known:
        case 1:
            return x
        case 2:
            return x * x
        case -1:
            return 1 / x
    if y.dtype is i32:
        whole, odd, y = y == y, (y & 1) != 0, y.to(x.dtype)
    else:
        whole, half = y.call("floor") == y, y * 0.5
        odd = whole & (half.call("floor") != half)
    size = abs(x)
    extreme = where((size > 1) == (y > 0), math.inf, x.like(0.0))
    power = where(is_regular(x) & is_finite(y), times_exp(None, long_log(size) * y), extreme)
    power = where(size == 1, 1.0, power)
    undefined = (x != x) | (y != y) | ((x < 0) & is_finite(x) & ~whole)
    return first_of([((y == 0) | (x == 1), 1.0), (undefined, math.nan), (odd, with_sign(power, x))], power)


@expands
def cbrt(x: Lane) -> Lane:
    """A polynomial gives half the digits, and one step of Newton's method the rest."""
    mantissa, exponent = split_exponent(abs(x))
    third = (exponent + 3 * 400) * 21846 >> 16  # Division by three, of a number made positive.
    rest = exponent + 3 * 400 - third * 3
    cube = mantissa * power_of_two(rest, x.dtype)
    factor = first_of([(rest == 1, 2 ** (1 / 3)), (rest == 2, 4 ** (1 / 3))], x.like(1.0))
    root = rounded_product(polynomial(mantissa, "cbrt"), factor)
    square = exact_product(root, root)
    excess = square.low * root + fma(square.high, root, -cube)
    root -= quotient(excess, square.high * 3)
    return where(is_regular(x), with_sign(root.call("scale", to_float(third - 400, x.dtype)), x), x)


@expands
def rcbrt(x: Lane) -> Lane:
    return 1 / cbrt(x)


def _length(sides: tuple[Lane, ...], reciprocal: bool) -> Lane:
    """Very long and very short vectors are rescaled, so that their squares stay in range."""
    sizes = [abs(side) for side in sides]
    longest = reduce(lambda one, other: one.binary("max", other), sizes)
    bias = longest.dtype.exponent_bias
    limit, step = 2.0 ** (bias // 3), 2.0 ** (bias * 3 // 4)
    long, short = longest > limit, longest < 1 / limit
    factor = first_of([(long, 1 / step), (short, step)], longest.like(1.0))
    first, *others = (size * factor for size in sizes)
    length = reduce(lambda total, side: side * side + total, others, first * first).call("sqrt")
    length = where(longest == math.inf, longest, length)
    return factor / length if reciprocal else length * first_of([(long, step), (short, 1 / step)], factor)


@expands
def hypot(x: Lane, y: Lane) -> Lane:
    return _length((x, y), reciprocal=False)


@expands
def rhypot(x: Lane, y: Lane) -> Lane:
    return _length((x, y), reciprocal=True)


@expands
def norm3d(x: Lane, y: Lane, z: Lane) -> Lane:
    return _length((x, y, z), reciprocal=False)


@expands
def rnorm3d(x: Lane, y: Lane, z: Lane) -> Lane:
    return _length((x, y, z), reciprocal=True)


@expands
def norm4d(x: Lane, y: Lane, z: Lane, w: Lane) -> Lane:
    return _length((x, y, z, w), reciprocal=False)


@expands
def rnorm4d(x: Lane, y: Lane, z: Lane, w: Lane) -> Lane:
    return _length((x, y, z, w), reciprocal=True)
