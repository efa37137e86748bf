"""The error function, its relatives and their inverses."""

from __future__ import annotations

import math

from tegula.ir import f32
from tegula.passes.expansions.exponentials import times_exp
from tegula.passes.expansions.floats import with_sign
from tegula.passes.expansions.lanes import Lane, at_most, first_of, fma, quotient, where
from tegula.passes.expansions.pairs import exact_product, times_constant
from tegula.passes.expansions.polynomials import polynomial
from tegula.passes.expansions.registry import expands


@expands
def erf(x: Lane) -> Lane:
    """Beyond 1, the fourth root of `erfc` is tame enough for a polynomial, which spares an exponential."""
    size = abs(x)
    root = polynomial(at_most(size, 4.0 if x.dtype is f32 else 6.0) - 1, "erfc_root")
    square = root * root
    return where(size >= 1, with_sign(1 - square * square, x), fma(polynomial(x * x, "erf"), x, x))


def _scaled_erfc(size: Lane) -> Lane:
    """`erfcx` for `size >= 0`. Times `1 + 2 * size` it stays near 1, and `t` folds the half line into [-1, 1]."""
    bounded = at_most(size, 2.0**60)
    t = quotient(bounded - 2, bounded + 2)
    t += quotient(bounded * (1 - t) - (t + t + 2), bounded + 2)
    return (polynomial(t, "erfcx") * 0.5 + 0.5) / (size + 0.5)


@expands
def erfc(x: Lane) -> Lane:
    tail = times_exp(_scaled_erfc(abs(x)), exact_product(x, -x))
    return where(x < 0, 2 - tail, tail)


@expands
def erfcx(x: Lane) -> Lane:
    positive = _scaled_erfc(abs(x))
    return where(x < 0, times_exp(x.like(2.0), exact_product(x, x)) - positive, positive)


@expands
def normcdf(x: Lane) -> Lane:
    tail = times_exp(_scaled_erfc(abs(x) * math.sqrt(0.5)) * 0.5, exact_product(x * -0.5, x))
    return where(x > 0, 1 - tail, tail)


def _inverse(x: Lane, complement: Lane) -> Lane:
    """`erfinv(x)`, given `1 - |x|` in full precision. It is smooth in `w = -log(1 - x * x)` (Giles, 2010)."""
    w = -(complement * (2 - complement)).call("log")
    root = w.call("sqrt")
    tail = with_sign(root * polynomial(1 / root.call("sqrt"), "erfinv_tail") + root, x)
    return first_of([(w < 6, x * polynomial(w, "erfinv")), (complement == 0, x * math.inf)], tail)


@expands
def erfinv(x: Lane) -> Lane:
    return _inverse(x, 1 - abs(x))


@expands
def erfcinv(x: Lane) -> Lane:
    return _inverse(1 - x, where(x > 1, 2 - x, x))


@expands
def normcdfinv(x: Lane) -> Lane:
    twice = x + x
    inverse = _inverse(twice - 1, where(twice > 1, 2 - twice, twice))
    return where(abs(inverse) == math.inf, inverse, times_constant(inverse, "sqrt2"))
