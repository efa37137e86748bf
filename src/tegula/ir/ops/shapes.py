"""Ops that rearrange a tile without computing.

Once layouts are chosen, each of these but `ConvertLayout` moves nothing between threads: its result's layout is the
one that its operand's implies.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tegula.ir.core import Op, Value, op, require
from tegula.ir.types import Shape, Type


@op("splat", pure=True)
class Splat(Op):
    """A tile filled with one scalar."""

    source: Value
    shape: Shape

    def result_types(self) -> Sequence[Type]:
        return [self.source.tile.with_shape(self.shape)]

    def verify(self) -> None:
        require(not self.source.shape and self.shape, "a splat makes a tile from a scalar")


@op("broadcast", pure=True)
class Broadcast(Op):
    """`source` repeated along its axes of length 1. The rank stays."""

    source: Value
    shape: Shape

    def result_types(self) -> Sequence[Type]:
        return [self.source.tile.with_shape(self.shape)]

    def verify(self) -> None:
        require(len(self.source.shape) == len(self.shape) > 0, "the ranks differ")
        require(all(old in (1, new) for old, new in zip(self.source.shape, self.shape)), "only unit axes repeat")


@op("expand_dims", pure=True)
class ExpandDims(Op):
    """A tile with a new axis of length 1."""

    source: Value
    axis: int

    def result_types(self) -> Sequence[Type]:
        shape = self.source.shape
        return [self.source.tile.with_shape((*shape[: self.axis], 1, *shape[self.axis :]))]

    def verify(self) -> None:
        require(self.source.shape and 0 <= self.axis <= len(self.source.shape), "no such axis")


@op("reshape", pure=True)
class Reshape(Op):
    """The same elements in row-major order. A tile of one element may become a scalar, but not the reverse."""

    source: Value
    shape: Shape

    def result_types(self) -> Sequence[Type]:
        return [self.source.tile.with_shape(self.shape)]

    def verify(self) -> None:
        require(self.source.shape and self.source.type.count == math.prod(self.shape), "the element counts differ")


@op("permute", pure=True)
class Permute(Op):
    """Axis `i` of the result is axis `order[i]` of `source`."""

    source: Value
    order: tuple[int, ...]

    def result_types(self) -> Sequence[Type]:
        return [self.source.tile.with_shape(tuple(self.source.shape[axis] for axis in self.order))]

    def verify(self) -> None:
        require(sorted(self.order) == list(range(len(self.source.shape))), "not a permutation of the axes")


@op("join", pure=True)
class Join(Op):
    """Two tiles side by side along a new last axis."""

    left: Value
    right: Value

    def result_types(self) -> Sequence[Type]:
        return [self.left.tile.with_shape((*self.left.shape, 2))]

    def verify(self) -> None:
        left, right = (each.type if self.result.tile.layout else each.tile.with_layout(None) for each in self.operands)
        require(self.left.shape and left == right, "the operands are not tiles of one type")


@op("split", pure=True)
class Split(Op):
    """The inverse of `Join`."""

    source: Value

    def result_types(self) -> Sequence[Type]:
        return [self.source.tile.with_shape(self.source.shape[:-1])] * 2

    def verify(self) -> None:
        require(len(self.source.shape) > 1 and self.source.shape[-1] == 2, "the last of several axes must be 2 long")


@op("convert_layout", pure=True)
class ConvertLayout(Op):
    """The same tile in the layout of the result's type. Where either side has no layout yet, it can be a no-op."""

    source: Value

    def result_types(self) -> Sequence[Type]:
        return [self.source.tile.with_layout(None)]
