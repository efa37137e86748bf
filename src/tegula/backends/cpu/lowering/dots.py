"""Hands dots to the micro-kernels, reading their factors straight from global memory where a test allows it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tegula import ir
from tegula.backends.cpu.dot import Factor, plan_dot
from tegula.backends.cpu.loops.code import State
from tegula.backends.cpu.loops.ops import Multiply
from tegula.backends.cpu.lowering.prefetching import predict_move
from tegula.backends.cpu.lowering.ranges import Ranges
from tegula.backends.cpu.lowering.tiles import Tiles
from tegula.ir import Value
from tegula.ir.core import op as declare


@declare("cpu.scaled_dot", pure=True)
class ScaledDot(ir.Dot):
    """A dot whose accumulator is first multiplied by a column."""

    row_scale: Value | None = None


class Rows(NamedTuple):
    """A matrix whose rows are contiguous, `stride` elements apart."""

    pointer: Value
    stride: Value
    upcoming: Value | None = None  # Where the next such matrix will probably be.


def borrow(tiles: Tiles, load: ir.Load, copy: Callable[[Value], None]) -> Rows:
    """The loaded matrix where it lies if all of it is live and evenly spaced; otherwise `copy` fills a buffer."""
    code, facts, shape = tiles.code, tiles.facts, load.result.shape
    buffer = code.reserve(load.result.element, load.result.type.count)

    def copied() -> State:
        copy(buffer)
        return [buffer, code.number(shape[1])]

    base, wrapping = facts.access.address(load.pointer)
    offset = facts.access.unwrapped(wrapping)
    down, across = offset.stride(0), offset.stride(1)
    conditions = facts.access.conditions(load.mask)
    is_even = down is not None and across is not None and not base.value.shape and not facts.looked_up(wrapping)
    are_bounds = all(not test.value.shape or (excess and not facts.looked_up(excess)) for test, excess in conditions)
    if down is None or across is None or not is_even or not are_bounds or across.constant not in (1, None):
        return Rows(*copied())
    ranges = Ranges(tiles)
    ranges.require_no_wrap(wrapping)
    ranges.interval(offset, shape)  # For its conditions: nothing overflows.
    ranges.require("eq", ranges.scalar(across), 1)
    for test, excess in conditions:
        if excess and test.value.shape:
            ranges.require("lt", ranges.interval(excess, shape).high, 0)
        else:
            ranges.conditions.append(tiles.scalars[test.value])
    first = code.offset(tiles.scalars[base.value], ranges.scalar(offset.start))
    upcoming = code.cast(code.binary("add", code.cast(first, ir.i64), predict_move(tiles, first)), first.element)
    in_place = [first, ranges.scalar(down), upcoming]
    return Rows(*code.branch(ranges.holds, lambda: in_place, lambda: [*copied(), buffer]))


def multiply(
    tiles: Tiles, op: ir.Dot, find_rows: Callable[[Value], Rows], initial: Value | None, output: Value
) -> None:
    code = tiles.code
    factors, matrices = [], []
    for value in op.left, op.right:
        is_transposed = False
        while isinstance(view := value.producer, ir.Permute) and view.order in ((1, 0), (0, 2, 1)):
            value, is_transposed = view.source, not is_transposed
        factors.append(Factor(value.dtype, is_transposed))
        matrices.append([part for part in find_rows(value) if part])
    *batch, rows, depth = op.left.shape
    columns = op.right.shape[-1]
    plan = plan_dot(
        tiles.processor,
        rows,
        columns,
        depth,
        left=factors[0],
        right=factors[1],
        accumulator=op.result.dtype,
        batch=batch[0] if batch else 1,
    )
    row_scale = find_rows(op.row_scale).pointer if isinstance(op, ScaledDot) and op.row_scale else None
    scratch = code.reserve(ir.u8, plan.scratch_size)
    code.append(
        Multiply(plan, matrices[0], matrices[1], (rows * depth, depth * columns), output, scratch, initial, row_scale)
    )
