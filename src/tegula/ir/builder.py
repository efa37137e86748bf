"""Appends ops to a block."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tegula.errors import Location
from tegula.ir.core import Block, Op, Value
from tegula.ir.ops.arithmetic import Binary, BinaryKind, Cast, Compare, Constant, Predicate, Select
from tegula.ir.ops.shapes import Broadcast, ExpandDims, Splat
from tegula.ir.types import DType, Element, Shape, TileType, Type, i1


class Builder:
    """Gives each new op its results and the current source location. It neither folds nor checks."""

    def __init__(self, block: Block, location: Location | None = None) -> None:
        self.block = block
        self.location = location

    def append(self, op: Op, types: Sequence[Type] | None = None) -> tuple[Value, ...]:
        """Add an op with any number of results. `types` overrides those it implies, to give them layouts."""
        op.results = tuple([Value(type, op) for type in (op.result_types() if types is None else types)])
        op.location = op.location or self.location
        self.block.ops.append(op)
        return op.results

    def emit(self, op: Op, layout: Any = None) -> Value:
        """Add an op with one result, in `layout` if one is given."""
        (result,) = self.append(op)
        if layout is not None:
            result.type = result.type.with_layout(layout)
        return result

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    def constant(self, number: float, dtype: DType) -> Value:
        return self.emit(Constant(dtype.fit(number), dtype))

    def full(self, number: float, like: TileType) -> Value:
        """A scalar or tile of the type `like`, filled with `number`."""
        scalar = self.constant(number, like.dtype)
        return self.emit(Splat(scalar, like.shape), like.layout) if like.shape else scalar

    def binary(self, kind: BinaryKind, left: Value, right: Value | float) -> Value:
        return self.emit(Binary(kind, left, self._like(left, right)))

    def compare(self, predicate: Predicate, left: Value, right: Value | float) -> Value:
        return self.emit(Compare(predicate, left, self._like(left, right)))

    def select(self, condition: Value, if_true: Value, if_false: Value | float) -> Value:
        return self.emit(Select(condition, if_true, self._like(if_true, if_false)))

    def cast(self, source: Value, element: Element) -> Value:
        if source.element == element:
            return source
        return self.compare("ne", source, 0) if element is i1 else self.emit(Cast(source, element))

    def broadcast(self, source: Value, shape: Shape) -> Value:
        """A scalar, or a tile of the same rank, repeated to fill `shape`."""
        if source.shape == shape:
            return source
        return self.emit(Broadcast(source, shape) if source.shape else Splat(source, shape))

    def spread(self, line: Value, axis: int, shape: Shape) -> Value:
        """A one-dimensional tile laid along `axis` of `shape`, and repeated along the others."""
        for other in range(len(shape)):
            if other != axis:
                line = self.emit(ExpandDims(line, other))
        return self.broadcast(line, shape)

    def _like(self, model: Value, operand: Value | float) -> Value:
        return operand if isinstance(operand, Value) else self.full(operand, model.tile)
