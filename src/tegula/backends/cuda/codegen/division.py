"""Spares integer divisions the assembler's whole routine, which it would run even for a divisor of 16.

A division by a constant is a multiplication, by Granlund and Montgomery's method (1994). For 32 bits and 10:
`x / 10 == x * ceil(2^35 / 10) >> 35`.
"""

from __future__ import annotations

from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.assembly import Assembly, Operand
from tegula.layouts import gf2


def _unsigned(code: Assembly, dividend: Operand, divisor: int, bits: int) -> Operand:
    if gf2.is_power_of_two(divisor):
        return integers.shift_right(code, dividend, gf2.log2(divisor), bits)
    shift = gf2.log2(divisor)
    scale, largest = 1 << bits + shift, 1 << bits - integers.is_non_negative(code, dividend, bits)
    if -scale % divisor * largest <= scale:  # Rounding the reciprocal up is too little to change any quotient.
        high = code.compute(f"mul.hi.u{bits}", bits, dividend, -(-scale // divisor))
    else:  # The reciprocal needs one bit more; that bit adds the dividend, by halves so that nothing overflows.
        low = code.compute(f"mul.hi.u{bits}", bits, dividend, 2 * scale // divisor + 1 - (1 << bits))
        half = integers.shift_right(code, integers.subtract(code, dividend, low, bits), 1, bits)
        high = code.text(integers.add(code, half, low, bits))
    return integers.shift_right(code, high, shift, bits)


def _signed(code: Assembly, dividend: Operand, divisor: int, bits: int) -> Operand:
    """A shift rounds down, so a negative dividend needs a nudge towards zero."""
    shift = gf2.log2(divisor)
    if gf2.is_power_of_two(divisor):
        sign = code.compute(f"shr.s{bits}", bits, dividend, bits - 1)
        nudged = integers.add(code, dividend, integers.bitwise(code, "and", sign, divisor - 1, bits), bits)
        return code.compute(f"shr.s{bits}", bits, nudged, shift)
    if -(1 << bits + shift - 1) % divisor <= 1 << shift:  # One bit less is exact enough, and then it is positive.
        shift -= 1
        high = code.compute(f"mul.hi.s{bits}", bits, dividend, (1 << bits + shift) // divisor + 1)
    else:
        reciprocal = (1 << bits + shift) // divisor + 1 - (1 << bits)
        high = code.compute(f"mad.hi.s{bits}", bits, dividend, reciprocal, dividend)
    floor = code.compute(f"shr.s{bits}", bits, high, shift)
    return integers.add(code, floor, integers.shift_right(code, dividend, bits - 1, bits), bits)


def quotient(code: Assembly, dividend: Operand, divisor: int, bits: int, signed: bool) -> Operand:
    """Rounded towards zero. Dividing by zero gives the dividend, since any value will do."""
    size = abs(divisor) if signed else divisor % (1 << bits)
    if size > 1:
        may_be_negative = signed and not integers.is_non_negative(code, dividend, bits)
        dividend = (_signed if may_be_negative else _unsigned)(code, dividend, size, bits)
    return integers.subtract(code, 0, dividend, bits) if signed and divisor < 0 else dividend


def remainder(code: Assembly, dividend: Operand, divisor: int, bits: int, signed: bool) -> Operand:
    """It has the dividend's sign."""
    if gf2.is_power_of_two(divisor) and (not signed or integers.is_non_negative(code, dividend, bits)):
        return integers.bitwise(code, "and", dividend, divisor - 1, bits)
    whole = integers.multiply(code, quotient(code, dividend, divisor, bits, signed), divisor, bits)
    return integers.subtract(code, dividend, whole, bits)


def wide_quotient(code: Assembly, dividend: Operand, divisor: Operand, signed: bool) -> Operand:
    """Of 64-bit numbers. Nearly all are indices that fit 32 bits, whose division is a fifth as long."""
    opcode = f"div.{'s' if signed else 'u'}64"
    if (key := (opcode, dividend, divisor)) not in code.known:
        high = integers.shift_right(code, integers.bitwise(code, "or", dividend, divisor, 64), 32, 64)
        is_wide = integers.compare(code, "ne", integers.truncate(code, high, 32), 0)
        narrow = code.compute("div.u32", 32, *(integers.truncate(code, each, 32) for each in (dividend, divisor)))
        result = code.known[key] = code.copy(integers.extend(code, narrow, 32, 64, False), 64)
        code.define(f"{opcode} {result}, {code.text(dividend)}, {code.text(divisor)}", [result], is_wide)
    return code.known[key]
