"""Starts a loop's loads one iteration early. The loop needs no prologue, because it carries a flag for each:

    for ...:
        if not started:  copy(this tile, buffer[parity])
        started = there is a next tile, it is a box, and this iteration writes elsewhere
        if started:      start(next tile, buffer[1 - parity])
        ...
        wait(buffer[parity])

The flag starts false.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tegula import ir
from tegula.backends.cpu.gathering import has_next_iteration
from tegula.backends.scratchpad.boxes import Box
from tegula.backends.scratchpad.lookahead import Lookahead
from tegula.backends.scratchpad.transfers import Slot, TransferBuilder
from tegula.ir import Value, i1, i32, i64


class DoubleBuffer(NamedTuple):
    load: ir.Load
    buffer: Value  # With room for two tiles.
    tags: tuple[int, int]


class Prefetch(NamedTuple):
    """One load's state within an iteration."""

    load: ir.Load
    slot: Slot
    is_started: Value
    next_slot: Slot
    next_box: Box
    starts_next: Value

    def advance(self, builder: TransferBuilder) -> None:
        builder.branch(self.is_started, lambda: None, lambda: builder.copy(self.load, self.slot))
        builder.branch(self.starts_next, lambda: builder.start(self.load, self.next_box, self.next_slot))


def prepare_prefetches(
    loop: ir.For, buffers: Sequence[DoubleBuffer], outside: TransferBuilder
) -> dict[ir.Op, Prefetch]:
    """Add the carried state to `loop`, and to the top of its body the scalars that each load needs."""
    plan, lookahead = outside.plan, Lookahead(loop)
    builder = TransferBuilder(ir.Block(), plan)
    builder.location = loop.location

    def carry(dtype: ir.DType) -> Value:
        """A new carried scalar that starts as zero. The caller yields its next value."""
        loop.initial.append(outside.constant(0, dtype))
        loop.results += (Value(ir.TileType(dtype), loop),)
        loop.body.arguments.append(Value(ir.TileType(dtype)))
        return loop.body.arguments[-1]

    now, following = lookahead.build(builder)
    stores = [plan.box_of(op) for op in loop.body.ops if isinstance(op, ir.Store)]
    written = [recipe.build(builder, now) for recipe in stores if recipe]
    may_start, parity = has_next_iteration(loop, builder), carry(i32)
    next_parity = builder.binary("xor", parity, 1)
    loop.body.yields.append(next_parity)

    prefetches: dict[ir.Op, Prefetch] = {}
    for load, buffer, tags in buffers:
        slot, next_slot = (
            Slot(
                builder.emit(ir.AddPointer(buffer, builder.binary("mul", half, load.result.type.count))),
                builder.select(builder.cast(half, i1), builder.constant(tags[1], i64), tags[0]),
            )
            for half in (parity, next_parity)
        )
        recipe = plan.box_of(load)
        assert recipe
        upcoming = recipe.build(builder, following)
        starts = builder.binary("and", may_start, upcoming.is_box)
        for box in written:
            before, after = builder.compare("le", box.high, upcoming.low), builder.compare("ge", box.low, upcoming.high)
            starts = builder.binary(
                "and", starts, builder.binary("and", box.is_box, builder.binary("or", before, after))
            )
        prefetches[load] = Prefetch(load, slot, carry(i1), next_slot, upcoming, starts)
        loop.body.yields.append(starts)
    loop.body.ops[:0] = builder.block.ops
    return prefetches
