"""Ops whose result lanes depend on many operand lanes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from tegula.ir.core import Block, Op, Value, op, require
from tegula.ir.ops.arithmetic import Binary, BinaryKind
from tegula.ir.types import TileType, Type, i1, i32

Precision = Literal["ieee", "tf32", "tf32x3", "bf16x3", "bf16x6"]


class Fold(Op):
    """What reductions and scans share.

    `combine` takes one scalar for each source (the earlier elements), then one more for each (the later ones), and
    yields one for each. It holds only constants and pure elementwise ops. It is associative; a reduction's is also
    taken to be commutative.
    """

    sources: list[Value]
    axis: int
    combine: Block

    @property
    def simple_kind(self) -> BinaryKind | None:
        """The one binary op that `combine` is, such as `"add"`, if it is no more than that."""
        match self.combine.ops:
            case [Binary() as only] if self.combine.yields == [only.result] and only.operands == self.combine.arguments:
                return only.kind
        return None

    def verify(self) -> None:
        first = self.sources[0].tile
        scalars = [TileType(source.element) for source in self.sources]
        require(0 <= self.axis < first.rank, "no such axis")
        require(all(source.shape == first.shape for source in self.sources), "the sources' shapes differ")
        require([value.type for value in self.combine.arguments] == scalars * 2, "wrong arguments to combine")
        require([value.type for value in self.combine.yields] == scalars, "wrong results from combine")
        require(all(inner.pure and not inner.blocks for inner in self.combine.ops), "combine is not straight-line")


@op("reduce", pure=True, isolated=True)
class Reduce(Fold):
    """Fold `sources` along `axis`, which the results drop."""

    sources: list[Value]
    axis: int
    combine: Block

    def result_types(self) -> Sequence[Type]:
        shape = self.sources[0].shape
        return [source.tile.with_shape(shape[: self.axis] + shape[self.axis + 1 :]) for source in self.sources]


@op("scan", pure=True, isolated=True)
class Scan(Fold):
    """The inclusive running fold along `axis`. With `reverse`, it is the scan of the flipped tiles, flipped back."""

    sources: list[Value]
    axis: int
    combine: Block
    reverse: bool = False

    def result_types(self) -> Sequence[Type]:
        return [source.type for source in self.sources]


@op("dot", pure=True)
class Dot(Op):
    """`left @ right + accumulator`, for matrices or batches of them, of any size.

    The operands have one element type, except that 8-bit floats may mix. Floats accumulate in `f32` (`f16` also in
    `f16`, and `f64` in `f64`) and 8-bit integers in `i32`. `precision` says how roughly `f32` operands may be read.
    """

    left: Value
    right: Value
    accumulator: Value
    precision: Precision = "ieee"
    max_imprecise_terms: int | None = None  # For 8-bit floats: how many products may be summed at low precision.

    def result_types(self) -> Sequence[Type]:
        return [self.accumulator.type]

    def verify(self) -> None:
        left, right = self.left.shape, self.right.shape
        require(len(left) == len(right) in (2, 3) and left[:-2] == right[:-2], "not matrices or batches of them")
        require(left[-1] == right[-2] and self.accumulator.shape == (*left[:-1], right[-1]), "the shapes do not fit")
        require(self.left.element.bits == self.right.element.bits, "the operands' elements differ")


@op("sort", pure=True)
class Sort(Op):
    """Each line along `axis` in order, or the first `count` of that. NaNs are greatest.

    `bitonic` is the author's word that each line rises and then falls, or the reverse.
    """

    source: Value
    axis: int
    descending: bool = False
    count: int | None = None
    bitonic: bool = False

    def result_types(self) -> Sequence[Type]:
        if self.count is None:
            return [self.source.type]
        shape = self.source.shape
        return [self.source.tile.with_shape((*shape[: self.axis], self.count, *shape[self.axis + 1 :]))]

    def verify(self) -> None:
        require(not (self.bitonic and self.count), "a bitonic merge keeps whole lines")
        require(0 <= self.axis < len(self.source.shape), "no such axis")


@op("gather", pure=True)
class Gather(Op):
    """`source` with the coordinate along `axis` taken from `indices` (`i32`), modulo that axis's length."""

    source: Value
    indices: Value
    axis: int

    def result_types(self) -> Sequence[Type]:
        return [self.indices.tile.with_element(self.source.element)]

    def verify(self) -> None:
        source, indices = self.source.shape, self.indices.shape
        require(self.indices.element is i32 and 0 <= self.axis < len(source) == len(indices), "wrong indices or axis")
        require(all(a == b for axis, (a, b) in enumerate(zip(source, indices)) if axis != self.axis), "shapes differ")


@op("histogram", pure=True)
class Histogram(Op):
    """How often each of 0 .. `bins` - 1 occurs in a one-dimensional `i32` tile. Other values count nowhere."""

    source: Value
    bins: int
    mask: Value | None = None

    def result_types(self) -> Sequence[Type]:
        return [TileType(i32, (self.bins,))]

    def verify(self) -> None:
        require(self.source.element is i32 and len(self.source.shape) == 1, "not a row of i32")
        require(self.mask is None or (self.mask.element is i1 and self.mask.shape == self.source.shape), "wrong mask")
