"""Ops on a program's own mutable memory: a GPU's shared memory, or a scratchpad.

Loads and stores appear to finish in program order; a GPU's back end adds the barriers that this takes. A buffer lives
from its first access to its last. A view shares its buffer's memory, and the layout of a view is implied, except that
a reinterpretation takes any. A slice keeps the layout of the whole.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tegula.ir.core import Op, Value, op, require
from tegula.ir.types import BufferType, Element, PointerType, Shape, TileType, Type, i1, i32
from tegula.layouts import SharedLayout


def buffer_type(value: Value) -> BufferType:
    assert isinstance(value.type, BufferType), value
    return value.type


def require_buffer(value: Value) -> None:
    require(isinstance(value.type, BufferType), "not a buffer")


@op("allocate")
class Allocate(Op):
    """A new buffer with undefined contents. Its layout is the result's, or else row-major."""

    element: Element
    shape: Shape

    def result_types(self) -> Sequence[Type]:
        return [BufferType(self.element, self.shape)]

    def verify(self) -> None:
        require(self.shape and min(self.shape) > 0 and self.element is not i1, "not a buffer of bytes")


class View(Op):
    """Another way to see `buffer`."""

    buffer: Value

    @property
    def layout(self) -> SharedLayout | None:
        return buffer_type(self.buffer).layout


@op("buffer_index", pure=True)
class BufferIndex(View):
    """Entry `index` (`i32`) of the first axis, which must be one that counts copies of the layout."""

    buffer: Value
    index: Value

    def result_types(self) -> Sequence[Type]:
        return [BufferType(self.buffer.element, self.buffer.shape[1:], self.layout)]

    def verify(self) -> None:
        require(self.index.type == TileType(i32), "the index is not one i32")
        require(self.buffer.type.rank > (self.layout.rank if self.layout else 1), "no axis counts copies of the layout")


@op("buffer_slice", pure=True)
class BufferSlice(View):
    """`length` entries of `axis` from `start` (`i32`). Within the layout, `start` is a multiple of `length`."""

    buffer: Value
    start: Value
    length: int
    axis: int = 0

    def result_types(self) -> Sequence[Type]:
        shape = self.buffer.shape
        return [
            BufferType(self.buffer.element, (*shape[: self.axis], self.length, *shape[self.axis + 1 :]), self.layout)
        ]

    def verify(self) -> None:
        require(self.start.type == TileType(i32), "the start is not one i32")
        require(0 <= self.axis < self.buffer.type.rank, "no such axis")
        require(0 < self.length <= self.buffer.shape[self.axis], "the slice does not fit")


@op("buffer_permute", pure=True)
class BufferPermute(View):
    """Axis `i` of the result is axis `order[i]` of `buffer`."""

    buffer: Value
    order: tuple[int, ...]

    def result_types(self) -> Sequence[Type]:
        shape = tuple(self.buffer.shape[axis] for axis in self.order)
        if self.layout is None:
            return [BufferType(self.buffer.element, shape)]
        return [BufferType(self.buffer.element, shape, self.layout.stacked(self.buffer.shape).permuted(self.order))]

    def verify(self) -> None:
        require(sorted(self.order) == list(range(self.buffer.type.rank)), "not a permutation of the axes")


@op("buffer_reshape", pure=True)
class BufferReshape(View):
    """The same elements in row-major order. A slice cannot be reshaped."""

    buffer: Value
    shape: Shape

    def result_types(self) -> Sequence[Type]:
        layout = self.layout and self.layout.stacked(self.buffer.shape)
        require(layout is None or layout.shape == self.buffer.shape, "a slice cannot be reshaped")
        return [BufferType(self.buffer.element, self.shape, layout and layout.reshaped(self.shape))]

    def verify(self) -> None:
        require(self.buffer.type.count == math.prod(self.shape), "the element counts differ")


@op("buffer_reinterpret", pure=True)
class BufferReinterpret(View):
    """The bytes from the start of `buffer` as another buffer, in the result's layout."""

    buffer: Value
    element: Element
    shape: Shape

    def result_types(self) -> Sequence[Type]:
        return [BufferType(self.element, self.shape)]

    def verify(self) -> None:
        require_buffer(self.buffer)


@op("buffer_address", pure=True)
class BufferAddress(Op):
    """Pointers to the elements at `coordinates`: one `i32` scalar or tile for each axis, all of one shape."""

    buffer: Value
    coordinates: list[Value]

    def result_types(self) -> Sequence[Type]:
        return [self.coordinates[0].tile.with_element(PointerType(self.buffer.element, "shared"))]

    def verify(self) -> None:
        require_buffer(self.buffer)
        expected = [(i32, self.coordinates[0].shape)] * self.buffer.type.rank
        require([(each.element, each.shape) for each in self.coordinates] == expected, "one i32 coordinate an axis")


@op("buffer_load", reads=True)
class BufferLoad(Op):
    """The buffer's contents as a tile."""

    buffer: Value

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.buffer.element, self.buffer.shape)]

    def verify(self) -> None:
        require_buffer(self.buffer)


@op("buffer_store")
class BufferStore(Op):
    """Overwrite the buffer with a tile."""

    buffer: Value
    value: Value

    def verify(self) -> None:
        require_buffer(self.buffer)
        require((self.value.element, self.value.shape) == (self.buffer.element, self.buffer.shape), "the tile differs")


@op("keep_alive")
class KeepAlive(Op):
    """Keep the buffer's memory from being reused before here."""

    buffer: Value

    def verify(self) -> None:
        require_buffer(self.buffer)
