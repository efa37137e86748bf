"""Estimates the registers and shared memory that a kernel takes, before it has layouts."""

from __future__ import annotations

from collections.abc import Collection

from tegula import ir
from tegula.backends.cuda.planning.decisions import REGISTERS_PER_MULTIPROCESSOR, Plan
from tegula.backends.cuda.planning.loops import PRODUCTS, inputs_of
from tegula.backends.cuda.planning.staging import byte_size
from tegula.ir import Block, Op, TileType, Value
from tegula.layouts.conversion import ROOM_PER_WARP
from tegula.layouts.linear import WARP_SIZE

MOST_REGISTERS = 255
_SCALAR_REGISTERS = 32
SMALL_BUFFERS = 1024
"""Bytes set aside for barriers, alignment and the scratch space of reductions."""


def registers_needed(block: Block, num_warps: int, in_shared: Collection[Value] = ()) -> int:
    """For each thread, at the fullest point. Indices and masks are left out: few of them are ever held whole."""

    def size(value: Value) -> int:
        op = value.producer
        is_data = value.element.is_float or isinstance(op, (*PRODUCTS, ir.Load, ir.For)) or op is None
        is_held = isinstance(value.type, TileType) and value not in in_shared
        return byte_size(value) if is_data and is_held and not isinstance(op, ir.Splat | ir.Broadcast) else 0

    def fullest(block: Block, around: set[Value]) -> int:
        live = around | set(block.yields)
        most = held = sum(map(size, live))
        for op in reversed(block.ops):
            held -= sum(size(result) for result in op.results if result in live)
            live.difference_update(op.results)
            if not op.isolated and op.block_fields:
                throughout = live | set(ir.captured_values(op))
                most = max(most, *(fullest(inner, throughout) for inner in op.blocks))
            fresh = set(inputs_of(op)) - live
            live |= fresh
            held += sum(map(size, fresh))
            most = max(most, held)
        return most

    return fullest(block, set()) // (4 * WARP_SIZE * num_warps) + _SCALAR_REGISTERS


def most_registers(threads: int) -> int:
    """For each thread of a block that has a multiprocessor to itself."""
    return min(REGISTERS_PER_MULTIPROCESSOR // threads, MOST_REGISTERS)


def allocated_bytes(block: Block, replaced: Collection[Op | None] = ()) -> int:
    return sum(byte_size(op.result) for op in block.walk(ir.Allocate) if op not in replaced)


def scratch_bytes(block: Block, plan: Plan) -> int:
    """Room for converting the layout of the largest tile that is accessed through pointers."""
    accesses = block.walk((ir.Load, ir.Store, ir.Atomic))
    tiles = [op.operands[0].type for op in accesses if len(op.operands[0].shape) > 1]
    largest = max((tile.count * tile.pointee.size for tile in tiles), default=0)
    return min(largest, ROOM_PER_WARP * plan.num_warps) + SMALL_BUFFERS
