"""Logic, shifts, bit fields and byte permutations."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tegula.ptx import TYPE_BITS
from tegula.simulator.arithmetic.operation import DTYPES, INTEGER_TYPES, Array, Modifiers, Operation

_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}
"""The selector that each mode of `prmt` stands for, by the low two bits of the operand."""
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


def _logic(function: Callable[..., Array], arity: int) -> Callable[[Modifiers], Operation]:
    def build(modifiers: Modifiers) -> Operation:
        type = modifiers.choice(("pred", "b16", "b32", "b64"))
        return Operation(function, type, (type,) * arity)

    return build


def _lookup(modifiers: Modifiers) -> Operation:
    def compute(a: Array, b: Array, c: Array, table: Array) -> Array:
        result = np.zeros_like(a)
        for row in range(8):
            if int(table[0]) >> row & 1:
                result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result

    return Operation(compute, modifiers.choice(("b32",)), ("b32",) * 4)


def _shift(modifiers: Modifiers) -> Operation:
    """NumPy, like PTX, shifts everything out when the count exceeds the width."""
    type = modifiers.choice(INTEGER_TYPES)
    shift = np.left_shift if modifiers.name == "shl" else np.right_shift
    if TYPE_BITS[type] == 32:
        return Operation(shift, type, (type, type))
    return Operation(lambda a, count: shift(a, np.minimum(count, 64).astype(a.dtype)), type, (type, "u32"))


def _limit(modifiers: Modifiers) -> Callable[[Array], Array]:
    if modifiers.choice(("clamp", "wrap")) == "wrap":
        return lambda count: count & 31
    return lambda count: np.minimum(count, 32)


def _funnel_shift(modifiers: Modifiers) -> Operation:
    left, limit = modifiers.choice(("l", "r")) == "l", _limit(modifiers)

    def compute(low: Array, high: Array, count: Array) -> Array:
        right = 32 - limit(count) if left else limit(count)
        return low >> right | high << 32 - right

    return Operation(compute, modifiers.choice(("b32",)), ("b32",) * 3)


def _ones(count: Array) -> Array:
    return ~(~np.zeros_like(count) << count)


def _extract(a: Array, position: Array, length: Array) -> Array:
    position, length = (position & 255).astype(a.dtype), (length & 255).astype(a.dtype)
    field, mask = a >> position, _ones(length)
    if a.dtype.kind == "u":
        return field & mask
    return field & mask | -(field >> length - 1 & 1 & (length > 0)) & ~mask


def _insert(field: Array, base: Array, position: Array, length: Array) -> Array:
    position = (position & 255).astype(base.dtype)
    mask = _ones((length & 255).astype(base.dtype)) << position
    return base & ~mask | field << position & mask


def _bit_field(modifiers: Modifiers) -> Operation:
    type = modifiers.choice(INTEGER_TYPES)
    if modifiers.name == "bfe":
        return Operation(_extract, type, (type, "u32", "u32"))
    return Operation(_insert, type, (type, type, "u32", "u32"))


def _extend(modifiers: Modifiers) -> Operation:
    type, limit = modifiers.choice(("u32", "s32")), _limit(modifiers)
    return Operation(lambda a, length: _extract(a, np.zeros_like(length), limit(length)), type, (type, "u32"))


def _mask(modifiers: Modifiers) -> Operation:
    type, limit = modifiers.choice(("b32",)), _limit(modifiers)
    return Operation(lambda position, length: _ones(limit(length)) << limit(position), type, (type, type))


def _bit_length(a: Array) -> Array:
    for shift in (1, 2, 4, 8, 16, 32):
        a = a | a >> shift
    return np.bitwise_count(a).astype(np.uint32)


def _count(modifiers: Modifiers) -> Operation:
    type = modifiers.choice(("b32", "b64"))
    if modifiers.name == "popc":
        return Operation(lambda a: np.bitwise_count(a).astype(np.uint32), "u32", (type,))
    return Operation(lambda a: TYPE_BITS[type] - _bit_length(a), "u32", (type,))


def _find(modifiers: Modifiers) -> Operation:
    type, as_shift = modifiers.choice(INTEGER_TYPES), modifiers.flag("shiftamt")

    def compute(a: Array) -> Array:
        length = _bit_length(np.where(a < 0, ~a, a))
        return np.where(length > 0, TYPE_BITS[type] - length, length - 1) if as_shift else length - 1

    return Operation(compute, "u32", (type,))


def _reverse(modifiers: Modifiers) -> Operation:
    type = modifiers.choice(("b32", "b64"))
    return Operation(lambda a: _REVERSED_BYTES[a.byteswap().view(np.uint8)].view(DTYPES[type]), type, (type,))


def _permute(modifiers: Modifiers) -> Operation:
    """Each nibble of the selector picks one of eight bytes: 0x5410 joins the low halves of `a` and `b`."""
    mode = modifiers.choice(_PERMUTATIONS, "")

    def compute(a: Array, b: Array, selector: Array) -> Array:
        if mode:
            selector = np.array(_PERMUTATIONS[mode], np.uint32)[selector & 3]
        source, result = b.astype(np.uint64) << 32 | a, np.zeros_like(a)
        copies_signs = (selector & 0x8888).any()
        for place in range(4):
            nibble = selector >> 4 * place
            byte = (source >> 8 * (nibble & 7)).astype(np.uint32) & 255
            result |= (np.where(nibble & 8, (byte >> 7) * 255, byte) if copies_signs else byte) << 8 * place
        return result

    return Operation(compute, modifiers.choice(("b32",)), ("b32",) * 3)


OPERATIONS: dict[str, Callable[[Modifiers], Operation]] = {
    "and": _logic(np.bitwise_and, 2),
    "or": _logic(np.bitwise_or, 2),
    "xor": _logic(np.bitwise_xor, 2),
    "not": _logic(np.invert, 1),
    "cnot": _logic(lambda a: (a == 0).astype(a.dtype), 1),
    "lop3": _lookup,
    "shl": _shift,
    "shr": _shift,
    "shf": _funnel_shift,
    "bfe": _bit_field,
    "bfi": _bit_field,
    "szext": _extend,
    "bmsk": _mask,
    "popc": _count,
    "clz": _count,
    "bfind": _find,
    "brev": _reverse,
    "prmt": _permute,
}
