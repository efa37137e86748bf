"""Rewrites the few tile ops that the lowering does not take as they are."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations

from tegula import ir
from tegula.backends.cpu.lowering.dots import ScaledDot
from tegula.ir import Builder, Value


def erase_layouts(kernel: ir.Kernel) -> None:
    """Which GPU thread holds an element means nothing here."""
    for block in ir.blocks_within(kernel.body) if kernel.explicit_layouts else ():
        for value in [*block.arguments, *(result for op in block.ops for result in op.results)]:
            if isinstance(value.type, ir.TileType):
                value.type = value.type.with_layout(None)


def prepare_ops(kernel: ir.Kernel) -> None:
    ir.rewrite(kernel.body, _prepare)


def _prepare(op: ir.Op, builder: Builder) -> Sequence[Value] | None:
    match op:
        case ir.Promise() | ir.ConvertLayout():
            return [op.source]
        case ir.Assume():
            return []
        case ir.Assert() if op.condition.shape:
            op.condition = _everywhere(op.condition, builder)
        case ir.Scan(reverse=True):
            sources = [_flip(source, op.axis, builder) for source in op.sources]
            return [_flip(result, op.axis, builder) for result in builder.append(ir.Scan(sources, op.axis, op.combine))]
        case ir.Binary(kind="xor", left=Value(producer=ir.Arange(start=0, length=length))):
            if ir.constant_of(op.right) == length - 1:  # A flip, which is quicker to read as a ramp.
                return [builder.binary("sub", op.right, op.left)]
    return None


def scale_rows_in_dots(kernel: ir.Kernel) -> None:
    """The micro-kernels can scale each row of their accumulator as they load it, which saves a pass over it."""

    def fuse(op: ir.Op, builder: Builder) -> Sequence[Value] | None:
        if not isinstance(op, ir.Dot) or not op.result.element.is_float:
            return None
        product = op.accumulator.producer
        for tile, scale in (
            permutations(product.operands) if isinstance(product, ir.Binary) and product.kind == "mul" else ()
        ):
            if isinstance(spread := scale.producer, ir.Broadcast) and spread.source.shape == (*tile.shape[:-1], 1):
                return [builder.emit(ScaledDot(op.left, op.right, tile, row_scale=spread.source))]
        return None

    ir.rewrite(kernel.body, fuse)


def _flip(tile: Value, axis: int, builder: Builder) -> Value:
    counting = builder.emit(ir.Arange(0, tile.shape[axis]))
    backwards = builder.binary("sub", builder.full(tile.shape[axis] - 1, counting.tile), counting)
    return builder.emit(ir.Gather(tile, builder.spread(backwards, axis, tile.shape), axis))


def _everywhere(condition: Value, builder: Builder) -> Value:
    combine = ir.Block.taking([ir.TileType(ir.i1)] * 2)
    combine.yields = [Builder(combine, builder.location).binary("and", *combine.arguments)]
    return builder.emit(ir.Reduce([builder.emit(ir.Reshape(condition, (condition.type.count,)))], 0, combine))
