"""Conversions from and to floats of fewer than 32 bits. All go through `f32`, and none rounds twice."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from tegula.ir import DType, bf16, f16, f32, f64, i16, i32, u16, u32
from tegula.ir.types import f8e4b8, f8e4b15, f8e4nv, f8e5, f8e5b16, integer_type
from tegula.passes.expansions.floats import flip_sign
from tegula.passes.expansions.lanes import Lane, where

Rounding = Literal["rtne", "rtz"]


class Encoding(NamedTuple):
    """How a small float spends its bits. Codes are without the sign, save that 0x80 is the NaN of some."""

    bits: int
    mantissa_bits: int
    bias: int
    largest: int  # What a number that is too large becomes.
    nan: int


ENCODINGS = {
    dtype: Encoding(dtype.bits, dtype.mantissa_bits, dtype.exponent_bias, largest, nan)
    for dtype, largest, nan in [
        (f16, 0x7C00, 0x7FFF),
        (f8e4nv, 0x7E, 0x7F),
        (f8e5, 0x7B, 0x7F),
        (f8e4b8, 0x7F, 0x80),
        (f8e5b16, 0x7F, 0x80),
        (f8e4b15, 0x7E, 0x7E),
    ]
}
E2M1 = Encoding(4, 1, 1, 0x7, 0x7)


def _shift_rounding(bits: Lane, shift: int, rounding: Rounding) -> Lane:
    """Just under a half, plus the last bit that stays, carries exactly when rounding to even should."""
    if rounding == "rtne":
        bits = bits + ((1 << shift - 1) - 1) + (bits >> shift & 1)
    return bits >> shift


def encode(x: Lane, encoding: Encoding, rounding: Rounding = "rtne") -> Lane:
    """The code, as `i32`, of the small float nearest to an `f32`."""
    size = abs(x)
    normal = _shift_rounding(size.signed - (127 - encoding.bias << 23), 23 - encoding.mantissa_bits, rounding)
    quantum = 2.0 ** (1 - encoding.bias - encoding.mantissa_bits)
    if rounding == "rtne":
        anchor = x.like(quantum * 2**23)  # Its ulp is the quantum, so the sum does the rounding.
        denormal = (size + anchor).signed - anchor.signed
    else:
        denormal = (size * (1 / quantum)).to(i32)
    code = where(size < 2.0 ** (1 - encoding.bias), denormal, normal).binary("min", encoding.largest)
    if rounding == "rtz" and encoding.bits == 16:
        code = where(size == math.inf, code, code.binary("min", encoding.largest - 1))
    sign_bit = 1 << encoding.bits - 1
    signed = code | x.signed >> 31 & sign_bit
    if encoding.nan == sign_bit:
        signed = where(code == 0, code, signed)
    return where(x != x, encoding.nan, signed)


def decode(code: Lane, encoding: Encoding) -> Lane:
    """The `f32` that an `i32` code stands for, were it finite."""
    size = code & (1 << encoding.bits - 1) - 1
    normal = ((size << 23 - encoding.mantissa_bits) + (127 - encoding.bias << 23)).view(f32)
    denormal = size.to(f32) * 2.0 ** (1 - encoding.bias - encoding.mantissa_bits)
    return flip_sign(where(size < 1 << encoding.mantissa_bits, denormal, normal), code << 32 - encoding.bits)


def _widen(x: Lane) -> Lane:
    if x.dtype is bf16:
        return (x.view(u16).to(u32) << 16).view(f32)
    if x.dtype is f8e5:
        return (x.unsigned.to(u16) << 8).view(f16).to(f32)
    code = x.signed.to(i32)
    if x.dtype is f16:
        return where((code & 0x7FFF) >= 0x7C00, (code << 13 | 0xFF << 23).view(f32), decode(code, ENCODINGS[f16]))
    if x.dtype is f8e5b16:
        value = decode(code, ENCODINGS[f8e5b16])
    else:  # s eeee mmm is the `f16` s 0eeee mmm0000000, but for the bias.
        value = (x.signed.to(i16) << 7 & 0xBF80).view(f16).to(f32) * 2.0 ** (15 - x.dtype.exponent_bias)
    if x.dtype is f8e4b15:
        return value
    return where(abs(value) > 448 if x.dtype is f8e4nv else code == -0x80, math.nan, value)


def _narrow(x: Lane, dtype: DType, rounding: Rounding) -> Lane:
    if dtype is bf16:
        code = where(x != x, 0x7FFF, _shift_rounding(x.view(u32), 16, rounding))
    else:
        code = encode(x, ENCODINGS[dtype], rounding)
    return code.to(integer_type(dtype.bits, code.dtype.is_signed)).view(dtype)


def convert(x: Lane, dtype: DType, rounding: Rounding) -> Lane:
    """A cast that involves a narrow float, or that rounds towards zero."""
    if x.dtype is f32:
        return _narrow(x, dtype, rounding)
    if x.dtype.is_float and x.dtype.bits < 32:
        return _widen(x) if dtype is f32 else x.to(f32).to(dtype, rounding if is_narrow(dtype) else "rtne")
    if x.dtype is f64 and rounding == "rtz":
        return x.call("double2float_rz", dtype=f32).to(dtype, rounding)
    if x.dtype.bits <= 16 or (x.dtype.is_integer and dtype is f16):  # Exact in `f32`, or else infinite in the end.
        return x.to(f32).to(dtype)
    from tegula.passes.expansions.directed import double_to_float, integer_to_float

    return (double_to_float(x, "odd") if x.dtype is f64 else integer_to_float(x, f32, "odd")).to(dtype)


def is_narrow(element: object) -> bool:
    return isinstance(element, DType) and element.is_float and element.bits < 32
