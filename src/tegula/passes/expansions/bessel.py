"""Bessel functions: a series near zero, and Hankel's asymptotic form beyond."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tegula.ir import f64, i32
from tegula.passes.expansions.control import repeat
from tegula.passes.expansions.exponentials import times_exp
from tegula.passes.expansions.floats import flip_sign
from tegula.passes.expansions.lanes import Lane, at_most, first_of, is_finite, where
from tegula.passes.expansions.pairs import Pair
from tegula.passes.expansions.polynomials import polynomial
from tegula.passes.expansions.registry import expands_in_double
from tegula.passes.expansions.trigonometry import reduce_angle, turned_sine

HANKEL_FROM = 4


def _both_kinds(size: Lane, orders: Sequence[int]) -> list[tuple[Lane, Lane]]:
    """`J` and `Y` of orders 0 or 1, for `size >= 0`."""
    angle, quarters = reduce_angle(size)
    sine, cosine = turned_sine(angle, quarters), turned_sine(angle, quarters + 1)
    rising, falling = sine - cosine, sine + cosine  # Root two times the sine and cosine of `size - pi / 4`.
    amplitude, inverse, square = 1 / math.sqrt(math.pi) / size.call("sqrt"), 1 / size, size * size
    logarithm, near, infinite = size.call("log"), size < HANKEL_FROM, size == math.inf
    kinds = []
    for order in orders:
        p, q = (polynomial(inverse * inverse, f"hankel_{part}{order}") for part in "pq")
        q *= inverse
        real, imaginary = (rising, -falling) if order else (falling, rising)
        far = real + (p * real - q * imaginary), imaginary + (p * imaginary + q * real)
        j, smooth = (polynomial(square, f"{kind}{order}") for kind in "jy")
        if order:
            j, smooth = j * size, smooth * size - 2 / math.pi / size
        y = where(size == 0, -math.inf, logarithm * j * (2 / math.pi) + smooth)
        j, y = (first_of([(near, one), (infinite, 0.0)], other * amplitude) for one, other in zip((j, y), far))
        kinds.append((j, y))
    return kinds


@expands_in_double
def j0(x: Lane) -> Lane:
    return _both_kinds(abs(x), [0])[0][0]


@expands_in_double
def j1(x: Lane) -> Lane:
    return flip_sign(_both_kinds(abs(x), [1])[0][0], x)


@expands_in_double
def y0(x: Lane) -> Lane:
    return where(x < 0, math.nan, _both_kinds(abs(x), [0])[0][1])


@expands_in_double
def y1(x: Lane) -> Lane:
    return where(x < 0, math.nan, _both_kinds(abs(x), [1])[0][1])


def _climb(n: Lane, size: Lane, zeroth: Lane, first: Lane) -> tuple[Lane, Lane]:
    """Orders `n` and `n + 1` by the recurrence. An infinity stays as it is."""

    def step(order: Lane, lower: Lane, upper: Lane, size: Lane) -> Sequence[Lane]:
        return order + 1, upper, where(is_finite(upper), (order + order) / size * upper - lower, upper)

    _, lower, upper = repeat(n, [size.like(1.0), zeroth, first], step, size)
    return lower, upper


@expands_in_double
def yn(n: Lane, x: Lane) -> Lane:
    (_, zeroth), (_, first) = _both_kinds(abs(x), [0, 1])
    return where((n < 0) | (x < 0), math.nan, _climb(n, abs(x), zeroth, first)[0])


@expands_in_double
def jn(n: Lane, x: Lane) -> Lane:
    """Climbing is unstable for `J` beyond the order `|x|`. There, `J[n + 1] / J[n]` is a continued fraction, and the
    Wronskian with `Y`, which does climb, gives the scale."""
    size, order = abs(x), n.to(f64)
    (j_zeroth, y_zeroth), (j_first, y_first) = _both_kinds(size, [0, 1])
    depth = (order.call("sqrt") * 6 + 16).call("floor")

    def descend(order: Lane, ratio: Lane, size: Lane) -> Sequence[Lane]:
        return order - 1, size / (order + order - size * ratio)

    _, ratio = repeat(where(n < 0, 0, depth.to(i32)), [order + depth, size.like(0.0)], descend, size)
    # `size * Y` is what the Wronskian needs, and overflows later than `Y`.
    lower, upper = _climb(n, size, y_zeroth * size, where(size < 2.0**-500, -2 / math.pi, y_first * size))
    small = where(is_finite(upper), 2 / math.pi / (ratio * lower - upper), 0.0)
    value = where((size >= order) | (n < 2) | (size != size), _climb(n, size, j_zeroth, j_first)[0], small)
    return where(n < 0, math.nan, where((n & 1) != 0, flip_sign(value, x), value))


def _modified(size: Lane, order: int) -> Lane:
    series = polynomial(size * size, f"i{order}")
    bounded = at_most(size, 1000.0)
    factor = polynomial(1 / bounded, f"scaled_i{order}") / bounded.call("sqrt")
    return where(size < 8, series * size if order else series, times_exp(factor, Pair(bounded, size.like(0.0))))


@expands_in_double
def cyl_bessel_i0(x: Lane) -> Lane:
    return _modified(abs(x), 0)


@expands_in_double
def cyl_bessel_i1(x: Lane) -> Lane:
    return flip_sign(_modified(abs(x), 1), x)
