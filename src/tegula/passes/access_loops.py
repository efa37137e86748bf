"""Lets the access analysis see through control flow, by carrying a scalar where a tile only moves as a whole.

    for ...:                        moved = 0
        load(pointers)        ->    for ...:
        pointers += step                load(pointers + moved)
                                        moved += step

Where every step is made outside the loop, `moved` is the number of finished iterations (`i64`) times the step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tegula import ir


class Movement(NamedTuple):
    """A tile as `origin` plus a sum of scalars, each with its sign."""

    origin: ir.Value
    steps: list[tuple[ir.BinaryKind, ir.Value]]


def carry_scalar_offsets(kernel: ir.Kernel) -> None:
    """Run it after the clean-up passes, which bring splats together, and remove dead ops afterwards."""
    late: dict[ir.Value, ir.Value] = {}

    def rule(op: ir.Op, builder: ir.Builder) -> Sequence[ir.Value] | None:
        if isinstance(op, ir.If):
            return _rewrite_branch(op, builder)
        return _rewrite_loop(op, builder, late) if isinstance(op, ir.For | ir.While) else None

    ir.rewrite(kernel.body, rule)
    if late:
        ir.replace_uses(kernel.body, late)


def _can_move(value: ir.Value) -> bool:
    element = value.element
    is_index = isinstance(element, ir.PointerType) or (element.is_integer and element.bits >= 32)
    return isinstance(value.type, ir.TileType) and bool(value.shape) and is_index


def _repeated_scalar(tile: ir.Value) -> ir.Value | None:
    op = tile.producer
    while isinstance(op, ir.Broadcast | ir.ExpandDims):
        op = op.source.producer
    return op.source if isinstance(op, ir.Splat) else None


def _trace(tile: ir.Value) -> Movement:
    steps: list[tuple[ir.BinaryKind, ir.Value]] = []
    while True:
        match tile.producer:
            case ir.AddPointer(pointer=rest, offset=offset) if step := _repeated_scalar(offset):
                steps.append(("add", step))
            case ir.Binary(kind="add" | "sub" as kind, left=rest, right=right) if step := _repeated_scalar(right):
                steps.append((kind, step))
            case ir.Binary(kind="add", left=left, right=rest) if step := _repeated_scalar(left):
                steps.append(("add", step))
            case _:
                return Movement(tile, steps)
        tile = rest


def _offset_type(tile: ir.Value) -> ir.DType:
    return ir.i64 if isinstance(tile.element, ir.PointerType) else tile.dtype


def _total(movement: Movement, builder: ir.Builder) -> ir.Value:
    dtype = _offset_type(movement.origin)
    total = builder.constant(0, dtype)
    for kind, step in movement.steps:
        total = builder.binary(kind, total, builder.cast(step, dtype))
    return total


def _move(origin: ir.Value, offset: ir.Value, builder: ir.Builder) -> ir.Value:
    offsets = builder.emit(ir.Splat(offset, origin.shape), origin.tile.layout)
    is_pointer = isinstance(origin.element, ir.PointerType)
    return builder.emit(ir.AddPointer(origin, offsets) if is_pointer else ir.Binary("add", origin, offsets))


def _rewrite_branch(branch: ir.If, builder: ir.Builder) -> list[ir.Value] | None:
    origins: dict[int, ir.Value] = {}
    for place, result in enumerate(branch.results):
        if not _can_move(result):
            continue
        then, otherwise = (_trace(block.yields[place]) for block in branch.blocks)
        if then.origin is otherwise.origin:  # Both branches see it, so it was made before them.
            origins[place] = then.origin
            for block, movement in (branch.then, then), (branch.otherwise, otherwise):
                block.yields[place] = _total(movement, ir.Builder(block, branch.location))
    if not origins:
        return None
    results = builder.append(branch)
    return [_move(origins[at], result, builder) if at in origins else result for at, result in enumerate(results)]


def _rewrite_loop(
    loop: ir.For | ir.While, builder: ir.Builder, late: dict[ir.Value, ir.Value]
) -> list[ir.Value] | None:
    count = len(loop.initial)
    traced = {at: _trace(loop.body.yields[at]) for at, carried in enumerate(loop.carried) if _can_move(carried)}
    moving = {at: movement for at, movement in traced.items() if movement.origin is loop.carried[at]}
    if not moving:
        return None
    inside = {*loop.body.arguments, *(result for op in loop.body.ops for result in op.results)}
    body = ir.Builder(loop.body, loop.location)
    origins = list(loop.initial)

    # One more carried scalar counts the iterations; a tile with a changing step carries its own offset instead.
    steady = {
        at: _total(movement, builder)
        for at, movement in moving.items()
        if not any(step in inside for _, step in movement.steps)
    }
    counters = dict.fromkeys(steady, count) | {at: count + 1 + n for n, at in enumerate(sorted(moving.keys() - steady))}
    increments = [body.constant(1, ir.i64)] + [_total(moving[at], body) for at in counters if at not in steady]
    for increment in increments:
        loop.initial.append(builder.constant(0, increment.dtype))
        for block in loop.blocks:
            block.arguments.append(ir.Value(increment.type))
        loop.body.yields.append(body.binary("add", loop.body.arguments[-1], increment))

    def rebuild(at: int, state: Sequence[ir.Value], builder: ir.Builder) -> ir.Value:
        offset = state[counters[at]]
        if at in steady:
            offset = builder.binary("mul", builder.cast(offset, steady[at].dtype), steady[at])
        return _move(origins[at], offset, builder)

    kept = [at for at in range(len(loop.initial)) if at not in moving]
    for block in loop.blocks:
        first = len(block.arguments) - len(loop.initial)
        state, prologue = block.arguments[first:], ir.Block()
        late.update({state[at]: rebuild(at, state, ir.Builder(prologue, loop.location)) for at in moving})
        block.ops[:0] = prologue.ops
        block.arguments[first:] = [state[at] for at in kept]
    loop.body.yields = [loop.body.yields[at] for at in kept]
    loop.initial = [loop.initial[at] for at in kept]
    finals = dict(zip(kept, builder.append(loop)))
    state = [finals.get(at) or origins[at] for at in range(count + len(increments))]
    return [rebuild(at, state, builder) if at in moving else state[at] for at in range(count)]
