"""How PTX spells the IR's types and constants."""

from __future__ import annotations

import struct

from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.assembly import Assembly, Operand
from tegula.ir import DType, Element, bf16, i1


def type_name(element: Element) -> str:
    """Such as `s32`, `u8` or `bf16`. Pointers and 8-bit floats are unsigned integers."""
    if isinstance(element, DType) and element.is_float and element.bits > 8:
        return element.name
    return f"{'s' if element.is_signed else 'u'}{8 * element.size}"


def constant_bits(value: float, dtype: DType) -> int:
    if dtype is i1:
        return int(value)
    if dtype.is_integer:
        return integers.wrap(int(value), dtype.bits)
    if dtype is bf16:
        return struct.unpack("i", struct.pack("f", value))[0] >> 16
    real, whole = {16: ("e", "h"), 32: ("f", "i"), 64: ("d", "q")}[dtype.bits]
    return struct.unpack(whole, struct.pack(real, value))[0]


def typed(code: Assembly, operand: Operand, element: Element) -> Operand:
    """An operand of an instruction on `element`s: a constant's bits become a float's literal."""
    if not isinstance(operand, int) or not element.is_float:
        return operand
    if element.bits == 16:
        return code.in_register(operand, 16)
    return f"0f{operand % (1 << 32):08X}" if element.bits == 32 else f"0d{operand % (1 << 64):016X}"
