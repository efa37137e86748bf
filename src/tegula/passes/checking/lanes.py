"""The exact test of an access, lane by lane. What it builds follows the layouts of the tiles that it starts from."""

from __future__ import annotations

from collections.abc import Sequence

from tegula import ir
from tegula.ir import Builder, Value, i64
from tegula.ir.rewriting import clone_op
from tegula.passes.access import view_axes

NO_FAULT = i64.lowest
_FARTHEST = 1 << 61
_DEEPEST = 64  # Steps back from an access at which offsets are taken as they are.

Span = tuple[Value, Value]  # The first address of an array, and the one after its last.


def find_fault(builder: Builder, pointer: Value, mask: Value | None, spans: Sequence[Span]) -> Value:
    """`NO_FAULT`, or twice the address that some bad lane was meant to have, plus one if its offset wrapped."""
    address, meant = builder.emit(ir.Cast(pointer, i64)), _Widening(builder).of(pointer)
    is_bad = has_wrapped = builder.compare("ne", meant, address)
    is_outside = builder.full(1, is_bad.tile)
    for start, end in spans:
        last = builder.binary("sub", end, pointer.type.pointee.size)
        before = builder.compare("lt", address, fill(builder, start, address))
        after = builder.compare("gt", address, fill(builder, last, address))
        is_outside = builder.binary("and", is_outside, builder.binary("or", before, after))
    is_bad = builder.binary("or", is_bad, is_outside)
    is_bad = is_bad if mask is None else builder.binary("and", is_bad, mask)
    clamped = builder.binary("max", builder.binary("min", meant, _FARTHEST), -_FARTHEST)
    codes = builder.binary("add", builder.binary("mul", clamped, 2), builder.cast(has_wrapped, i64))
    return extreme(builder, "max", builder.select(is_bad, codes, NO_FAULT))


def fill(builder: Builder, scalar: Value, like: Value) -> Value:
    return builder.emit(ir.Splat(scalar, like.shape), like.type.layout) if like.shape else scalar


def extreme(builder: Builder, kind: ir.BinaryKind, tile: Value) -> Value:
    """The `min` or `max` of all of a tile."""
    while tile.shape:
        combine, layout, axis = ir.Block.taking([ir.TileType(tile.element)] * 2), tile.tile.layout, len(tile.shape) - 1
        combine.yields = [Builder(combine, builder.location).binary(kind, *combine.arguments)]
        tile = builder.emit(ir.Reduce([tile], axis, combine), layout.sliced(axis) if layout and axis else None)
    return tile


class _Widening:
    """Computes an address or an offset again, with its sums and products in 64 bits."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.known: dict[Value, Value] = {}

    def of(self, value: Value, depth: int = 0) -> Value:
        if value not in self.known:
            again = self._recompute(value, depth + 1) if depth < _DEEPEST and value.element.bits >= 32 else None
            self.known[value] = again or self.builder.cast(value, i64)
        return self.known[value]

    def _recompute(self, value: Value, depth: int) -> Value | None:
        match op := value.producer:
            case ir.AddPointer():
                step = self.builder.binary("mul", self.of(op.offset, depth), op.pointer.type.pointee.size)
                return self.builder.binary("add", self.of(op.pointer, depth), step)
            case ir.Cast() if op.source.element.is_integer and op.source.element.bits < op.element.bits:
                return self.of(op.source, depth)
            case ir.Binary(kind="add" | "sub" | "mul" | "shl") if value.element.is_signed:
                return self.builder.binary(op.kind, self.of(op.left, depth), self.of(op.right, depth))
            case ir.Promise():
                return self.of(op.source, depth)
        if op is None or view_axes(op) is None:
            return None
        source = op.operands[0]
        return self.builder.emit(clone_op(op, {source: self.of(source, depth)}), value.type.layout)
