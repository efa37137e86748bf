"""Lowers conversions between number types."""

from __future__ import annotations

from collections.abc import Sequence

from tegula import ir
from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.arithmetic import exact, operand_registers
from tegula.backends.cuda.codegen.assembly import Assembly, Operand, braced
from tegula.backends.cuda.codegen.emitter import Emitter, lowers
from tegula.backends.cuda.codegen.numbers import constant_bits, type_name, typed
from tegula.backends.cuda.codegen.packing import pack, register_bits, unpack
from tegula.ir import DType, Element, bf16, f16, f32

_PAIRS = {ir.f8e4nv: "e4m3x2", ir.f8e5: "e5m2x2"}


def has_instructions(op: ir.Cast, capability: int) -> bool:
    """Whether the cast can be done here, without rounding twice."""
    source, target = op.source.element, op.element
    if any(each.is_float and each.bits == 8 for each in (source, target)):
        small = source if source.bits == 8 else target
        return capability >= 89 and small in _PAIRS and (op.rounding == "rtne" or small is source)
    return target is not bf16 or capability >= 90 or source is f32 or source.bits <= 16


def _integer_to_integer(code: Assembly, operand: Operand, source: Element, target: Element) -> Operand:
    bits = register_bits(target.bits)
    if source is ir.i1:
        return integers.select(code, operand, 1, 0, bits)
    if target.bits > source.bits:
        return integers.extend(code, operand, source.bits, bits, source.is_signed)
    return operand if target.bits == source.bits else integers.truncate(code, operand, bits)


def _one(code: Assembly, operand: Operand, source: DType, target: DType, rounding: str) -> Operand:
    """A cast with a float on at least one side."""
    bits = register_bits(target.bits)
    if source is ir.i1:
        return integers.select(code, operand, constant_bits(1.0, target), 0, bits)
    if source.is_integer and source.bits == 8:
        operand, source = exact(code, operand, source), ir.i16 if target is bf16 else ir.i32
        operand = integers.truncate(code, operand, source.bits)
    if source is bf16 and target is f32 and (place := code.known.get(("half", operand))):
        word, is_upper = place
        return code.compute("and.b32", 32, word, -1 << 16) if is_upper else code.compute("shl.b32", 32, word, 16)
    if target is not f32 and (source is bf16 or (target is bf16 and source.bits == 16)):
        return _one(code, _one(code, operand, source, f32, rounding), f32, target, rounding)
    if target.is_integer:
        modifier, target = ".rzi", ir.i32 if target.bits == 8 else target
    else:
        modifier = ".rn" if source.is_integer else f".{rounding}" if target.bits < source.bits else ""
    opcode = f"cvt{modifier}.{type_name(target)}.{type_name(source)}"
    return code.compute(opcode, bits, code.in_register(operand, register_bits(source.bits)))


def _from_byte_floats(code: Assembly, elements: Sequence[Operand], source: DType) -> list[Operand]:
    """As `f16`, which holds them all exactly."""
    pairs = unpack(code, pack(code, elements, 8), 16, -(-len(elements) // 2))
    words = [code.compute(f"cvt.rn.f16x2.{_PAIRS[source]}", 32, code.in_register(pair, 16)) for pair in pairs]
    return unpack(code, words, 16, len(elements))


def _in_pairs(code: Assembly, opcode: str, bits: int, elements: Sequence[Operand]) -> list[Operand]:
    """An instruction that narrows two `f32`s at once. It takes the upper one first."""
    padded = [typed(code, each, f32) for each in (*elements, elements[-1])]
    return [code.compute(opcode, bits, high, low) for low, high in zip(padded[::2], padded[1::2])]


def _to_byte_floats(code: Assembly, elements: Sequence[Operand], source: DType, target: DType) -> list[Operand]:
    opcode = f"cvt.rn.satfinite.{_PAIRS[target]}"
    if source is f16:
        pairs = [code.compute(f"{opcode}.f16x2", 16, code.in_register(word, 32)) for word in pack(code, elements, 16)]
    else:
        pairs = [code.text(each) for each in _in_pairs(code, f"{opcode}.f32", 16, cast(code, elements, source, f32))]
    words = [
        code.compute("mov.b32", 32, braced([low, high])) for low, high in zip(pairs[::2], [*pairs[1::2], pairs[0]])
    ]
    return unpack(code, words, 8, len(elements))


def cast(
    code: Assembly, elements: Sequence[Operand], source: Element, target: Element, rounding: str = "rn"
) -> Sequence[Operand]:
    if source == target:
        return elements
    if not (source.is_float or target.is_float):
        return [_integer_to_integer(code, each, source, target) for each in elements]
    assert isinstance(source, DType) and isinstance(target, DType)
    if source in _PAIRS:
        return cast(code, _from_byte_floats(code, elements, source), f16, target)
    if target in _PAIRS:
        return _to_byte_floats(code, elements, source, target)
    if source is f32 and target.is_float and target.bits == 16 and len(elements) > 1:
        return unpack(code, _in_pairs(code, f"cvt.{rounding}.{target}x2.f32", 32, elements), 16, len(elements))
    return [_one(code, each, source, target, rounding) for each in elements]


@lowers(ir.Cast)
def _cast(emitter: Emitter, op: ir.Cast) -> None:
    (elements,) = operand_registers(emitter, op)
    rounding = "rz" if op.rounding == "rtz" else "rn"
    emitter.define(op.result, cast(emitter.code, elements, op.source.element, op.element, rounding))
