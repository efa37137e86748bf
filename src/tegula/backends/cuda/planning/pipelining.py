"""Starts a loop's loads some iterations before they are used, in the warps that use them.

With `n` stages, iteration `i` waits for slot `i % n` and starts iteration `i + n - 1`'s `cp.async` or TMA.
Loads that cannot be copied, or for which that does not pay, run one iteration ahead into registers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tegula import ir
from tegula.backends.cuda.planning import occupancy
from tegula.backends.cuda.planning.coalescing import SMALLEST_COPY, footprint_of
from tegula.backends.cuda.planning.decisions import WARPGROUP, Plan
from tegula.backends.cuda.planning.hazards import Hazards, Pairs, is_global
from tegula.backends.cuda.planning.loops import PRODUCTS, Lookahead, carry, holds, only_accumulates, restrict
from tegula.backends.cuda.planning.staging import TileLoad, allocate_barriers, byte_size, entry
from tegula.backends.cuda.planning.streams import (
    Edits,
    Stream,
    advance,
    find_streams,
    first_write,
    slot_and_phase,
    start_bulk_loads,
)
from tegula.ir import Block, Builder, For, Kernel, Op, Value
from tegula.layouts.linear import WARP_SIZE
from tegula.passes.alignment import Alignments
from tegula.passes.cleanup.control_flow import count_trips

SHARED_MEMORY = "shared_memory"
"""The author's hint that a load should go through shared memory."""
_REDUCTION_STAGES = 4
_REDUCTION_ROOM = 3584  # Bytes for each warp that still let a multiprocessor hold all the warps that it can.
_MOST_PREFETCHED = 32  # Registers of each thread.
_MOST_UNROLLED = 8  # With no more, the assembler unrolls a light loop, and has four iterations' loads in flight.
_SATURATING_BYTES = 32 * 1024  # One iteration's loads then keep memory busy, and registers are better spent on warps.


def stages_of(loop: Op, plan: Plan) -> int:
    asked = loop.num_stages if isinstance(loop, For) else None
    return plan.options.num_stages if asked is None else asked


def pipeline_loads(kernel: Kernel, plan: Plan) -> None:
    _visit_loops(kernel, plan, _copy_ahead, lambda loop: stages_of(loop, plan) > 1)


def prefetch_loads(kernel: Kernel, plan: Plan) -> None:
    """A launch's `num_stages=1`, which asks to spare shared memory, does not stop this in a plain recurrence."""

    def is_allowed(loop: For) -> bool:
        return stages_of(loop, plan) > 1 or (
            loop.num_stages is None and _is_recurrence(loop) and not holds(loop, PRODUCTS)
        )

    _visit_loops(kernel, plan, _load_ahead, is_allowed)


def stage_hinted_loads(kernel: Kernel, plan: Plan) -> None:
    """Each starts where it stands, and is awaited at its first use or before the next effect."""
    alignments, room = Alignments(kernel), plan.shared_bytes // 2 - occupancy.allocated_bytes(kernel.body)
    for block in _own_blocks(kernel.body):
        hinted = [op for op in block.ops if isinstance(op, ir.Load) and SHARED_MEMORY in op.hints]
        edits = Edits(block)
        for stream in find_streams(block, [op for op in hinted if _can_copy(op, alignments, plan)], alignments):
            if (room := room - stream.nbytes) < 0:
                break
            start = edits.before(stream.place)
            buffer, zero = stream.allocate(start, 1), start.constant(0, ir.i32)
            _start_copy(start, stream.load, entry(start, buffer, zero), is_free=False)
            start.append(ir.AsyncCommit())
            effects = (at for at in range(stream.place, stream.first) if ir.has_effects(block.ops[at]))
            edits.before(next(effects, stream.first)).append(ir.AsyncWait(0))
            edits.read_from(stream, buffer, zero)
        edits.apply()


def _start_copy(builder: Builder, load: Op, slot: Value, is_free: bool) -> None:
    assert isinstance(load, ir.Load)
    copy = ir.AsyncCopy(slot, load.pointer, load.mask, load.cache, load.eviction, is_free)
    copy.location = load.location
    builder.append(copy)


