"""Integer and predicate instructions that fold constants, and keep a constant term apart for as long as they can."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Literal

from tegula.backends.cuda.codegen.assembly import Assembly, Operand, Sum, bits_of
from tegula.layouts import gf2

Logic = Literal["and", "or", "xor"]
_LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_LARGEST_FOLDED_INDEX = 1 << 23


def wrap(value: int, bits: int) -> int:
    """Constants are kept as signed numbers."""
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half


def parts(operand: Operand) -> tuple[str | None, int]:
    """The register, if any, and the constant that add up to `operand`."""
    if isinstance(operand, Sum):
        return operand
    return (None, operand) if isinstance(operand, int) else (operand, 0)


def _joined(base: str | None, offset: int, bits: int) -> Operand:
    offset = wrap(offset, bits)
    return offset if base is None else Sum(base, offset) if offset else base


def _possible(code: Assembly, register: str) -> int:
    return code.possible_bits.get(register, (1 << bits_of(register)) - 1)


def _bounded(code: Assembly, register: str, mask: int) -> str:
    code.possible_bits[register] = mask & (1 << bits_of(register)) - 1
    return register


def _possible_sum(first: int, second: int) -> int:
    """The bits that a sum can have, given those of its terms: without carries, only theirs."""
    either = first | second
    return (1 << (first + second).bit_length()) - (either & -either) if first & second else either


def _disjoint(code: Assembly, operand: Operand) -> tuple[str, int]:
    """A register and a constant that have no bit in common, so that bitwise steps can treat them apart."""
    base, offset = parts(operand)
    assert base is not None
    if offset >= 0 and not offset & _possible(code, base):
        return base, offset
    return _bounded(code, code.text(operand), _possible_sum(_possible(code, base), offset % (1 << bits_of(base)))), 0


def _possible_in(code: Assembly, operand: Operand, bits: int) -> int:
    base, offset = parts(operand)
    return _possible_sum(_possible(code, base) if base else 0, offset % (1 << bits))


def _are_narrow(code: Assembly, *operands: Operand) -> bool:
    """Whether 64-bit numbers, such as the indices of an `argmax`, are small enough for 32-bit instructions."""
    return all(is_non_negative(code, operand, 32) for operand in operands)


def is_non_negative(code: Assembly, operand: Operand, bits: int) -> bool:
    base, offset = parts(operand)
    return offset >= 0 and offset + (_possible(code, base) if base else 0) < 1 << bits - 1


def add(code: Assembly, left: Operand, right: Operand, bits: int = 32) -> Operand:
    (first, offset), (second, more) = parts(left), parts(right)
    if first and second:
        total = code.compute(f"add.s{bits}", bits, first, second)
        first = _bounded(code, total, _possible_sum(_possible(code, first), _possible(code, second)))
    return _joined(first or second, offset + more, bits)


def subtract(code: Assembly, left: Operand, right: Operand, bits: int = 32) -> Operand:
    (first, offset), (second, less) = parts(left), parts(right)
    if second:
        first = None if first == second else code.compute(f"sub.s{bits}", bits, first or 0, second)
    return _joined(first, offset - less, bits)


def multiply(code: Assembly, left: Operand, right: Operand, bits: int = 32) -> Operand:
    if isinstance(left, int):
        left, right = right, left
    if not isinstance(right, int):
        return code.compute(f"mul.lo.s{bits}", bits, left, right)
    base, offset = parts(left)
    if base and gf2.is_power_of_two(right) and right > 1:
        base = _bounded(code, code.compute(f"shl.b{bits}", bits, base, gf2.log2(right)), _possible(code, base) * right)
    elif base and right not in (0, 1):
        highest = (_possible(code, base) * right).bit_length() if right > 0 else bits
        base = _bounded(code, code.compute(f"mul.lo.s{bits}", bits, base, right), (1 << highest) - (right & -right))
    return _joined(base if right else None, offset * right, bits)


def shift_right(code: Assembly, source: Operand, amount: int, bits: int = 32) -> Operand:
    """A logical shift."""
    if isinstance(source, int):
        return wrap(source % (1 << bits) >> amount, bits)
    if not amount:
        return source
    base, offset = _disjoint(code, source)
    mask = _possible(code, base) >> amount
    shifted = _bounded(code, code.compute(f"shr.u{bits}", bits, base, amount), mask) if mask else None
    return _joined(shifted, offset >> amount, bits)


def bitwise(code: Assembly, kind: Logic, left: Operand, right: Operand, bits: int = 32) -> Operand:
    if isinstance(left, int):
        left, right = right, left
    if isinstance(left, int):
        return wrap(_LOGIC[kind](left, right), bits)
    if not isinstance(right, int):
        (first, one), (second, other) = _disjoint(code, left), _disjoint(code, right)
        masks = _possible(code, first) | one, _possible(code, second) | other
        mask = masks[0] & masks[1] if kind == "and" else masks[0] | masks[1]
        return _bounded(code, code.compute(f"{kind}.b{bits}", bits, left, right), mask)
    base, offset = _disjoint(code, left)
    possible = _possible(code, base)
    shared = possible & right  # The constant's other bits meet only the constant part.
    offset = _LOGIC[kind](offset, right & ~possible)
    if kind == "and" and not shared:
        return wrap(offset, bits)
    if shared != (possible if kind == "and" else 0):
        result = code.compute(f"{kind}.b{bits}", bits, base, wrap(shared, bits))
        base = _bounded(code, result, shared if kind == "and" else possible)
    return _joined(base, offset, bits)


def linear(code: Assembly, source: Operand, columns: Sequence[int]) -> Operand:
    """`gf2.apply(columns, source)` at run time. Bits that move by the same distance share one mask and shift."""
    if isinstance(source, int):
        return gf2.apply(columns, source)
    masks: dict[int, int] = {}
    for bit, column in enumerate(columns):
        for target in range(column.bit_length()):
            if column >> target & 1:
                masks[target - bit] = masks.get(target - bit, 0) | 1 << bit
    result: Operand = 0
    for distance, mask in masks.items():
        term = bitwise(code, "and", source, mask)
        term = multiply(code, term, 1 << distance) if distance >= 0 else shift_right(code, term, -distance)
        result = bitwise(code, "xor", result, term)
    return result


def extend(code: Assembly, source: Operand, bits: int, wider: int, signed: bool) -> Operand:
    """The low `bits` of `source`, sign- or zero-extended."""
    if isinstance(source, int):
        return wrap(source, bits) if signed else source % (1 << bits)
    if bits == 8 and wider == 32 and not signed:
        return bitwise(code, "and", source, 0xFF)
    base, offset = _disjoint(code, source)
    if offset >> bits - 1:
        base, offset = code.text(source), 0
    kind, possible = "s" if signed else "u", _possible(code, base) % (1 << bits)
    result = code.compute(f"cvt.{kind}{wider}.{kind}{bits}", wider, base)
    sign_bits = -1 << bits if signed and possible >> bits - 1 else 0
    return _joined(_bounded(code, result, possible | sign_bits), offset, wider)


def truncate(code: Assembly, source: Operand, bits: int) -> Operand:
    base, offset = parts(source)
    if base and bits_of(base) != bits:
        base = _bounded(code, code.compute(f"cvt.u{bits}.u{bits_of(base)}", bits, base), _possible(code, base))
    return _joined(base, offset, bits)


def index(code: Assembly, pointer: Operand, position: Operand, size: int) -> Operand:
    """`pointer + position * size` for a 32-bit position, whose constant term joins the pointer's.

    That is exact unless the position is within the term of -2^31, so only small positive terms are moved.
    """
    (base, offset), (register, steps) = parts(pointer), parts(position)
    if register and not 0 <= steps < _LARGEST_FOLDED_INDEX:
        register, steps = code.text(position), 0
    if register:
        # The assembler makes one instruction of these two, but three of a `mad.wide` that several pointers share.
        scaled = code.compute("mul.wide.s32", 64, register, size)
        base = code.compute("add.s64", 64, base, scaled) if base else scaled
    return _joined(base, offset + steps * size, 64)


def compare(
    code: Assembly, predicate: str, left: Operand, right: Operand, bits: int = 32, signed: bool = True
) -> Operand:
    if isinstance(left, int) and isinstance(right, int):
        numbers = (left, right) if signed else (left % (1 << bits), right % (1 << bits))
        return int(getattr(operator, predicate)(*numbers))
    if bits == 64 and _are_narrow(code, left, right):
        return compare(code, predicate, truncate(code, left, 32), truncate(code, right, 32))
    return code.compute(f"setp.{predicate}.{'s' if signed else 'u'}{bits}", 1, left, right)


def negate(code: Assembly, predicate: Operand) -> Operand:
    return 1 - predicate if isinstance(predicate, int) else code.compute("not.pred", 1, predicate)


def logic(code: Assembly, kind: Logic, left: Operand, right: Operand) -> Operand:
    """`kind` of two predicates."""
    if isinstance(left, int):
        left, right = right, left
    if not isinstance(right, int):
        return code.compute(f"{kind}.pred", 1, left, right)
    if kind == "xor":
        return negate(code, left) if right else left
    return left if right == (kind == "and") else right


def select(code: Assembly, condition: Operand, if_true: Operand, if_false: Operand, bits: int) -> Operand:
    if isinstance(condition, int) or if_true == if_false:
        return if_true if condition else if_false
    if bits == 1:
        otherwise = logic(code, "and", negate(code, condition), if_false)
        return logic(code, "or", logic(code, "and", condition, if_true), otherwise)
    if bits == 64 and _are_narrow(code, if_true, if_false):
        narrow = select(code, condition, truncate(code, if_true, 32), truncate(code, if_false, 32), 32)
        return extend(code, narrow, 32, 64, False)
    chosen = code.compute(f"selp.b{bits}", bits, if_true, if_false, condition)
    return _bounded(code, chosen, _possible_in(code, if_true, bits) | _possible_in(code, if_false, bits))
