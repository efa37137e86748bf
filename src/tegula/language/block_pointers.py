"""Block pointers: a window on a strided array. They become plain pointers and masks at each access."""

from __future__ import annotations

import copy
import math
from typing import Any

from tegula.errors import CompilationError
from tegula.language.checks import as_sequence, choice, describe, static_axis, static_ints, tile_shape
from tegula.language.compile_time import Tuple, base_value
from tegula.language.conversions import as_type, convert, to_tensor
from tegula.language.creation import arange
from tegula.language.dtypes import block_type, dtype, int32, int64, pointer_type
from tegula.language.function import must_use_result
from tegula.language.indexing import along_axis
from tegula.language.tensors import METHODS, method, tensor
from tegula.language.tracing import builtin

_PURE = "tl.advance has no side effects; assign what it returns"


def scalar_integers(values: Any, type: dtype, count: int, what: str) -> Tuple:
    """One integer scalar of `type` for each of `count` axes."""
    values = as_sequence(values)
    if len(values) != count:
        raise CompilationError(f"expected {count} {what}, one for each axis of the block, but got {len(values)}")
    for value in values:
        if (scalar := to_tensor(value)).handle.shape or not scalar.dtype.is_int():
            raise CompilationError(f"each of the {what} must be one integer, not {describe(value)}")
    return Tuple(as_type(value, type) for value in values)


def scalar_pointer(base: Any) -> tensor:
    if not (isinstance(base, tensor) and base.dtype.is_ptr() and not base.handle.shape):
        raise CompilationError(f"`base` must be one pointer, not {describe(base)}")
    return base


class block_pointer(base_value):
    def __init__(
        self, base: tensor, sizes: Tuple, strides: Tuple, offsets: Tuple, block_shape: tuple[int, ...]
    ) -> None:
        self.base, self.sizes, self.strides, self.offsets, self.block_shape = base, sizes, strides, offsets, block_shape

    @property
    def element(self) -> dtype:
        return self.base.dtype.element_ty  # type: ignore[attr-defined]

    @property
    def type(self) -> pointer_type:
        return pointer_type(block_type(self.element, self.block_shape))

    dtype = type

    def __repr__(self) -> str:
        return str(self.type)

    @must_use_result(_PURE)
    def advance(self, offsets: Any) -> block_pointer:
        return advance(self, offsets)

    def store(self, *args: Any, **kwargs: Any) -> None:
        METHODS["store"](self, *args, **kwargs)

    def padding(self, option: str | None) -> float | None:
        if choice(option or "zero", ("zero", "nan"), "padding_option") == "zero":
            return None
        if not self.element.is_floating():
            raise CompilationError(f"the padding option `nan` is not supported for {self.element}")
        return math.nan

    def lanes(self, checked_axes: Any) -> tuple[tensor, tensor | None]:
        """The block's pointers, and the mask of those inside the array along `checked_axes`."""
        rank = len(self.block_shape)
        checked = [static_axis(axis, rank) for axis in as_sequence(() if checked_axes is None else checked_axes)]
        pointers, mask = self.base, None
        for axis, side in enumerate(self.block_shape):
            index = convert(self.offsets[axis], int64) + convert(arange(0, side), int64)
            pointers += along_axis(index * self.strides[axis], axis, rank)
            if axis in checked:
                inside = along_axis((index >= 0) & (index < self.sizes[axis]), axis, rank)
                mask = inside if mask is None else mask & inside
        return pointers, mask


@builtin
def make_block_ptr(base: tensor, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any) -> block_pointer:
    """A window of `block_shape` at `offsets` in an array. `order` is checked, but the strides say all there is."""
    sides = tile_shape(block_shape)
    rank = len(sides)
    if sorted(order := static_ints(order, "order")) != list(range(rank)):
        raise CompilationError(f"`order` must be a permutation of the block's {rank} axes, not {list(order)}")
    sizes, strides = scalar_integers(shape, int64, rank, "sizes"), scalar_integers(strides, int64, rank, "strides")
    return block_pointer(scalar_pointer(base), sizes, strides, scalar_integers(offsets, int32, rank, "offsets"), sides)


@must_use_result(_PURE)
@method
def advance(base: block_pointer, offsets: Any) -> block_pointer:
    """A block pointer moved by `offsets`. `base` itself does not change."""
    if not isinstance(base, block_pointer):
        raise CompilationError(f"tl.advance needs a block pointer, not {describe(base)}")
    moved = copy.copy(base)
    steps = scalar_integers(offsets, int32, len(base.offsets), "offsets")
    moved.offsets = Tuple(offset + step for offset, step in zip(base.offsets, steps))
    return moved