class _Survey:
    """What is known of a kernel before any of its loops is changed."""

    def __init__(self, kernel: Kernel, plan: Plan) -> None:
        self.kernel, self.plan = kernel, plan
        self.alignments = Alignments(kernel)
        self._hazards = Hazards(kernel, plan)

    def is_streamed(self, load: TileLoad) -> bool:
        """Whether nothing else reads its array. A second pass would want the L1 cache, which copies skip."""
        others = [read for read in self._hazards.reads if read is not load]
        return getattr(load, "eviction", "") != "evict_last" and self._hazards.to_separate(load, others) is not None

    def choose(self, loop: For, loads: Sequence[TileLoad], may_speculate: bool) -> tuple[list[TileLoad], Pairs]:
        """The loads that can run early, less those that only give the others their addresses."""
        body = list(loop.body.walk())
        chosen: list[TileLoad] = []
        pairs: Pairs = []
        for load in reversed(loads):
            ahead = Lookahead(loop, [load, *chosen])
            reads = [load, *Block(ops=ahead.ops).walk(ir.Load)]
            needs = [self._hazards.to_hoist(read, body) for read in reads] if ahead.is_light else [None]
            if all(need == [] or (need and may_speculate) for need in needs):
                chosen.insert(0, load)
                pairs += [pair for need in needs for pair in need or ()]
        return chosen, pairs


def _visit_loops(
    kernel: Kernel,
    plan: Plan,
    change: Callable[[For, Builder, Builder, _Survey], None],
    is_allowed: Callable[[For], bool],
) -> None:
    """Offer each innermost loop to `change`, with builders for what goes before and after it."""
    loops = {
        loop: block
        for block in _own_blocks(kernel.body)
        for loop in block.ops
        if isinstance(loop, For) and loop is not plan.program_loop and is_allowed(loop)
        if count_trips(loop) not in (0, 1) and any(isinstance(op, TileLoad) for op in loop.body.ops)
        if not any(op.num_stages != 1 for op in loop.body.walk(For))
    }
    if not loops:
        return
    survey = _Survey(kernel, plan)
    for loop, block in loops.items():
        before, after = Builder(Block(), loop.location), Builder(Block(), loop.location)
        change(loop, before, after, survey)
        place = block.ops.index(loop)
        block.ops[place : place + 1] = [*before.block.ops, loop, *after.block.ops]


def _own_blocks(block: Block) -> list[Block]:
    """Those that the program's own warps run."""
    inner = [op.partitions[:1] if isinstance(op, ir.WarpSpecialize) else op.blocks for op in block.ops]
    return [block, *(found for blocks in inner for each in blocks for found in _own_blocks(each))]


def _can_copy(load: TileLoad, alignments: Alignments, plan: Plan) -> bool:
    """Through pointers, only a tile in which every thread would have a part."""
    is_large = byte_size(load.result) >= SMALLEST_COPY * plan.num_warps * WARP_SIZE
    return isinstance(load, ir.DescriptorLoad) or (is_large and _is_wide_enough(load, alignments))


def _is_wide_enough(load: ir.Load, alignments: Alignments) -> bool:
    if not (load.reads and is_global(load.pointer) and load.result.shape) or isinstance(
        load.result.element, ir.PointerType
    ):
        return False
    footprint = footprint_of(load, alignments)
    return footprint.vector * footprint.element_bytes >= SMALLEST_COPY


def _is_row_of_numbers(load: Op) -> bool:
    """Where such a row meets a product's operand or result, it is held many times over."""
    return isinstance(load, ir.Load) and len(load.result.shape) == 1 and load.result.element.is_float


