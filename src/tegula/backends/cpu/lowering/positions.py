"""Says which element of a tile a loop nest is at.

Sides are powers of two, so every rearrangement of a tile moves whole bits of an element's row-major number. A position
lists, lowest first, where each of those bits comes from: a bit of the nest's own element number, `ZERO` or `ONE`.
A nest over 4x8 elements sees a 4x8 tile at (0, 1, 2, 3, 4), its transpose at (3, 4, 0, 1, 2), and a column that is
broadcast across it at (3, 4). A reshape changes nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from tegula import ir
from tegula.backends.cpu.loops.code import Code

Position = tuple[int, ...]

ZERO, ONE = -1, -2
VIEWS = (ir.Splat, ir.Broadcast, ir.ExpandDims, ir.Reshape, ir.Permute, ir.Split, ir.Promise, ir.ConvertLayout)
RENAMINGS = (ir.ExpandDims, ir.Reshape, ir.Promise, ir.ConvertLayout)  # The views that leave elements in order.


def bit_count(count: int) -> int:
    return count.bit_length() - 1


def in_order(shape: ir.Shape) -> Position:
    return tuple(range(bit_count(math.prod(shape))))


def axis_bits(shape: ir.Shape, axis: int) -> slice:
    """The bits of an element's number that are its coordinate along `axis`."""
    low = bit_count(math.prod(shape[axis + 1 :]))
    return slice(low, low + bit_count(shape[axis]))


def row_bits(shape: ir.Shape) -> int:
    """How many bits the last axis has, not counting axes of length 1."""
    return next((bit_count(side) for side in reversed(shape) if side > 1), 0)


def look_through(value: ir.Value, position: Position) -> tuple[ir.Value, Position]:
    """The source of a view, and the position in it of the same element."""
    op, shape = value.producer, value.shape
    assert isinstance(op, VIEWS)
    if isinstance(op, RENAMINGS):
        return op.source, position
    if isinstance(op, ir.Split):
        return op.source, (ZERO if value is op.results[0] else ONE, *position)
    axes = [op.order.index(axis) if isinstance(op, ir.Permute) else axis for axis in range(len(op.source.shape))]
    kept = [axis for axis, side in zip(axes, op.source.shape) if side > 1]
    return op.source, tuple(bit for axis in reversed(kept) for bit in position[axis_bits(shape, axis)])


def lane_offsets(position: Position, width: int) -> list[int]:
    """What each lane adds to the element's number, with the constant bits."""
    offsets = [sum(1 << place for place, bit in enumerate(position) if bit == ONE)]
    for bit in range(bit_count(width)):
        weight = 1 << position.index(bit) if bit in position else 0
        offsets += [offset + weight for offset in offsets]
    return offsets


def move_bits(code: Code, counter: ir.Value, moves: Iterable[tuple[int, int]], possible: range) -> ir.Value:
    """Bit `source` of `counter` at bit `place`, for each pair (source, place). Only `possible` bits are ever set."""
    fields: dict[int, int] = {}
    for source, place in moves:
        fields[place - source] = fields.get(place - source, 0) | 1 << source
    total = code.number(0)
    for shift, mask in fields.items():
        field = counter if mask.bit_count() == len(possible) else code.binary("and", counter, mask)
        total = code.binary("add", total, code.binary("shl" if shift > 0 else "shr", field, abs(shift)))
    return total
