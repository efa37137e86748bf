"""Moves out of a loop what every trip would compute alike."""

from __future__ import annotations

from tegula import ir
from tegula.ir import Block, Builder, For, Kernel, Op, Value, While
from tegula.ir.rewriting import captured_values, rewrite
from tegula.passes.cleanup.control_flow import count_trips


def hoist_invariants(kernel: Kernel) -> None:
    """Pure ops never trap, so they leave even a loop that may not run. A load leaves one that writes nothing."""
    rewrite(kernel.body, _hoist)


def _hoist(loop: Op, builder: Builder) -> None:
    if not (isinstance(loop, For | While) and loop.hoist):
        return
    # A `while` may be waiting for memory to change, even if its author forgot to say `volatile`.
    moves_loads = isinstance(loop, For) and not _may_write(loop.body)
    for block in loop.blocks:
        varying: set[Value] = set(block.arguments)
        kept = []
        for op in block.ops:
            is_movable = op.pure or (moves_loads and isinstance(op, ir.Load))
            if is_movable and varying.isdisjoint(op.operands + (captured_values(op) if op.block_fields else [])):
                if isinstance(op, ir.Load) and isinstance(loop, For) and not count_trips(loop):
                    _mask_unless_loop_runs(op, loop, builder)
                builder.block.ops.append(op)
            else:
                varying.update(op.results)
                kept.append(op)
        block.ops = kept


def _may_write(block: Block) -> bool:
    return not all(op.pure or op.reads or isinstance(op, ir.If | For | While | ir.Assume) for op in block.walk())


def _mask_unless_loop_runs(load: ir.Load, loop: For, builder: Builder) -> None:
    runs = builder.compare("lt", loop.start, loop.stop)
    if load.pointer.shape:
        runs = builder.emit(ir.Splat(runs, load.pointer.shape), load.pointer.type.layout)
    load.mask = runs if load.mask is None else builder.binary("and", load.mask, runs)