def _copy_ahead(loop: For, before: Builder, after: Builder, survey: _Survey) -> None:
    plan, has_products = survey.plan, holds(loop, PRODUCTS)
    loads = [op for op in loop.body.ops if isinstance(op, TileLoad) and _can_copy(op, survey.alignments, plan)]
    if has_products and (loads or plan.num_warps <= WARPGROUP):  # A barrier is there anyway, or it costs little.
        rows = [op for op in loop.body.ops if isinstance(op, ir.Load) and _is_row_of_numbers(op)]
        wanted = {*loads, *(op for op in rows if _is_wide_enough(op, survey.alignments))}
        loads = [op for op in loop.body.ops if isinstance(op, TileLoad) and op in wanted]
    stages, is_asked = stages_of(loop, plan), has_products or loop.num_stages is not None
    if not is_asked and (
        asked := [op for op in loads if isinstance(op, ir.DescriptorLoad) or SHARED_MEMORY in op.hints]
    ):
        loads, is_asked = asked, True
    elif not is_asked:
        loads = [load for load in loads if survey.is_streamed(load)]
        fitting = _REDUCTION_ROOM * plan.num_warps // max(sum(byte_size(load.result) for load in loads), 1)
        stages = min(fitting, _REDUCTION_STAGES) if fitting > 2 and (count_trips(loop) or fitting) > 2 else 1
    loads, pairs = survey.choose(loop, loads, may_speculate=is_asked)
    streams = find_streams(loop.body, loads, survey.alignments)
    replaced = [staging.buffer.producer for stream in streams for staging in stream.stagings]
    beside = [value.producer for value in ir.captured_values(loop)] + list(loop.body.walk(ir.Allocate))
    if plan.has_producer:
        beside += survey.kernel.body.ops
    roots = {_allocation(op) for op in beside} - {None, *replaced}
    room = plan.shared_bytes - sum(byte_size(op.result) for op in roots if op) - 2 * occupancy.SMALL_BUFFERS
    slots = min(stages, room // max(sum(stream.nbytes for stream in streams), 1))
    if streams and slots > 1:
        plan.require_apart(pairs)
        plan.has_rings = True
        _Pipeline(loop, streams, slots, before).build(before, after)


def _allocation(op: Op | None) -> Op | None:
    while isinstance(op, ir.BufferPermute | ir.BufferReshape | ir.BufferIndex):
        op = op.buffer.producer
    return op if isinstance(op, ir.Allocate) else None


class _Pipeline:
    def __init__(self, loop: For, streams: list[Stream], slots: int, builder: Builder) -> None:
        self._loop, self._streams, self._slots = loop, streams, slots
        self._ahead = Lookahead(loop, [stream.load for stream in streams])
        self._rings = [stream.allocate(builder, slots) for stream in streams]
        self._has_copies = any(isinstance(stream.load, ir.Load) for stream in streams)
        has_bulk_loads = any(isinstance(stream.load, ir.DescriptorLoad) for stream in streams)
        self._barriers = allocate_barriers(builder, slots, 1) if has_bulk_loads else None

    def build(self, before: Builder, after: Builder) -> None:
        loop, slots, ops = self._loop, self._slots, self._loop.body.ops
        state = self._ahead.first_state(before)
        for slot in range(slots - 1):
            state = self._start(before, state, before.constant(slot, ir.i32), is_free=slot > 0)
        cursor, previous = (carry(loop, before.constant(number, ir.i32)) for number in (0, slots - 1))
        state = [carry(loop, value) for value in state]

        edits = Edits(loop.body)
        index, phase = slot_and_phase(edits.before(0), cursor, slots)
        following = advance(edits.before(0), cursor, slots)
        first = min(first_write(loop.body, 0, len(ops) - 1), *(stream.first for stream in self._streams))
        waiting = edits.before(first)
        if self._has_copies:
            waiting.append(ir.AsyncWait(slots - 2))
        if self._barriers is not None:
            waiting.append(ir.MBarrierWait(entry(waiting, self._barriers, index), phase, None, []))
        products = [op for op in ops if isinstance(op, ir.WarpgroupMma)]
        if products and all(isinstance(op.left.type, ir.BufferType) for op in products):
            # The last iteration's products may read the previous slot until this one's have been started.
            state = self._start(edits.after(len(ops) - 1), state, previous, is_free=False)
        else:
            if products and self._has_copies:
                waiting.append(ir.ProxyFence())  # So that this barrier also serves the products.
            waiting.append(ir.Barrier())
            starting = edits.after(first) if ops[first] in products else waiting
            state = self._start(starting, state, previous, is_free=True)
        for stream, ring in zip(self._streams, self._rings):
            edits.read_from(stream, ring, index)
        loop.body.yields += [following, index, *state]
        edits.apply()
        self._finish(after)

    def _start(self, builder: Builder, state: Sequence[Value], index: Value, is_free: bool) -> list[Value]:
        """Past the loop's end, a copy reads nothing and fills its idle slot with zeros."""

        def issue(loads: list[Op]) -> None:
            bulk: dict[Op, Value] = {}
            for load, ring in zip(loads, self._rings):
                slot = entry(builder, ring, index)
                if isinstance(load, ir.Load):
                    restrict(builder, load, state[0])
                    _start_copy(builder, load, slot, is_free)
                else:
                    bulk[load] = slot
            if self._has_copies:
                builder.append(ir.AsyncCommit())
            if self._barriers is not None:
                start_bulk_loads(builder, bulk, entry(builder, self._barriers, index), is_free, state[0])

        return self._ahead.step(builder, state, issue)

    def _finish(self, builder: Builder) -> None:
        if self._has_copies:
            builder.append(ir.AsyncWait(0))
        if self._barriers is not None:
            for slot in range(self._slots):
                builder.append(ir.MBarrierInvalidate(entry(builder, self._barriers, slot)))
        for ring in self._rings:
            builder.append(ir.KeepAlive(ring))


def _is_recurrence(loop: For) -> bool:
    """Whether it carries a state and stores at each step. Few programs run such a loop, so little hides its waits."""
    return holds(loop, ir.Store) and any(value.shape and value.element.is_float for value in loop.carried)


def _load_ahead(loop: For, before: Builder, after: Builder, survey: _Survey) -> None:
    threads, room = survey.plan.num_warps * WARP_SIZE, _MOST_PREFETCHED
    has_products = holds(loop, PRODUCTS)
    loads: list[TileLoad] = []
    for op in loop.body.ops:
        if isinstance(op, ir.Load) and op.reads and not (has_products and _is_row_of_numbers(op)):
            vector = footprint_of(op, survey.alignments).vector if op.result.shape else 1
            registers = -(-op.result.type.count // (threads * vector)) * -(-op.result.element.size * vector // 4)
            if has_products and vector == 1 < len(op.result.shape):
                registers *= 2  # Each element has an offset of its own too, and the accumulator leaves little room.
            if registers <= room:
                loads.append(op)
                room -= registers
    is_unrolled = only_accumulates(loop) and _MOST_PREFETCHED - room <= _MOST_UNROLLED
    is_saturating = not has_products and sum(byte_size(load.result) for load in loads) >= _SATURATING_BYTES
    is_crowded = occupancy.registers_needed(loop.body, survey.plan.num_warps) > occupancy.most_registers(threads)
    if (is_unrolled or is_saturating or (is_crowded and not has_products)) and loop.num_stages is None:
        return
    may_speculate = has_products or loop.num_stages is not None or _is_recurrence(loop)
    loads, pairs = survey.choose(loop, loads, may_speculate)
    if not loads:
        return
    survey.plan.require_apart(pairs)
    ahead = Lookahead(loop, loads)

    def fetch(builder: Builder, state: Sequence[Value]) -> list[Value]:
        tiles: list[Value] = []

        def issue(twins: list[Op]) -> None:
            for twin in twins:
                assert isinstance(twin, ir.Load)
                restrict(builder, twin, state[0])
                tiles.extend(builder.append(twin))

        following = ahead.step(builder, state, issue)
        return tiles + following

    names = [carry(loop, value) for value in fetch(before, ahead.first_state(before))]
    top = Builder(Block(), loop.location)
    loop.body.yields += fetch(top, names[len(loads) :])
    loop.body.ops = top.block.ops + [op for op in loop.body.ops if op not in loads]
    ir.replace_uses(loop.body, {load.result: name for load, name in zip(loads, names)})
