"""LLVM's types for ours. Floats narrower than 32 bits are carried as integers."""

from __future__ import annotations

import struct
from functools import cache

from tegula import ir
from tegula.backends.native.text import Operand, constant, vector


@cache
def element_type(element: ir.Element) -> str:
    if isinstance(element, ir.PointerType):
        return "ptr"
    return "float" if element is ir.f32 else "double" if element is ir.f64 else f"i{element.bits}"


def value_type(value: ir.Value) -> str:
    element = element_type(value.element)
    return vector(element, value.shape[0]) if value.shape else element


def literal(type: str, number: float, dtype: ir.DType) -> Operand:
    if dtype.is_float and dtype.bits < 32:
        # A bf16 is the upper half of an f32. Going through ml_dtypes would add a second to the first call.
        (number,) = struct.unpack("<h", struct.pack("<e" if dtype is ir.f16 else "<f", number)[-2:])
    elif dtype.is_integer and dtype.bits > 1:
        number = ir.integer_type(dtype.bits, True).fit(number)
    return constant(type, number)
