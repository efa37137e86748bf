"""Builtins that make a tile from nothing, or ask about the grid."""

from __future__ import annotations

from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.language.checks import element_type, static_int, tile_shape, within_limit
from tegula.language.conversions import as_type, to_tensor
from tegula.language.dtypes import dtype, int32
from tegula.language.shapes import item
from tegula.language.tensors import emit, emit_in_layout, tensor
from tegula.language.tracing import builtin


def _grid_axis(name: str, axis: Any) -> int:
    if (axis := static_int(axis, "a grid axis")) not in (0, 1, 2):
        raise CompilationError(f"{name} axis must be 0, 1, or 2 but got {axis}")
    return axis


@builtin
def program_id(axis: int) -> tensor:
    """This program's place along an axis of the grid."""
    return emit(ir.ProgramId(_grid_axis("program_id", axis)))


@builtin
def num_programs(axis: int) -> tensor:
    """The grid's size along an axis."""
    return emit(ir.NumPrograms(_grid_axis("num_programs", axis)))


def make_range(start: Any, end: Any, layout: Any) -> tensor:
    start, end = static_int(start, "arange's start"), static_int(end, "arange's end")
    length = end - start
    if length <= 0:
        raise CompilationError(f"arange's end must be greater than its start, but got {start} and {end}")
    if length & length - 1:
        raise CompilationError(
            f"arange's range must be a power of 2, but from {start} to {end} is {length}",
            hint=f"count to {start + (1 << length.bit_length())} and mask off the rest",
        )
    if start < ir.i32.lowest or end - 1 > ir.i32.highest:
        raise CompilationError(f"arange must fit in int32, but got {start} and {end}")
    return emit_in_layout(ir.Arange(start, *within_limit((length,))), int32, layout)


def make_full(shape: Any, value: Any, type: Any, layout: Any) -> tensor:
    if isinstance(value, tensor) and value.numel != 1:
        raise CompilationError(f"a tile is filled with one value, not with {value}", hint="use tl.broadcast_to")
    scalar, sides = item(as_type(value, element_type(type))), tile_shape(shape)
    return emit_in_layout(ir.Splat(scalar.handle, sides), scalar.dtype, layout) if sides else scalar


@builtin
def arange(start: int, end: int) -> tensor:
    """`start`, `start + 1`, ... up to `end - 1`, as `int32`. The length must be a power of two."""
    return make_range(start, end, None)


@builtin
def full(shape: Any, value: Any, dtype: dtype) -> tensor:
    """A tile filled with `value`."""
    return make_full(shape, value, dtype, None)


@builtin
def zeros(shape: Any, dtype: dtype) -> tensor:
    """A tile of zeros."""
    return make_full(shape, 0, dtype, None)


@builtin
def zeros_like(input: tensor) -> tensor:
    """Zeros of the same shape and type as `input`."""
    x = to_tensor(input)
    return make_full(x.shape, 0, x.dtype, x.layout)
