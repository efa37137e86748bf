"""The values of ops that work lane by lane. Callers silence NumPy's warnings: overflow is no fault here."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from tegula.ir.core import Op
from tegula.ir.evaluator.conversion import Array, convert, round_to, storage_of
from tegula.ir.ops.arithmetic import AddPointer, Binary, Bitcast, Cast, Compare, Fma, Promise, Select, Unary
from tegula.ir.types import DType, f64


def _divide_integers(left: Array, right: Array) -> Array:
    return (left - np.fmod(left, right)) // right


def _multiply_high(left: Array, right: Array) -> Array:
    product = np.asarray(left).astype(object) * np.asarray(right).astype(object)
    return np.asarray(product >> 8 * left.dtype.itemsize, left.dtype)


def _extreme(choose: Callable[[Array, Array], Array], prefers_negative: bool) -> Callable[[Array, Array], Array]:
    """A minimum or maximum for which -0.0 is below 0.0."""

    def apply(left: Array, right: Array) -> Array:
        if_equal = np.where(np.signbit(left) == prefers_negative, left, right)
        return np.where(left == right, if_equal, choose(left, right))

    return apply


_INTEGER_FUNCTIONS: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide_integers,
    "rem": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "mulhi": _multiply_high,
}

_FLOAT_FUNCTIONS: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "div_rn": np.divide,
    "rem": np.fmod,
    "min": _extreme(np.fmin, prefers_negative=True),
    "max": _extreme(np.fmax, prefers_negative=False),
    "min_nan": _extreme(np.minimum, prefers_negative=True),
    "max_nan": _extreme(np.maximum, prefers_negative=False),
}


def apply_binary(kind: str, left: Array, right: Array, dtype: DType) -> Array:
    if dtype.is_integer:
        return _INTEGER_FUNCTIONS[kind](left, right)
    if dtype.bits >= 32:
        return _FLOAT_FUNCTIONS[kind](left, right)
    # f32 has over twice the digits of a 16-bit float, so rounding through it changes nothing.
    return _FLOAT_FUNCTIONS[kind](left.astype(np.float32), right.astype(np.float32)).astype(dtype.numpy)


def _unary(op: Unary, source: Array) -> Array:
    return {"neg": np.negative, "abs": np.abs, "not": np.invert}[op.kind](source)


def _fma(op: Fma, left: Array, right: Array, addend: Array) -> Array:
    if op.left.dtype is f64:
        return np.vectorize(_fma_of_doubles, otypes=[np.float64])(left, right, addend)
    product, addend = left.astype(np.float64) * right.astype(np.float64), addend.astype(np.float64)
    total = product + addend
    from_addend = total - product
    error = (product - (total - from_addend)) + (addend - from_addend)
    # An inexact sum moves to its odd neighbour, which no later rounding can take for a tie.
    moves = np.isfinite(total) & (error != 0) & (total.view(np.int64) & 1 == 0)
    return round_to(np.where(moves, np.nextafter(total, np.copysign(np.inf, error)), total), op.left.dtype)


def _fma_of_doubles(left: float, right: float, addend: float) -> float:
    if not (math.isfinite(left) and math.isfinite(right)):
        return left * right + addend
    if not math.isfinite(addend):
        return addend
    exact = Fraction(left) * Fraction(right) + Fraction(addend)
    try:
        return float(exact) if exact else left * right + addend  # Zero takes its sign from the operands.
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _add_pointer(op: AddPointer, pointer: Array, offset: Array) -> Array:
    return pointer + offset.astype(np.int64) * op.pointer.type.pointee.size


# Each rule takes the op, then its operands' values.
LANE_RULES: dict[type[Op], Callable[..., Any]] = {
    Unary: _unary,
    Binary: lambda op, left, right: apply_binary(op.kind, left, right, op.left.dtype),
    Compare: lambda op, left, right: getattr(operator, op.predicate)(left, right),
    Select: lambda op, condition, if_true, if_false: np.where(condition, if_true, if_false),
    Fma: _fma,
    Cast: lambda op, source: convert(source, op.source.element, op.element, op.rounding),
    Bitcast: lambda op, source: np.asarray(source).view(storage_of(op.element)),
    AddPointer: _add_pointer,
    Promise: lambda op, source: source,
}
