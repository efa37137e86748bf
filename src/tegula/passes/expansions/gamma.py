"""The gamma function and its logarithm."""

from __future__ import annotations

import math

from tegula.passes.expansions.exponentials import times_exp
from tegula.passes.expansions.lanes import Lane, at_most, first_of, where
from tegula.passes.expansions.logarithms import long_log
from tegula.passes.expansions.pairs import Pair
from tegula.passes.expansions.polynomials import polynomial
from tegula.passes.expansions.registry import expands_in_double

STIRLING_FROM = 8
PRODUCTS_UP_TO = 12  # As far as this, `tgamma` multiplies out, which makes the factorials exact.


def _stirling_rest(x: Lane) -> Lane:
    """What `lgamma(x)` has beyond `(x - 1/2) log x - x + log(2 pi) / 2`."""
    inverse = 1 / x
    return polynomial(inverse * inverse, "stirling") * inverse


@expands_in_double
def lgamma(x: Lane) -> Lane:
    """The zeros at 1 and 2 are factored out. Around 0 it steps up by one; further down it reflects."""
    size = abs(x)
    tiny = size < 0.5
    first, second = where(tiny, x, size - 1), where(tiny, x - 1, size - 2)
    moderate = first * second * polynomial(where(tiny, x + 1, size), "lgamma")
    logarithm = size.call("log")
    large = (size - 0.5) * (logarithm - 1) + (_stirling_rest(size) + (math.log(2 * math.pi) - 1) / 2)
    positive = where(size < STIRLING_FROM, moderate + 0.0, large)
    reflected = (math.pi / abs(x * x.call("sinpi"))).call("log") - positive
    pole = (size == math.inf) | ((x < 0) & (x.call("floor") == x))
    return first_of([(pole, math.inf), (tiny, moderate - logarithm), (x < 0, reflected)], positive)


@expands_in_double
def tgamma(x: Lane) -> Lane:
    """Below -1/2 it is `-pi / (x sin(pi x) tgamma(-x))`."""
    size = at_most(abs(x), 200.0)
    tiny, reflects = size < 0.5, x <= -0.5
    whole = size.call("rint")
    fraction = where(tiny, x, size - whole)
    reciprocal = polynomial(fraction, "rgamma") * fraction + 1  # Of `tgamma(1 + fraction)`.
    product = where(whole == 0, 1 / x, 1.0)
    product = where(size == 0.5, 2.0, product)
    for step in range(1, PRODUCTS_UP_TO):
        product = where(whole > step, product * (fraction + step), product)
    mirror = -math.pi / (x * x.call("sinpi"))
    moderate = where(reflects, mirror * reciprocal / product, product / reciprocal)

    log = (long_log(size) * (size - 0.5) + -size + Pair.constant("ln(2pi)/2", x)) + (_stirling_rest(size) + 0.0)
    log = log.normalised()
    exponent = Pair(*(where(reflects, -part, part) for part in (log.high, log.low)))
    large = times_exp(where(reflects, mirror, 1.0), exponent)
    return where(reflects & (x.call("floor") == x), math.nan, where(whole <= PRODUCTS_UP_TO, moderate, large))
