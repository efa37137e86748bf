"""Integer arithmetic."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tegula.ptx import TYPE_BITS
from tegula.simulator.arithmetic.operation import DTYPES, INTEGER_TYPES, Array, Modifiers, Operation, halves

_PAIRS = {"s16x2": "s16", "u16x2": "u16"}
_TYPES = INTEGER_TYPES | _PAIRS.keys()


def _operation(function: Callable[..., Array], type: str, arity: int) -> Operation:
    return Operation(halves(function, _PAIRS[type]) if type in _PAIRS else function, type, (type,) * arity)


def _saturate(values: Array) -> Array:
    return np.clip(values, -(2**31), 2**31 - 1).astype(np.int32)


def _with_carry(modifiers: Modifiers, type: str, terms: Callable[..., tuple[Array, Array]], arity: int) -> Operation:
    """Add or subtract the two `terms`, taking or leaving the carry flag as the opcode says."""
    carry_in, carry_out = modifiers.name.endswith("c"), modifiers.flag("cc")
    subtract, unsigned = modifiers.name.startswith("sub"), DTYPES[f"u{TYPE_BITS[type]}"]

    def compute(*operands: Array) -> Array | tuple[Array, Array]:
        a, b = (term.view(unsigned) for term in terms(*operands[:arity]))
        carry = operands[arity] if carry_in else np.zeros(len(a), bool)
        result = a - b - carry if subtract else a + b + carry
        wrapped = ((result > a) if subtract else (result < a)) | (carry & (result == a))
        return (result, wrapped) if carry_out else result

    return Operation(compute, type, (type,) * arity, carry_in, carry_out)


def _add(modifiers: Modifiers) -> Operation:
    type = modifiers.choice(_TYPES)
    function = np.add if modifiers.name.startswith("add") else np.subtract
    if modifiers.name.endswith("c") or "cc" in modifiers.left:
        return _with_carry(modifiers, type, lambda a, b: (a, b), 2)
    if type == "s32" and modifiers.flag("sat"):
        return _operation(lambda a, b: _saturate(function(a, b, dtype=np.int64)), type, 2)
    return _operation(function, type, 2)


def _high_product_64(a: Array, b: Array) -> Array:
    x, y = a.view(np.uint64), b.view(np.uint64)
    x_low, x_high, y_low, y_high = x & 0xFFFFFFFF, x >> 32, y & 0xFFFFFFFF, y >> 32
    middle = x_high * y_low + (x_low * y_low >> 32)
    high = x_high * y_high + (middle >> 32) + (x_low * y_high + (middle & 0xFFFFFFFF) >> 32)
    return (high - (a < 0) * y - (b < 0) * x).view(a.dtype)


def _product(modifiers: Modifiers, type: str) -> tuple[Callable[[Array, Array], Array], str]:
    """Return the part of the product that the opcode asks for, and its type."""
    part, bits = modifiers.choice(("lo", "hi", "wide")), TYPE_BITS[type]
    if modifiers.name.endswith("24"):
        shift = 16 if part == "hi" else 0
        return lambda a, b: (np.multiply(a << 8 >> 8, b << 8 >> 8, dtype=np.int64) >> shift).astype(a.dtype), type
    if part == "lo":
        return np.multiply, type
    if bits == 64:
        if part == "wide":
            raise modifiers.unsupported()
        return _high_product_64, type
    wide = f"{type[0]}{2 * bits}"
    dtype = DTYPES[wide]
    if part == "wide":
        return lambda a, b: np.multiply(a, b, dtype=dtype), wide
    return lambda a, b: (np.multiply(a, b, dtype=dtype) >> bits).astype(a.dtype), type


def _multiply(modifiers: Modifiers) -> Operation:
    type = modifiers.choice(INTEGER_TYPES)
    product, result = _product(modifiers, type)
    return Operation(product, result, (type, type))


def _multiply_add(modifiers: Modifiers) -> Operation:
    type = modifiers.choice(INTEGER_TYPES)
    product, result = _product(modifiers, type)
    if modifiers.name == "madc" or "cc" in modifiers.left:
        return _with_carry(modifiers, type, lambda a, b, c: (product(a, b), c), 3)
    if result == "s32" and modifiers.flag("sat"):
        return _operation(lambda a, b, c: _saturate(np.add(product(a, b), c, dtype=np.int64)), type, 3)
    return Operation(lambda a, b, c: product(a, b) + c, result, (type, type, result))


def _divide(modifiers: Modifiers) -> Operation:
    type, remainder = modifiers.choice(INTEGER_TYPES), modifiers.name == "rem"

    def compute(a: Array, b: Array) -> Array:
        result = np.fmod(a, b) if remainder else (a - np.fmod(a, b)) // b  # `//` alone would round down.
        return result if b.all() else np.where(b == 0, ~b, result)

    return _operation(compute, type, 2)


def _extreme(modifiers: Modifiers) -> Operation:
    type, pick = modifiers.choice(_TYPES), np.maximum if modifiers.name == "max" else np.minimum
    return _operation((lambda a, b: np.maximum(pick(a, b), 0)) if modifiers.flag("relu") else pick, type, 2)


def _dot_product(modifiers: Modifiers) -> Operation:
    a_type, b_type = modifiers.choice(("u32", "s32")), modifiers.choice(("u32", "s32"))
    count = 4 if modifiers.name == "dp4a" else 2
    first = 2 if count == 2 and modifiers.choice(("lo", "hi")) == "hi" else 0

    def parts(packed: Array, kind: str, bits: int) -> Array:
        return np.ascontiguousarray(packed).view(DTYPES[f"{kind}{bits}"]).reshape(len(packed), -1).astype(np.int32)

    def compute(a: Array, b: Array, c: Array) -> Array:
        products = parts(a, a_type[0], 32 // count) * parts(b, b_type[0], 8)[:, first : first + count]
        return products.sum(axis=1, dtype=np.int32) + c

    return Operation(compute, "s32", (a_type, b_type, "s32"))


def _plain(function: Callable[..., Array], arity: int) -> Callable[[Modifiers], Operation]:
    return lambda modifiers: _operation(function, modifiers.choice(INTEGER_TYPES), arity)


OPERATIONS: dict[str, Callable[[Modifiers], Operation]] = {
    **dict.fromkeys(("add", "sub", "addc", "subc"), _add),
    **dict.fromkeys(("mul", "mul24"), _multiply),
    **dict.fromkeys(("mad", "mad24", "madc"), _multiply_add),
    **dict.fromkeys(("div", "rem"), _divide),
    **dict.fromkeys(("min", "max"), _extreme),
    **dict.fromkeys(("dp4a", "dp2a"), _dot_product),
    "abs": _plain(np.abs, 1),
    "neg": _plain(np.negative, 1),
    "sad": _plain(lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, 3),
}
