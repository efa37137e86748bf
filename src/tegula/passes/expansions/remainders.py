"""Exact remainders of floats, in a fixed number of steps however large the quotient."""

from __future__ import annotations

import math

from tegula.ir import f32, f64, i32
from tegula.passes.expansions.control import rarely
from tegula.passes.expansions.floats import flip_sign, nearest_whole, power_of_two, split_exponent, with_sign
from tegula.passes.expansions.lanes import Lane, is_finite, where
from tegula.passes.expansions.pairs import exact_product
from tegula.passes.expansions.registry import expands


def _single_remainder(dividend: Lane, divisor: Lane) -> Lane:
    """In `f64` each step is exact and takes 51 bits off the quotient, which has 277 at most."""
    rest, modulus = dividend.to(f64), divisor.to(f64)
    inverse = 1 / modulus
    for _ in range(6):
        rest -= (rest * inverse).call("rint") * modulus
    return where(rest < 0, rest + modulus, rest).to(f32)


def _double_remainder(dividend: Lane, divisor: Lane) -> Lane:
    """The mantissas' remainder times `2**gap`, which repeated squaring finds modulo the divisor's mantissa."""
    (mantissa, exponent), (modulus, modulus_exponent) = split_exponent(dividend), split_exponent(divisor)
    mantissa, modulus, gap = mantissa * 2.0**52, modulus * 2.0**52, exponent - modulus_exponent
    inverse = 1 / modulus

    def reduced(x: Lane) -> Lane:
        return x - nearest_whole(x * inverse) * modulus

    def product(left: Lane, right: Lane) -> Lane:
        exact = exact_product(left, right)
        return reduced(exact.high - (exact.high * inverse).call("rint") * modulus + exact.low)

    power = power_of_two(gap >> 6, f64)
    for bit in reversed(range(6)):
        power = product(power, power)
        power = where((gap & 1 << bit) != 0, reduced(power + power), power)
    rest = product(reduced(mantissa + 0.0), power)
    return where(rest < 0, rest + modulus, rest).call("ldexp", (modulus_exponent - 52).to(i32))


@expands
def fmod(x: Lane, y: Lane) -> Lane:
    dividend, divisor = abs(x), abs(y)
    quotient, defined = dividend / divisor, is_finite(x) & (divisor > 0)
    rest = dividend - quotient.call("floor") * divisor  # The quotient may have been rounded up to a whole number.
    is_long = defined & (quotient >= 2.0**x.dtype.mantissa_bits)
    slow = _single_remainder if x.dtype is f32 else _double_remainder
    (rest,) = rarely(
        is_long, lambda *sizes: [slow(*sizes)], [dividend, divisor], [where(rest < 0, rest + divisor, rest)]
    )
    return where(defined, where(dividend < divisor, x, with_sign(rest, x)), math.nan)


@expands
def remainder(x: Lane, y: Lane) -> Lane:
    """The remainder by twice the divisor tells whether the quotient is odd, which decides a tie."""
    divisor = abs(y)
    rest = fmod(abs(x), divisor + divisor)
    once = rest - divisor
    return flip_sign(where(rest + rest > divisor, where(once + once >= divisor, once - divisor, once), rest), x)
