"""Groups a kernel's TMA loads into rings of slots, and shares out the multiprocessor's memory and registers."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from tegula import ir
from tegula.backends.cuda.planning import occupancy
from tegula.backends.cuda.planning.decisions import REGISTERS_PER_MULTIPROCESSOR, WARPGROUP, Plan
from tegula.backends.cuda.planning.loops import PRODUCTS, holds
from tegula.backends.cuda.planning.pipelining import stages_of
from tegula.backends.cuda.planning.staging import byte_size
from tegula.backends.cuda.planning.streams import Stream
from tegula.ir import Block, Kernel, Value
from tegula.layouts.linear import WARP_SIZE

_MOST_BLOCKS = 4
_ENOUGH_REGISTERS = 232  # A kernel that needs more would spill without a producer too.
_DEEP, _DEEPEST = 4, 8  # Spare memory deepens rings to the first, and on to the second while they are small.
_ENOUGH_IN_FLIGHT = 128 * 1024  # Bytes for a multiprocessor.
_SATURATING_TILE = 128 * 128
_ADDRESS_REGISTERS = 24  # What arithmetic between products takes beyond the estimate.
_BESIDE_A_PRODUCT = 30  # Registers that the assembler wants for a `wgmma`, beyond its accumulator's.
_FOR_DOUBLES = 64  # What it wants for an `mma.sync` in `float64`.
_STORE_ROOM = 32 * 1024
PRODUCER_REGISTERS = 24


@dataclass(eq=False)
class Transfer:
    """Loads of one block that are needed together, and so share their barriers."""

    block: Block
    streams: list[Stream]
    span: range  # Of positions in the whole kernel, from the first load to the last use.
    stages: int  # What its loop asks for; 1 outside loops.
    repeats: int | None = None  # How often a program runs it, if that is known.

    @property
    def nbytes(self) -> int:
        return sum(stream.nbytes for stream in self.streams)

    @property
    def contents(self) -> list[object]:
        return [(stream.load.result.element, stream.layout) for stream in self.streams]


@dataclass(eq=False)
class Ring:
    """Slots that the producer fills and the consumers empty in turn. Its transfers never hold a slot at once."""

    transfers: list[Transfer]
    slots: int = 1
    buffers: list[Value] = field(default_factory=list)  # One for each stream of a transfer.
    barriers: list[Value] = field(default_factory=list)  # Those that say "full", and those that say "empty".

    @property
    def stages(self) -> int:
        return max(transfer.stages for transfer in self.transfers)

    @property
    def fillings(self) -> float:
        """In one program."""
        return sum(transfer.repeats or math.inf for transfer in self.transfers)

    def accepts(self, new: Transfer) -> bool:
        return all(
            new.contents == old.contents and new.block is not old.block and old.span.stop <= new.span.start
            for old in self.transfers
        )


def form_rings(transfers: list[Transfer]) -> list[Ring]:
    rings: list[Ring] = []
    for transfer in sorted(transfers, key=lambda transfer: transfer.span.start):
        if ring := next((ring for ring in rings if ring.accepts(transfer)), None):
            ring.transfers.append(transfer)
        else:
            rings.append(Ring([transfer]))
    return rings


class Registers(NamedTuple):
    """What each thread has at entry, and what a consumer has once the producer has given up its share."""

    entry: int
    consumer: int


def share_registers(num_warps: int, blocks: int, needed: int, at_entry: int) -> Registers:
    """Each of a multiprocessor's four schedulers has its own quarter of the registers, handed out in eights."""

    def for_each(warps: int) -> int:
        on_one_scheduler = -(-warps * blocks // WARPGROUP)
        share = REGISTERS_PER_MULTIPROCESSOR // WARPGROUP // WARP_SIZE // on_one_scheduler
        return min(share // 8 * 8, occupancy.MOST_REGISTERS)

    plain = for_each(num_warps + 1)
    if plain >= needed + 32 or num_warps % WARPGROUP:
        return Registers(plain, plain)
    entry = for_each(num_warps + WARPGROUP) // 8 * 8
    traded = min((entry * (num_warps + WARPGROUP) - PRODUCER_REGISTERS * WARPGROUP) // num_warps // 8 * 8, 248)
    return Registers(entry, traded) if traded > plain and entry >= at_entry else Registers(plain, plain)


def _registers_at_entry(product: ir.Op, plan: Plan) -> int:
    """The assembler fits each single instruction into what a thread starts with, whatever it trades for later."""
    if isinstance(product, ir.Dot):
        return _FOR_DOUBLES if product.result.element is ir.f64 else 0
    (rows, columns), size = product.result.shape, product.result.element.size
    width = min(columns // max(16 * plan.num_warps // rows, 1), 256)
    return 16 * width * size // (4 * WARP_SIZE) + _BESIDE_A_PRODUCT


def _is_crowded_out(plan: Plan, rings: list[Ring], needed: int) -> bool:
    """Whether a producer's registers would leave too few warpgroups to hide each other's latencies."""
    without = REGISTERS_PER_MULTIPROCESSOR // (plan.num_warps * WARP_SIZE * (needed + _ADDRESS_REGISTERS))
    warps_with, warps_without = plan.blocks_per_multiprocessor * plan.num_warps, without * plan.num_warps
    asked = sum(ring.stages * ring.transfers[0].nbytes for ring in rings)
    if warps_with == WARPGROUP and 2 * asked <= plan.shared_bytes:  # Two blocks have all the registers they can use.
        return True
    return warps_with <= 2 * WARPGROUP and warps_without >= 4 * WARPGROUP


def _copied_bytes(loop: ir.Op, plan: Plan) -> int:
    """What the consumers' own pipeline will take for the tiles that TMA cannot load, beyond one copy of each."""
    tiles = [op.result for op in loop.blocks[-1].ops if isinstance(op, ir.Load) and len(op.result.shape) > 1]
    is_pipelined = any(isinstance(op, PRODUCTS) for op in loop.blocks[-1].ops)
    return (stages_of(loop, plan) - 1) * sum(map(byte_size, tiles)) * is_pipelined


def _useful_depth(rings: list[Ring], blocks: int) -> int:
    one_stage = sum(ring.transfers[0].nbytes for ring in rings if ring.stages > 1)
    return min(max(_ENOUGH_IN_FLIGHT // max(one_stage * blocks, 1), _DEEP), _DEEPEST)


def size_rings(kernel: Kernel, plan: Plan, rings: list[Ring], may_persist: bool) -> Registers | None:
    """Choose how many blocks share a multiprocessor, and each ring's slots. `None` if the rings cannot fit."""
    streams = [stream for ring in rings for transfer in ring.transfers for stream in transfer.streams]
    staged = {stream.load.result for stream in streams if stream.first_read is None}
    needed = occupancy.registers_needed(kernel.body, plan.num_warps, staged)
    replaced = [staging.buffer.producer for stream in streams for staging in stream.stagings]
    fixed = occupancy.allocated_bytes(kernel.body, replaced) + occupancy.scratch_bytes(kernel.body, plan)
    loops = list(kernel.walk((ir.For, ir.While)))
    fixed += sum(_copied_bytes(loop, plan) for loop in loops)
    stored = sum(byte_size(store.value) for store in kernel.walk(ir.DescriptorStore))
    repeats_stores = any(holds(loop, ir.DescriptorStore) for loop in loops)

    def fits(depth: int, cap: bool) -> bool:
        for ring in rings:
            ring.slots = 1 if ring.stages == 1 else min(ring.stages, depth) if cap else max(ring.stages, depth)
            ring.slots = ring.slots if may_persist else int(min(ring.slots, ring.fillings))
        # A store that comes last takes the slots that are by then idle.
        held = sum(ring.slots * ring.transfers[0].nbytes for ring in rings)
        return fixed + held + (min(stored, _STORE_ROOM) if repeats_stores or may_persist else 0) <= plan.shared_bytes

    products = list(kernel.walk(ir.WarpgroupMma))
    waits_for_arithmetic = any(holds(loop, ir.Math) and holds(loop, PRODUCTS) for loop in loops)
    # One block with large enough products keeps the tensor cores busy alone, and then has room for deeper rings.
    is_enough = not waits_for_arithmetic and any(op.result.type.count >= _SATURATING_TILE for op in products)
    slack = _ADDRESS_REGISTERS if waits_for_arithmetic else 0
    at_entry = max((_registers_at_entry(product, plan) for product in kernel.walk(PRODUCTS)), default=0)
    for blocks in range(1 if is_enough and may_persist else _MOST_BLOCKS, 0, -1):
        plan.blocks_per_multiprocessor = blocks
        registers = share_registers(plan.num_warps, blocks, needed, at_entry)
        has_registers = registers.consumer >= (needed + slack if blocks > 1 else min(needed, _ENOUGH_REGISTERS))
        has_registers &= registers.entry >= at_entry
        if has_registers and any(fits(depth, cap=False) for depth in range(_useful_depth(rings, blocks), 1, -1)):
            return None if waits_for_arithmetic and _is_crowded_out(plan, rings, needed) else registers
    deepest = max(ring.stages for ring in rings)
    return registers if has_registers and any(fits(depth, cap=True) for depth in range(deepest - 1, 1, -1)) else None
