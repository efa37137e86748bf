"""Checks of builtins' compile-time arguments, each with the error that a user sees."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Sequence
from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.language.compile_time import unwrap
from tegula.language.dtypes import TRITON_MAX_TENSOR_NUMEL, dtype
from tegula.language.tensors import tensor


def describe(value: Any) -> str:
    if isinstance(value, tensor):
        return f"a run-time {value}"
    return repr(value) if value is None or isinstance(value, int | float | str | tuple) else f"a {type(value).__name__}"


def known(value: Any) -> Any:
    """`value`, as a Python integer if it is a constant one."""
    value = unwrap(value)
    if isinstance(value, tensor) and isinstance(value.handle.producer, ir.Constant) and value.dtype.is_int():
        return value.handle.producer.value
    return value


def static_int(value: Any, what: str) -> int:
    if isinstance(value := known(value), tensor):
        raise CompilationError(
            f"{what} must be known at compile time (a tl.constexpr), but is {describe(value)}",
            hint="annotate the parameter or variable it comes from: `N: tl.constexpr`",
        )
    try:
        return operator.index(value)
    except TypeError:
        raise CompilationError(f"{what} must be an integer, not {describe(value)}") from None


def static_ints(values: Any, what: str) -> tuple[int, ...]:
    """Integers given as `(1, 2)`, or as a `*args` that holds either them or one sequence of them."""
    values = as_sequence(values)
    if len(values) == 1:
        values = as_sequence(values[0])
    return tuple(static_int(value, what) for value in values)


def as_sequence(values: Any) -> Sequence[Any]:
    values = unwrap(values)
    return values if isinstance(values, tuple | list) else [values]


def tile_shape(sides: Any) -> ir.Shape:
    shape = static_ints(sides, "each side of a shape")
    for axis, side in enumerate(shape):
        if side <= 0 or side & side - 1:
            raise CompilationError(
                f"Shape element {axis} must be a power of 2, but the shape is {list(shape)}",
                hint="round it up with triton.next_power_of_2, and mask off the rest" if side > 0 else None,
            )
    return within_limit(shape)


def within_limit(shape: ir.Shape) -> ir.Shape:
    if (count := math.prod(shape)) > TRITON_MAX_TENSOR_NUMEL:
        raise CompilationError(
            f"a tile of shape {list(shape)} has {count} elements, and the maximum is {TRITON_MAX_TENSOR_NUMEL}",
            hint="loop over smaller blocks",
        )
    return shape


def static_axis(axis: Any, rank: int) -> int:
    """An axis counted from 0, given one that may count from the end."""
    axis = static_int(axis, "an axis")
    if not -rank <= axis < rank:
        raise CompilationError(f"invalid axis {axis}: expected {-rank} <= axis < {rank}")
    return axis % rank


def element_type(value: Any) -> dtype:
    value = unwrap(value)
    if not isinstance(value, dtype) or value.is_void():
        raise CompilationError(f"expected a dtype such as tl.float32, not {value!r}")
    return value.scalar


def choice(value: Any, allowed: Collection[Any], what: str) -> Any:
    if isinstance(value, tensor) or value not in allowed:
        raise CompilationError(f"{what} must be one of {', '.join(map(repr, allowed))}, not {describe(value)}")
    return value
