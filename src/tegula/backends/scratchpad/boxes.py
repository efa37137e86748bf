"""Finds the rectangle of memory that a load or a store touches, as a DMA engine needs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tegula import ir
from tegula.backends.cpu.loops.code import Code
from tegula.backends.cpu.lowering.facts import Facts
from tegula.backends.cpu.lowering.ranges import Ranges
from tegula.backends.cpu.lowering.tiles import Tiles
from tegula.backends.native import Processor
from tegula.ir import Value, i64
from tegula.passes.access import Index

Access = ir.Load | ir.Store


class IrregularError(Exception):
    """Says why an access is no box."""


class Box(NamedTuple):
    """The live part of an access, as scalars. Unless `is_box`, the others mean nothing. Counts are in elements."""

    is_box: Value
    first: Value  # The address of the first live element.
    place: Value  # Where that lies in the buffer.
    rows: Value
    length: Value
    stride: Value
    low: Value  # The first byte that it touches, as a number,
    high: Value  # and the one after the last.


@dataclass(frozen=True)
class BoxRecipe:
    """How to work out an access's `Box` from scalars. In its buffer, the elements along `inner` are neighbours."""

    inner: int
    outer: int | None
    row_length: int
    inputs: Sequence[Value]
    block: ir.Block  # Takes `inputs`, and yields the box.

    def build(self, builder: ir.Builder, substitutes: Mapping[Value, Value] | None = None) -> Box:
        return Box(
            *ir.inline_block(self.block, [(substitutes or {}).get(value, value) for value in self.inputs], builder)
        )


def is_structured(access: Access, facts: Facts) -> bool:
    """Whether the pointers are one base plus evenly spaced offsets, apart from wrapping round."""
    base, wrapping = facts.access.address(access.pointer)
    offset = facts.access.unwrapped(wrapping)
    strides = [offset.stride(axis) for axis in range(len(access.pointer.shape))]
    return not base.value.shape and not facts.looked_up(wrapping) and None not in strides


def _scalars_behind(tiles: Sequence[Value]) -> list[Value]:
    seen, pending = dict.fromkeys(tiles), list(tiles)
    while pending:
        value = pending.pop()
        if value.shape and value.producer and value.producer.pure:
            fresh = [operand for operand in value.producer.operands if operand not in seen]
            seen.update(dict.fromkeys(fresh))
            pending += fresh
    return [value for value in seen if not value.shape]


def _choose_axes(offset: Index, shape: ir.Shape) -> tuple[int, int | None]:
    """The axis that may be contiguous, and the other one."""
    axes = [axis for axis, side in enumerate(shape) if side > 1]
    if len(axes) > 2:
        raise IrregularError("it has more than two axes")
    steps = {axis: stride.constant for axis in reversed(axes) if (stride := offset.stride(axis)) is not None}
    candidates = [axis for wanted in (1, None) for axis, step in steps.items() if step == wanted]
    if not candidates:
        raise IrregularError("its rows are not contiguous")
    return candidates[0], next((axis for axis in axes if axis != candidates[0]), None)


def _clip(access: Access, ranges: Ranges, ends: dict[int, list[Value]], inner: int) -> None:
    """Narrow each axis's start and stop to the mask."""
    code = ranges.code
    for test, excess in ranges.access.conditions(access.mask):
        if not test.value.shape:
            ends[inner][1] = code.select(ranges.tiles.scalars[test.value], ends[inner][1], 0)
            continue
        if excess is None or ranges.facts.looked_up(excess) or len(excess.varying) > 1:
            raise IrregularError("its mask is not a box")
        ranges.interval(excess, access.pointer.shape)  # For its conditions: nothing overflows.
        start = ranges.scalar(excess.start)
        if not excess.varying:
            ends[inner][1] = code.select(code.compare("lt", start, 0), ends[inner][1], 0)
            continue
        (axis,) = excess.varying
        step = excess.stride(axis)
        if step is None or step.constant not in (1, -1):
            raise IrregularError("its mask is not a box")
        if step.constant == 1:  # start + position < 0
            ends[axis][1] = code.binary("min", ends[axis][1], code.binary("sub", code.number(0), start))
        else:  # start - position < 0
            ends[axis][0] = code.binary("max", ends[axis][0], code.binary("add", start, 1))


def find_box(access: Access, facts: Facts, processor: Processor) -> BoxRecipe:
    """For an access that `is_structured`. What cannot be proved now is left to the box's `is_box`."""
    shape, (base, wrapping) = access.pointer.shape, facts.access.address(access.pointer)
    offset = facts.access.unwrapped(wrapping)
    inner, outer = _choose_axes(offset, shape)
    scalars = _scalars_behind([access.pointer, *filter(None, [access.mask])])
    block = ir.Block.taking([scalar.type for scalar in scalars])
    code = Code(block)
    ranges = Ranges(Tiles(code, facts, processor, cache_bytes=None, scalars=dict(zip(scalars, block.arguments))))

    def step_along(axis: int | None) -> Value:
        return ranges.scalar(Index() if axis is None else offset.stride(axis) or Index())

    ranges.require_no_wrap(wrapping)
    ranges.interval(offset, shape)  # For its conditions: nothing overflows.
    ranges.require("eq", step_along(inner), 1)
    ends = {axis: [code.number(0), code.number(side)] for axis, side in enumerate(shape)}
    _clip(access, ranges, ends, inner)
    (left, right), (top, bottom) = ends[inner], map(code.number, (0, 1)) if outer is None else ends[outer]
    length, rows = (code.binary("max", code.binary("sub", *pair), 0) for pair in ((right, left), (bottom, top)))

    def position(row_step: Value | int) -> Value:
        return code.binary("add", code.binary("mul", top, row_step), left)

    stride, size = step_along(outer), access.pointer.type.pointee.size
    first = code.offset(
        ranges.tiles.scalars[base.value], code.binary("add", ranges.scalar(offset.start), position(stride))
    )
    start = code.cast(first, i64)
    last = code.binary("add", start, code.binary("mul", code.binary("mul", code.binary("sub", rows, 1), stride), size))
    high = code.binary("add", code.binary("max", start, last), code.binary("mul", length, size))
    low = code.binary("min", start, last)
    block.yields = list(Box(ranges.holds, first, position(shape[inner]), rows, length, stride, low, high))

    users = ir.find_users(block)
    used = [(scalar, argument) for scalar, argument in zip(scalars, block.arguments) if argument in users]
    block.arguments = [argument for _, argument in used]
    return BoxRecipe(inner, outer, shape[inner], [scalar for scalar, _ in used], block)
