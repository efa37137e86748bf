"""How the layouts of one op's operands and results follow from each other.

Each op has one *layout of its own*: its result's, or its operand's where it reduces or has no result.
"""

from __future__ import annotations

from tegula import ir
from tegula.ir import Op, TileType, Value
from tegula.layouts import DistributedLayout


def is_tile(value: Value) -> bool:
    return isinstance(value.type, TileType) and bool(value.shape)


def _takes_any(op: Op, operand: Value) -> bool:
    """Whether the operand's layout has no bearing on the op's own."""
    match op:
        case ir.Dot() | ir.WarpgroupMma():
            return operand is not op.accumulator
        case ir.Gather():
            return operand is not op.indices
    return isinstance(op, ir.Histogram | ir.Print) or (isinstance(op, ir.Reshape) and not op.shape)


def operand_layout(op: Op, operand: Value, own: DistributedLayout) -> DistributedLayout | None:
    """The layout in which the operand needs no moving, or `None` if all are alike."""
    if _takes_any(op, operand):
        return None
    match op:
        case ir.Broadcast():
            return own.before_broadcast(operand.shape)
        case ir.ExpandDims() | ir.Reshape():
            return own.reshaped(operand.shape)
        case ir.Permute():
            return own.permuted([op.order.index(axis) for axis in range(len(op.order))])
        case ir.Join():
            return own.split()
        case ir.Split():
            return own.joined()
    return own


def result_layout(op: Op, own: DistributedLayout) -> DistributedLayout:
    return own.sliced(op.axis) if isinstance(op, ir.Reduce) else own


def own_from_operand(op: Op, operand: Value, layout: DistributedLayout) -> DistributedLayout | None:
    if _takes_any(op, operand):
        return None
    match op:
        case ir.Broadcast():
            return layout.broadcast(op.shape)
        case ir.ExpandDims() | ir.Reshape():
            return layout.reshaped(op.result.shape)
        case ir.Permute():
            return layout.permuted(op.order)
        case ir.Join():
            return layout.joined()
        case ir.Split():
            return layout.split()
    return layout


def own_from_result(op: Op, layout: DistributedLayout) -> DistributedLayout | None:
    if isinstance(op, ir.Reduce) or (isinstance(op, ir.Join) and layout.contiguous_elements(layout.rank - 1) < 2):
        return None
    return layout
