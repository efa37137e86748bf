"""Circular functions and their inverses."""

from __future__ import annotations

import math
from itertools import pairwise

from tegula.ir import f32
from tegula.passes.expansions.coefficients import TURNS_PER_RADIAN, TURNS_PER_RADIAN_BITS
from tegula.passes.expansions.control import rarely
from tegula.passes.expansions.floats import flip_sign, rounder, to_float, with_sign
from tegula.passes.expansions.lanes import Lane, at_most, first_of, fma, quotient, where
from tegula.passes.expansions.pairs import constant_parts, exact_sum, times_constant
from tegula.passes.expansions.polynomials import polynomial
from tegula.passes.expansions.registry import expands


def _reduce_moderate(size: Lane) -> tuple[Lane, Lane]:
    rounded = size * (2 / math.pi) + rounder(size.dtype)
    quarters = rounded - rounder(size.dtype)
    for part in constant_parts("pi/2", size.dtype):
        size -= quarters * part
    return size, rounded.unsigned


def _window(position: Lane, last_position: int) -> list[Lane]:
    """Three words of `1 / 2pi` that start `position` bits into its binary fraction, with a zero word put first."""
    width = position.dtype.bits
    reach = last_position // width
    table = TURNS_PER_RADIAN >> TURNS_PER_RADIAN_BITS - width * (reach + 3)
    words = [position.like(table >> width * index & (1 << width) - 1) for index in reversed(range(reach + 4))]
    for level in reversed(range(reach.bit_length())):
        step = 1 << level
        skip = (position & step * width) != 0
        words = [where(skip, words[i + step], word) if i + step < len(words) else word for i, word in enumerate(words)][
            : step + 3
        ]
    shift = position & width - 1
    return [word << shift | following >> 1 >> (shift ^ width - 1) for word, following in pairwise(words[:4])]


def _reduce_huge(size: Lane) -> tuple[Lane, Lane]:
    """Payne and Hanek's method: multiply by just those bits of `1 / 2pi` that give the fraction of a turn."""
    dtype, bits = size.dtype, size.unsigned
    width, half = dtype.bits, dtype.bits // 2
    mantissa = bits << width - 1 - dtype.mantissa_bits | 1 << width - 1
    first, second, third = _window((bits >> dtype.mantissa_bits) - (dtype.exponent_bias - 1), dtype.exponent_bias + 1)
    partial = mantissa * second
    low = partial + mantissa.binary("mulhi", third)
    high = mantissa * first + mantissa.binary("mulhi", second) + (low < partial).to(bits.dtype)
    quarters = high + (1 << width - 3) >> width - 2
    rest = (high - (quarters << width - 2)).signed

    # The two words become floats in exact pieces, since they may nearly cancel.
    leading = rest.to(dtype)
    total = exact_sum(leading, (low >> half).signed.to(dtype) * 2.0**-half)
    trailing = (low & (1 << half) - 1).signed.to(dtype) * 2.0**-width + to_float(rest - leading.to(rest.dtype), dtype)
    unit, unit_low, _ = (part * 2.0 ** (2 - width) for part in constant_parts("pi/2", dtype))
    return total.high * unit + ((total.low + trailing) * unit + total.high * unit_low), quarters


def reduce_angle(size: Lane) -> tuple[Lane, Lane]:
    """For `size >= 0`: an angle within an eighth of a turn, and the number of quarter turns taken off, modulo 4."""
    huge = (size > (2.0**17 if size.dtype is f32 else 2.0**40)) & (size < math.inf)
    angle, quarters = rarely(huge, _reduce_huge, [size], _reduce_moderate(size))
    return angle, quarters


def _sine_and_cosine(angle: Lane) -> tuple[Lane, Lane]:
    square = angle * angle
    sine = fma(square * angle, polynomial(square, "sin"), angle)
    return sine, fma(fma(polynomial(square, "cos"), square, -0.5), square, 1.0)


def turned_sine(angle: Lane, quarters: Lane) -> Lane:
    """The sine of a small angle plus some quarter turns."""
    sine, cosine = _sine_and_cosine(angle)
    return flip_sign(where((quarters & 1) != 0, cosine, sine), quarters << angle.dtype.bits - 2)


@expands
def sin(x: Lane) -> Lane:
    return flip_sign(turned_sine(*reduce_angle(abs(x))), x)


@expands
def cos(x: Lane) -> Lane:
    angle, quarters = reduce_angle(abs(x))
    return turned_sine(angle, quarters + 1)


@expands
def tan(x: Lane) -> Lane:
    angle, quarters = reduce_angle(abs(x))
    sine, cosine = _sine_and_cosine(angle)
    odd = (quarters & 1) != 0
    return flip_sign(quotient(where(odd, -cosine, sine), where(odd, sine, cosine)), x)


def _reduce_half_turns(x: Lane) -> tuple[Lane, Lane]:
    size = abs(x)
    size -= (size * 0.5).call("floor") * 2
    rounded = size * 2 + rounder(x.dtype)
    return times_constant(size * 2 - (rounded - rounder(x.dtype)), "pi/2"), rounded.unsigned


@expands
def sinpi(x: Lane) -> Lane:
    return flip_sign(turned_sine(*_reduce_half_turns(x)) + 0.0, x)  # The sum makes every zero positive.


@expands
def cospi(x: Lane) -> Lane:
    angle, quarters = _reduce_half_turns(x)
    return turned_sine(angle, quarters + 1) + 0.0


def _from_right_angles(count: Lane, offset: Lane) -> Lane:
    """`count * pi / 2 + offset`."""
    high, low, _ = constant_parts("pi/2", offset.dtype)
    return count * high + fma(count, low, offset)


def _odd_series(x: Lane, square: Lane, fit: str) -> Lane:
    return fma(square * polynomial(square, fit), x, x)


@expands
def atan(x: Lane) -> Lane:
    size = abs(x)
    steep = size > 1
    ratio = where(steep, quotient(x.like(1.0), at_most(size, 2.0**60)), size)
    angle = _odd_series(ratio, ratio * ratio, "atan")
    return with_sign(where(steep, _from_right_angles(x.like(1.0), -angle), angle), x)


@expands
def atan2(y: Lane, x: Lane) -> Lane:
    rise, run = abs(y), abs(x)
    steep, backwards = rise > run, x.signed < 0
    ratio = where(steep, run, rise) / where(steep, rise, run)
    ratio = where(rise == run, (rise != 0).to(x.dtype), ratio)  # Two zeros or two infinities have a direction too.
    angle = _odd_series(ratio, ratio * ratio, "atan")
    right_angles = first_of([(steep, 1.0), (backwards, 2.0)], x.like(0.0))
    return with_sign(_from_right_angles(right_angles, where(steep ^ backwards, -angle, angle)), y)


def _arcsine_parts(size: Lane) -> tuple[Lane, Lane]:
    """Whether `size` is over a half, and then half its arccosine; otherwise its arcsine."""
    large = size > 0.5
    square = where(large, 0.5 - size * 0.5, size * size)
    return large, _odd_series(where(large, square.call("sqrt"), size), square, "asin")


@expands
def asin(x: Lane) -> Lane:
    large, angle = _arcsine_parts(abs(x))
    return with_sign(where(large, _from_right_angles(x.like(1.0), angle * -2), angle), x)


@expands
def acos(x: Lane) -> Lane:
    large, angle = _arcsine_parts(abs(x))
    angle = with_sign(angle, x)
    right_angles = first_of([(~large, 1.0), (x < 0, 2.0)], x.like(0.0))
    return _from_right_angles(right_angles, where(large, angle + angle, -angle))
