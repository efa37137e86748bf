"""The memory that stands in for shared memory: a frame for each program of a cluster, one after the other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tegula import ir
from tegula.ir import Builder, Element, PointerType, TileType, Value, i32, u8

_ALIGNMENT = 64
_BYTES = PointerType(u8, "shared")


class Slot(NamedTuple):
    """A place in every frame."""

    offset: int
    element: Element


class Workspace:
    """Code is written against `frame`, `rank` and `frame_bytes`, which get their values once every slot is known."""

    def __init__(self) -> None:
        self.frame, self.rank, self.frame_bytes = Value(TileType(_BYTES)), Value(TileType(i32)), Value(TileType(i32))
        self._size = 0

    def reserve(self, element: Element, count: int = 1) -> Slot:
        offset = self._size + -self._size % (_ALIGNMENT if count > 1 else element.size)
        self._size = offset + count * element.size
        return Slot(offset, element)

    def pointer(self, builder: Builder, slot: Slot) -> Value:
        start = builder.emit(ir.AddPointer(self.frame, builder.constant(slot.offset, i32)))
        return builder.emit(ir.Bitcast(start, PointerType(slot.element, "shared")))

    def remote(self, builder: Builder, pointer: Value, rank: Value) -> Value:
        """Pointers to the same places in the frame of `rank`."""
        distance = builder.binary("mul", builder.binary("sub", rank, self.rank), self.frame_bytes)
        pointee = pointer.type.pointee
        elements = builder.binary("shr", distance, pointee.size.bit_length() - 1)
        moved = builder.emit(ir.AddPointer(pointer, builder.broadcast(elements, pointer.shape)))
        return builder.emit(ir.Bitcast(moved, PointerType(pointee, "cluster")))

    @property
    def _stride(self) -> int:
        return max(self._size + -self._size % _ALIGNMENT, _ALIGNMENT)

    def allocate(self, builder: Builder, frames: int) -> Value:
        memory = builder.emit(ir.Allocate(u8, (frames * self._stride,)))
        return builder.emit(ir.BufferAddress(memory, [builder.constant(0, i32)]))

    def bind(self, block: ir.Block, builder: Builder, memory: Value, rank: Value) -> None:
        """Make `block` use the frame of `rank`. What `builder` gets must run before it."""
        stride = builder.constant(self._stride, i32)
        frame = builder.emit(ir.AddPointer(memory, builder.binary("mul", rank, stride)))
        ir.replace_uses(block, {self.frame: frame, self.rank: rank, self.frame_bytes: stride})


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1]
    for side in reversed(shape[1:]):
        strides.insert(0, strides[0] * side)
    return tuple(strides[: len(shape)])


def pointers_from(builder: Builder, first: Value, shape: ir.Shape, strides: Sequence[int]) -> Value:
    """The pointers to a strided array's elements."""
    pointers = builder.broadcast(first, shape)
    for axis, (side, stride) in enumerate(zip(shape, strides)):
        line = builder.binary("mul", builder.emit(ir.Arange(0, side)), stride)
        pointers = builder.emit(ir.AddPointer(pointers, builder.spread(line, axis, shape)))
    return pointers
