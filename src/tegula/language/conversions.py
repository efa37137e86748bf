"""Literals as tensors, casts, and the rules that pick the type of a mixed expression."""

from __future__ import annotations

import math
import numbers
from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.language.checks import choice, describe, element_type
from tegula.language.compile_time import unwrap
from tegula.language.dtypes import bfloat16, dtype, float16, float32, float64, int1, int32, int64, uint32, uint64
from tegula.language.tensors import METHODS, emit, method, tensor
from tegula.language.tracing import builtin, current

_FLOAT32_RANGE = (2.0**-126, (2 - 2.0**-23) * 2.0**127)


def is_number(value: Any) -> bool:
    return type(value) in (int, float, bool) or isinstance(value, numbers.Real)


def literal_type(number: Any) -> dtype:
    """The type that a Python number has on its own."""
    if not is_number(number):
        raise CompilationError(f"expected a tensor or a number, not {describe(number)}")
    if isinstance(number, bool):
        return int1
    if isinstance(number, int | numbers.Integral):
        for candidate in (int32, uint32, int64, uint64):
            if candidate.ir.lowest <= int(number) <= candidate.ir.highest:
                return candidate
        raise CompilationError(f"the integer {number} does not fit in 64 bits")
    smallest, largest = _FLOAT32_RANGE
    return float32 if number == 0 or not math.isfinite(number) or smallest <= abs(number) <= largest else float64


def constant(number: Any, type: dtype) -> tensor:
    """A Python number as a scalar of `type`, rounded once."""
    if type.is_ptr() or type.is_fp8() or (type.is_int() and isinstance(number, float) and not math.isfinite(number)):
        return convert(constant(number, int64 if type.is_ptr() else float32), type)
    return tensor(current().builder.constant(bool(number) if type is int1 else number, type.ir), type)


@builtin
def to_tensor(x: Any) -> tensor:
    """`x` as a run-time value: a number becomes an `int32` or a `float32`, or the next type that holds it."""
    return x if isinstance(x, tensor) else constant(x, literal_type(x))


def as_type(value: Any, type: dtype) -> tensor:
    """A tensor or a Python number as a tensor of `type`."""
    value = unwrap(value)
    if isinstance(value, tensor):
        return convert(value, type)
    literal_type(value)
    return constant(value, type)


def convert(x: tensor, target: dtype, rounding: Any = "rtne") -> tensor:
    source = x.dtype
    if source == target:
        return x
    if source.is_ptr() or target.is_ptr():
        return _convert_pointer(x, target)
    if source.is_fp8() != target.is_fp8():
        partner = target if source.is_fp8() else source
        needs_detour = partner not in (float16, bfloat16, float32)
    else:
        needs_detour = source.is_fp8()
    if needs_detour:
        return convert(convert(x, float32, rounding), target, rounding)
    if target.is_bool():
        return tensor(current().builder.cast(x.handle, ir.i1), int1, x.named_layout)
    narrows = source.is_floating() and source.primitive_bitwidth > target.primitive_bitwidth
    return emit(ir.Cast(x.handle, target.ir, rounding if narrows else "rtne"), x)


def _convert_pointer(x: tensor, target: dtype) -> tensor:
    source = x.dtype
    if source.is_floating() or target.is_floating():
        raise CompilationError(f"cannot cast {source} to {target}", hint="tl.load gives the value behind a pointer")
    if source.is_ptr() and target.is_ptr():
        if source.ir == target.ir:
            return tensor(x.handle, target, x.named_layout)
        return emit(ir.Bitcast(x.handle, target.ir), x, target)
    if source.primitive_bitwidth != target.primitive_bitwidth:
        return convert(convert(x, int64), target)
    return emit(ir.Cast(x.handle, target.ir), x, target)


def reinterpret(x: tensor, target: dtype) -> tensor:
    source = x.dtype
    if source == target or source.is_ptr() or target.is_ptr():
        return convert(x, target)
    if source.primitive_bitwidth != target.primitive_bitwidth:
        raise CompilationError(
            f"Cannot bitcast {source} to {target}: they have {source.primitive_bitwidth} and "
            f"{target.primitive_bitwidth} bits"
        )
    return emit(ir.Bitcast(x.handle, target.ir), x)


@method
def cast(input: Any, dtype: dtype, fp_downcast_rounding: str | None = None, bitcast: bool = False) -> tensor:
    """The same numbers, or with `bitcast` the same bits, as `dtype`. Floats round to even, or to zero with "rtz"."""
    target = element_type(dtype)
    if bitcast:
        return reinterpret(to_tensor(input), target)
    if choice(fp_downcast_rounding, (None, "rtne", "rtz"), "fp_downcast_rounding") != "rtz":
        return as_type(input, target)
    input = to_tensor(input)
    if not (input.dtype.is_floating() and target.is_floating()):
        raise CompilationError(f"fp_downcast_rounding applies between float types, not from {input.dtype} to {target}")
    return convert(input, target, "rtz")


METHODS["to"] = cast


def common_type(left: Any, right: Any, *, divides: bool = False, weak_literals: bool = True) -> dtype:
    """The type in which two operands are combined.

    A weak literal takes the tensor's type, unless it is of a higher kind (a float beside integers). Division of
    16-bit floats is done in `float32`.
    """
    first, second = (x.dtype if isinstance(x, tensor) else literal_type(x) for x in (left, right))
    if weak_literals and isinstance(left, tensor) != isinstance(right, tensor):
        strong, weak = (first, second) if isinstance(left, tensor) else (second, first)
        if weak.kind().value <= strong.kind().value:
            first = second = strong
    if first.is_int() and second.is_int():
        if divides and first.is_int_signed() != second.is_int_signed():
            raise CompilationError(
                f"Cannot use /, // or % with {first} and {second} because they have different signedness",
                hint="cast both to one type",
            )
        return max(first, second, key=lambda type: (type.primitive_bitwidth, type.is_int_unsigned()))
    pair = (first, second)
    if float64 in pair:
        return float64
    if float32 in pair or divides:
        return float32
    if first == second:
        return first
    return float32 if bfloat16 in pair and float16 not in pair else float16
