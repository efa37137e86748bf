"""Gives a kernel's TMA loads to a producer warp of their own.

The producer is a copy of the kernel with everything removed that its loads do not need, so it follows any control flow,
and runs as far ahead as the rings allow. The consumers wait for a slot's "full" barrier and arrive at its "empty" one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from tegula import ir
from tegula.backends.cuda.planning.decisions import Plan
from tegula.backends.cuda.planning.hazards import Hazards, Pairs
from tegula.backends.cuda.planning.loops import PRODUCTS, carry, holds
from tegula.backends.cuda.planning.persistence import choose_dealing, loop_over_programs
from tegula.backends.cuda.planning.pipelining import stages_of
from tegula.backends.cuda.planning.rings import PRODUCER_REGISTERS, Ring, Transfer, form_rings, size_rings
from tegula.backends.cuda.planning.staging import allocate_barriers, entry
from tegula.backends.cuda.planning.streams import (
    Edits,
    Stream,
    advance,
    find_streams,
    first_write,
    slot_and_phase,
    start_bulk_loads,
)
from tegula.ir import Block, Builder, DescriptorLoad, Kernel, Op, Value
from tegula.passes.alignment import Alignments
from tegula.passes.cleanup import remove_dead_ops
from tegula.passes.cleanup.control_flow import count_trips

_LARGEST_PRODUCER_TILE = 256
_MOST_WARPS = 16


def specialize_warps(kernel: Kernel, plan: Plan) -> None:
    loops = [loop for loop in kernel.walk((ir.For, ir.While)) if stages_of(loop, plan) > 1]
    if not any(holds(loop, PRODUCTS) and holds(loop, DescriptorLoad) for loop in loops) or plan.num_warps > _MOST_WARPS:
        return
    if not plan.is_hopper or plan.options.maxnreg or (pairs := _find_independence(kernel, plan)) is None:
        return
    rings = form_rings(_find_transfers(kernel, plan))
    dealing = choose_dealing(kernel, plan)
    if (registers := size_rings(kernel, plan, rings, dealing is not None)) is None:
        plan.blocks_per_multiprocessor = 1
        return
    plan.require_apart(pairs)
    plan.has_producer = plan.has_rings = True
    plan.registers, plan.consumer_registers = registers
    if dealing:
        loop_over_programs(kernel, plan, dealing)
        sized, rings = rings, form_rings(_find_transfers(kernel, plan))  # The loads have new places.
        for ring, old in zip(rings, sized, strict=True):
            ring.slots = old.slots

    consumer, kernel.body = kernel.body, Block(kernel.body.arguments)
    consumer.arguments = []
    builder = Builder(kernel.body, kernel.location)
    for ring in rings:
        ring.buffers = [stream.allocate(builder, ring.slots) for stream in ring.transfers[0].streams]
        ring.barriers = [allocate_barriers(builder, ring.slots, 1) for _ in range(2)]
    producer = _build_producer(consumer, rings)
    _rewrite_consumer(consumer, rings)
    trade = (PRODUCER_REGISTERS,) if registers.consumer > registers.entry else ()
    builder.append(ir.WarpSpecialize([consumer, producer], (1,), trade))


def _strip(body: Block, keep: Callable[[Op], bool]) -> bool:
    """Leave only the ops to `keep` and what they need. Fails if they need the result of another effect."""
    lost: set[Value] = set()
    for block in list(ir.blocks_within(body)):
        dropped = {op for op in block.ops if not (keep(op) or op.pure or op.reads or op.block_fields)}
        lost.update(result for op in dropped for result in op.results)
        block.ops = [op for op in block.ops if op not in dropped]
    for value in lost:
        value.producer = None
    remove_dead_ops(Kernel("", [], body))
    return lost.isdisjoint(ir.find_users(body))


def _find_independence(kernel: Kernel, plan: Plan) -> Pairs | None:
    """What lets another warp run the descriptor loads, and those that give their addresses, at its own pace."""
    trial = ir.clone_block(kernel.body, mapping := dict[Value, Value]())
    originals = {twin: value for value, twin in mapping.items()}

    def mark(op: Op, builder: Builder) -> None:
        if isinstance(op, DescriptorLoad):
            builder.append(marker := ir.Print("", op.operands))
            markers.add(marker)

    markers: set[Op] = set()
    ir.rewrite(trial, mark)
    if not _strip(trial, markers.__contains__):
        return None
    hazards = Hazards(kernel, plan)
    needs = [hazards.to_hoist(load) for load in kernel.walk(DescriptorLoad)]
    for op in trial.walk():
        is_large = any(isinstance(v.type, ir.TileType) and v.type.count > _LARGEST_PRODUCER_TILE for v in op.results)
        if is_large or isinstance(op, DescriptorLoad):
            return None
        if isinstance(op, ir.Load) and (load := originals[op.result].producer):
            needs += [hazards.to_hoist(load), hazards.to_separate(load, hazards.writes)]
    return None if None in needs else [pair for need in needs for pair in need or ()]


def _find_transfers(kernel: Kernel, plan: Plan) -> list[Transfer]:
    alignments = Alignments(kernel)
    order = list(kernel.walk())
    position = {op: at for at, op in enumerate(order)}
    transfers = []

    def visit(block: Block, stages: int, repeats: int | None) -> None:
        together: defaultdict[object, list[Stream]] = defaultdict(list)
        loads = [op for op in block.ops if isinstance(op, DescriptorLoad)]
        for stream in find_streams(block, loads, alignments) if loads else ():
            stream.first = first_write(block, stream.place, stream.first)
            together[stream.first, stream.last].append(stream)
        for streams in together.values():
            last = block.ops[streams[0].last]
            span = range(position[streams[0].load], max(position[op] for op in Block(ops=[last]).walk()) + 1)
            is_long_lived = holds(last, (ir.For, ir.While))
            transfers.append(Transfer(block, streams, span, 1 if is_long_lived else stages, repeats))
        for op in block.ops:
            for inner in op.blocks:
                if isinstance(op, ir.For | ir.While):
                    trips = count_trips(op) if isinstance(op, ir.For) else None
                    visit(inner, stages_of(op, plan), repeats and trips and repeats * trips)
                else:
                    visit(inner, stages, repeats)

    visit(kernel.body, 1, 1)
    return transfers


def _thread_cursors(body: Block, uses: dict[Op, Ring]) -> dict[Op, Value]:
    """Move each ring's cursor through all control flow, and give its value at each op that uses the ring."""
    cursors: dict[Op, Value] = {}

    def visit(block: Block, state: dict[Ring, Value]) -> dict[Ring, Value]:
        ops, block.ops = block.ops, []
        builder, state = Builder(block), dict(state)
        for op in ops:
            builder.location = op.location
            inside = list(dict.fromkeys(uses[each] for inner in op.blocks for each in inner.walk() if each in uses))
            if ring := uses.get(op):
                cursors[op], state[ring] = state[ring], advance(builder, state[ring], ring.slots)
            elif isinstance(op, ir.If):
                for inner in op.blocks:
                    final = visit(inner, state)
                    inner.yields += [final[ring] for ring in inside]
                op.results = (*op.results, *(Value(ir.TileType(ir.i32), op) for _ in inside))
            elif isinstance(op, ir.For | ir.While):
                final = visit(op.body, {ring: carry(op, state[ring]) for ring in inside})
                op.body.yields += [final[ring] for ring in inside]
            state.update(zip(reversed(inside), reversed(op.results)))
            block.ops.append(op)
        return state

    opening = Builder(Block())
    visit(body, dict.fromkeys(uses.values(), opening.constant(0, ir.i32)))
    body.ops[:0] = opening.block.ops
    return cursors


