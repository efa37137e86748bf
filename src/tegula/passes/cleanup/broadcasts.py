"""Moves splats, broadcasts and new axes after elementwise ops, so that arithmetic happens at the smallest shape.

`broadcast(expand_dims(rows, 1)) * splat(step)` becomes `broadcast(expand_dims(rows * splat(step), 1))`. What remains
of a chain of these ops is one splat, or one broadcast of some new axes. Tiles that have layouts are left alone.
"""

from __future__ import annotations

from collections.abc import Sequence

from tegula import ir
from tegula.ir import Broadcast, Builder, ExpandDims, Kernel, Op, Splat, Value
from tegula.ir.rewriting import clone_op, rewrite
from tegula.ir.types import Shape

# Not `Promise`, whose figures belong to its shape, nor `InlineAsm`, which may read neighbouring lanes.
_LANEWISE = frozenset({ir.Unary, ir.Binary, ir.Compare, ir.Select, ir.Fma, ir.Cast, ir.Bitcast, ir.AddPointer, ir.Math})
_REARRANGING = frozenset({Broadcast, ExpandDims, ir.Reshape, ir.Permute})


def sink_broadcasts(kernel: Kernel) -> None:
    rewrite(kernel.body, _sink)


def _sink(op: Op, builder: Builder) -> Sequence[Value] | None:
    if type(op) not in _LANEWISE and type(op) not in _REARRANGING:
        return None
    operands = op.operands
    if any(value.type.layout is not None for value in (op.result, *operands)):
        return None
    found = _narrow(op, operands, builder) if op.elementwise else _merge(op, operands[0].producer, builder)
    return None if found is None else [found]


def _emit(op: Op, builder: Builder) -> Value:
    """Add an op, and sink what can be sunk through it."""
    result = builder.emit(op)
    builder.block.ops.pop()
    if sunk := _sink(op, builder):
        return sunk[0]
    builder.block.ops.append(op)
    return result


def _merge(op: Op, inner: Op | None, builder: Builder) -> Value | None:
    shape = op.result.shape
    if isinstance(inner, Splat):
        return builder.broadcast(inner.source, shape)
    if isinstance(inner, Broadcast) and isinstance(op, Broadcast):
        return builder.broadcast(inner.source, shape)
    if isinstance(inner, Broadcast) and isinstance(op, ExpandDims):
        return builder.broadcast(builder.emit(ExpandDims(inner.source, op.axis)), shape)
    return None


def _narrow(op: Op, operands: list[Value], builder: Builder) -> Value | None:
    shape = op.result.shape
    tiles = [value.producer for value in operands if not isinstance(value.producer, Splat)]
    if not tiles:
        return builder.broadcast(_apply_at(op, (), builder), shape)
    broadcasts = [tile for tile in tiles if isinstance(tile, Broadcast)]
    if len(broadcasts) == len(tiles):
        smaller = tuple(map(max, zip(*(tile.source.shape for tile in broadcasts))))
        return None if smaller == shape else _emit(Broadcast(_apply_at(op, smaller, builder), shape), builder)
    first = tiles[0]
    if isinstance(first, ExpandDims) and all(isinstance(t, ExpandDims) and t.axis == first.axis for t in tiles):
        return _emit(ExpandDims(_apply_at(op, first.source.shape, builder), first.axis), builder)
    return None


def _apply_at(op: Op, shape: Shape, builder: Builder) -> Value:
    """The op on the sources of its operands, brought to `shape`."""
    sources = {}
    for operand in op.operands:
        assert isinstance(operand.producer, Splat | Broadcast | ExpandDims)
        sources[operand] = builder.broadcast(operand.producer.source, shape)
    return _emit(clone_op(op, sources), builder)
