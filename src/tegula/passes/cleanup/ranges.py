"""Decides the comparisons whose sides lie in known ranges, such as the mask of a loop over whole tiles."""

from __future__ import annotations

import operator
from collections.abc import Callable
from itertools import product

from tegula import ir
from tegula.ir import Builder, Kernel, Op, Value
from tegula.passes.cleanup.folding import fold_constants

Range = tuple[int, int]  # The least and the greatest value.

_KEEPING = (ir.Splat, ir.Broadcast, ir.ExpandDims, ir.Reshape, ir.Permute, ir.Promise, ir.Cast)
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
}


def decide_comparisons(kernel: Kernel) -> None:
    ranges: dict[Value, Range] = {}
    decided: dict[Op, bool] = {}
    for op in kernel.walk():
        if isinstance(op, ir.For):
            ranges.update(_range_of_counter(op, ranges))
        elif isinstance(op, ir.Compare) and op.predicate not in ("eq", "ne") and ranges.keys() >= {*op.operands}:
            outcomes = {getattr(operator, op.predicate)(*ends) for ends in product(ranges[op.left], ranges[op.right])}
            decided.update({op: outcomes.pop()} if len(outcomes) == 1 else {})
        elif (found := _range_of(op, ranges)) and all(op.result.dtype.fit(end) == end for end in found):
            ranges[op.result] = found

    def replace(op: Op, builder: Builder) -> list[Value] | None:
        return [builder.full(decided[op], op.result.tile)] if op in decided else None

    if decided:
        ir.rewrite(kernel.body, replace)
        fold_constants(kernel)


def _range_of_counter(loop: ir.For, ranges: dict[Value, Range]) -> dict[Value, Range]:
    match [ranges.get(bound) for bound in (loop.start, loop.stop, loop.step)]:
        case [(first, latest), (_, stop), (step, longest)] if step > 0 and first < stop:
            is_fixed = (first, step) == (latest, longest)
            return {loop.counter: (first, range(first, stop, step)[-1] if is_fixed else stop - 1)}
    return {}


def _range_of(op: Op, ranges: dict[Value, Range]) -> Range | None:
    """Of an integer result, if nothing wraps."""
    if not isinstance(op, (ir.Constant, ir.Arange, ir.Binary, *_KEEPING)) or not op.result.element.is_integer:
        return None
    if isinstance(op, ir.Constant):
        return int(op.value), int(op.value)
    if isinstance(op, ir.Arange):
        return op.start, op.start + op.length - 1
    if not isinstance(op, ir.Binary):
        return ranges.get(op.source)
    if (left := ranges.get(op.left)) is None or (right := ranges.get(op.right)) is None:
        return None
    if op.kind in ("div", "rem") and left[0] >= 0 < right[0]:
        return (left[0] // right[1], left[1] // right[0]) if op.kind == "div" else (0, min(left[1], right[1] - 1))
    corners = [_MONOTONIC[op.kind](*ends) for ends in product(left, right)] if op.kind in _MONOTONIC else []
    return (min(corners), max(corners)) if corners else None
