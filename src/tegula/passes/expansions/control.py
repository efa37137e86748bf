"""Branches and loops for elementwise expansions. Many lanes take them together."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tegula.ir import BinaryKind, Block, Builder, For, If, Reduce, Reshape, TileType, Value, i32
from tegula.passes.expansions.lanes import Lane, Tracer, where

Step = Callable[..., Sequence[Lane]]
IN_GROUPS = "in groups"
"""The hint on a maximum that steers only work on its own tile, lane by lane. A warp may take it of its own lanes."""


def simple_reduction(kind: BinaryKind, source: Value, axis: int) -> Reduce:
    combine = Block.taking([TileType(source.element)] * 2)
    combine.yields = [Builder(combine).binary(kind, *combine.arguments)]
    return Reduce([source], axis, combine)


def _largest(builder: Builder, tile: Value, *hints: str) -> Value:
    """The greatest element of an `i32` tile, as a scalar."""
    if len(tile.shape) > 1:
        flat, layout = (tile.type.count,), tile.tile.layout
        tile = builder.emit(Reshape(tile, flat), layout and layout.reshaped(flat))
    if not tile.shape:
        return tile
    reduction = simple_reduction("max", tile, 0)
    reduction.hints = hints
    return builder.emit(reduction)


def any_lane(builder: Builder, condition: Value, *hints: str) -> Value:
    return builder.compare("ne", _largest(builder, builder.cast(condition, i32), *hints), 0)


def _inner(outer: Tracer) -> Tracer:
    """A tracer for a nested block, whose constants must not be used outside it."""
    return Tracer(outer.builder, outer.like, outer.expand)


def rarely(condition: Lane, slow: Step, arguments: Sequence[Lane], usual: Sequence[Lane]) -> list[Lane]:
    """`slow(*arguments)` where `condition` holds, and `usual` elsewhere. A tile with no such lane skips the work."""
    outer, builder = condition.tracer, condition.tracer.builder
    if not outer.like.shape:  # A scalar may be in the combiner of a reduction, which cannot branch.
        return [where(condition, one, other) for one, other in zip(slow(*arguments), usual)]
    values = [lane.value for lane in arguments]
    branch = If(any_lane(builder, condition.value, IN_GROUPS), Block(), Block(yields=[lane.value for lane in usual]))
    with builder.inside(branch.then):
        inner = _inner(outer)
        results = slow(*(Lane(inner, value) for value in values))
        branch.then.yields = [where(condition, one, other).value for one, other in zip(results, usual)]
    return [Lane(outer, value) for value in builder.append(branch)]


def repeat(count: Lane, state: Sequence[Lane], step: Step, *fixed: Lane) -> list[Lane]:
    """In each lane, `count` times over: `state = step(*state, *fixed)`."""
    outer, builder = count.tracer, count.tracer.builder
    initial, fixed_values = [lane.value for lane in state], [lane.value for lane in (count, *fixed)]
    body = Block.taking([TileType(i32), *(value.type for value in initial)])
    loop = For(
        builder.constant(0, i32), _largest(builder, count.value, IN_GROUPS), builder.constant(1, i32), initial, body
    )
    with builder.inside(body):
        inner = _inner(outer)
        before = [Lane(inner, value) for value in loop.carried]
        limit, *constants = (Lane(inner, value) for value in fixed_values)
        active = inner.spread(loop.counter) < limit
        body.yields = [where(active, new, old).value for new, old in zip(step(*before, *constants), before)]
    return [Lane(outer, value) for value in builder.append(loop)]