def _build_producer(body: Block, rings: Sequence[Ring]) -> Block:
    mapping: dict[Value, Value] = {}
    producer = ir.clone_block(body, mapping)
    groups: dict[Op, tuple[Ring, list[Op]]] = {}
    for ring in rings:
        for transfer in ring.transfers:
            loads = [op for stream in transfer.streams if (op := mapping[stream.load.result].producer)]
            groups[loads[-1]] = ring, loads
    cursors = _thread_cursors(producer, {op: ring for op, (ring, _) in groups.items()})
    added: set[Op] = set()

    def fill(op: Op, builder: Builder) -> None:
        if op in groups:
            (ring, loads), start = groups[op], len(builder.block.ops)
            index, phase = slot_and_phase(builder, cursors[op], ring.slots)
            full, empty = (entry(builder, barriers, index) for barriers in ring.barriers)
            builder.append(ir.MBarrierWait(empty, builder.binary("xor", phase, 1), None, []))
            slots = {load: entry(builder, buffer, index) for load, buffer in zip(loads, ring.buffers)}
            start_bulk_loads(builder, slots, full, is_free=True)
            added.update(builder.block.ops[start:])

    ir.rewrite(producer, fill)
    _strip(producer, added.__contains__)
    return producer


def _rewrite_consumer(body: Block, rings: Sequence[Ring]) -> None:
    transfers = [(ring, transfer) for ring in rings for transfer in ring.transfers]
    edits = {transfer.block: Edits(transfer.block) for _, transfer in transfers}
    cursors = _thread_cursors(body, {transfer.streams[0].load: ring for ring, transfer in transfers})
    indices: dict[Transfer, Value] = {}
    for ring, transfer in transfers:
        edit, stream = edits[transfer.block], transfer.streams[0]
        start = edit.before(stream.place)
        indices[transfer], phase = slot_and_phase(start, cursors[stream.load], ring.slots)
        full, empty = (entry(start, barriers, indices[transfer]) for barriers in ring.barriers)
        edit.before(stream.first).append(ir.MBarrierWait(full, phase, None, []))
        if any(each.first_read is not None for each in transfer.streams):
            # An arrival can overtake the plain reads before it, and the next copy would then overwrite their data.
            edit.after(stream.last).append(ir.ProxyFence())
        edit.after(stream.last).append(ir.MBarrierArrive(empty))
    for ring, transfer in transfers:
        for stream, buffer in zip(transfer.streams, ring.buffers):
            edits[transfer.block].read_from(stream, buffer, indices[transfer])
    for edit in edits.values():
        edit.apply()
