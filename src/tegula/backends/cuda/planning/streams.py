"""Loads that arrive in a ring of shared-memory slots: which are worth it, and how their users come to read a slot."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tegula import ir
from tegula.backends.cuda.planning.loops import PRODUCTS, holds, inputs_of
from tegula.backends.cuda.planning.staging import STAGING, TileLoad, allocate, byte_size, entry, staged_layout
from tegula.ir import Block, Builder, Op, Value
from tegula.ir.ops.buffers import View
from tegula.layouts import SharedLayout
from tegula.passes.alignment import Alignments


@dataclass(eq=False)
class Stream:
    """A load, and the places in its block (indices of ops) at which its tile is needed."""

    load: TileLoad
    layout: SharedLayout
    place: int
    stagings: list[ir.BufferStore] = field(default_factory=list)  # Copies to a buffer for which the slot can stand.
    first_read: int | None = None  # Where it is first wanted in registers.
    first: int = 0
    last: int = 0

    @property
    def nbytes(self) -> int:
        return byte_size(self.load.result)

    def allocate(self, builder: Builder, slots: int) -> Value:
        tile = self.load.result
        return allocate(builder, tile.element, (slots, *tile.shape), self.layout)


def has_filler(load: TileLoad) -> bool:
    """Whether masked-off lanes read as anything but the zeros that a copy leaves."""
    if not isinstance(load, ir.Load) or load.mask is None or load.other is None:
        return False
    other = load.other
    while isinstance(other.producer, ir.Cast | ir.Splat):
        other = other.producer.source
    return repr(ir.constant_of(other)) not in ("0", "0.0")


def find_streams(block: Block, loads: Sequence[TileLoad], alignments: Alignments) -> list[Stream]:
    places: defaultdict[Value, list[int]] = defaultdict(list)
    for place, op in enumerate(block.ops):
        for value in inputs_of(op):
            places[value].append(place)
    for value in block.yields:
        places[value].append(len(block.ops))

    def reads_of(buffer: Value) -> list[int]:
        found = []
        for place in places[buffer]:
            op = block.ops[place]
            found += reads_of(op.result) if isinstance(op, View) else [] if isinstance(op, ir.BufferStore) else [place]
        return found

    streams = []
    for load in loads:
        stream = Stream(load, staged_layout(load, alignments), block.ops.index(load))
        needs: list[int] = []
        for place in places[load.result]:
            user = block.ops[place] if place < len(block.ops) else None
            is_staging = user is not None and STAGING in user.hints and not has_filler(load)
            if isinstance(user, ir.BufferStore) and is_staging and user.buffer.type.layout == stream.layout:
                stream.stagings.append(user)
                needs += reads_of(user.buffer)
            elif stream.first_read is None:
                stream.first_read = place
                needs.append(place - 1 if place == len(block.ops) else place)
        stream.first, stream.last = min(needs, default=stream.place), max(needs, default=stream.place)
        streams.append(stream)
    return streams


def first_write(block: Block, start: int, stop: int) -> int:
    """The place of the first op from `start` on that may write global memory, or else `stop`.

    A copy is awaited there at the latest, since the write may change what it reads.
    """
    writes = (ir.Store, ir.Atomic, ir.AtomicCas, ir.DescriptorStore)
    return next((place for place in range(start, stop) if holds(block.ops[place], writes)), stop)


class Edits:
    """Changes to a block, by the places that its ops had when this was made."""

    def __init__(self, block: Block) -> None:
        self._block, self._ops = block, list(block.ops)
        self._before: defaultdict[Op, Block] = defaultdict(Block)
        self._after: defaultdict[Op, Block] = defaultdict(Block)
        self._removed: set[Op | None] = set()
        self._replacements: dict[Value, Value] = {}

    def before(self, place: int) -> Builder:
        return Builder(self._before[self._ops[place]], self._ops[place].location)

    def after(self, place: int) -> Builder:
        return Builder(self._after[self._ops[place]], self._ops[place].location)

    def read_from(self, stream: Stream, ring: Value, index: Value) -> None:
        """Let the users of a load take a slot instead. Any wait for the slot must be in place already."""
        load = stream.load
        slot = entry(self.before(stream.place), ring, index)
        self._removed.add(load)
        for staging in stream.stagings:
            self._removed.update((staging, staging.buffer.producer))
            self._replacements[staging.buffer] = slot
        if stream.first_read is not None:
            builder = self.before(min(stream.first_read, len(self._ops) - 1))
            tile = builder.emit(ir.BufferLoad(slot))
            if isinstance(load, ir.Load) and load.mask and load.other and has_filler(load):
                tile = builder.select(load.mask, tile, load.other)
            self._replacements[load.result] = tile

    def apply(self) -> None:
        if not self._before and not self._after:
            return
        ops: list[Op] = []
        for op in self._block.ops:
            ops += self._before[op].ops + ([] if op in self._removed else [op]) + self._after[op].ops
        self._block.ops = ops
        ir.replace_uses(self._block, self._replacements)


def feeding_products(block: Block) -> set[Value]:
    """The tiles from which the operands of the block's products are computed, short of the loads among them."""
    staged = {op.buffer: op.value for op in block.walk(ir.BufferStore)}
    pending = [operand for op in block.walk(PRODUCTS) for operand in op.operands[:2]]
    found: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in found and value.shape:
            found.add(value)
            op = value.producer
            if value in staged:
                pending.append(staged[value])
            elif op is not None and (op.pure or isinstance(op, ir.BufferLoad)) and not isinstance(op, PRODUCTS):
                pending += op.operands
    return found


def slot_and_phase(builder: Builder, cursor: Value, slots: int) -> tuple[Value, Value]:
    """A cursor (`i32`) has a ring's slot in its low bits, and the number of finished laps above them."""
    bits = (slots - 1).bit_length()
    laps = builder.binary("shr", cursor, bits)
    return builder.binary("and", cursor, (1 << bits) - 1), builder.binary("and", laps, 1)


def advance(builder: Builder, cursor: Value, slots: int) -> Value:
    unused = (1 << (slots - 1).bit_length()) - slots
    following = builder.binary("add", cursor, 1)
    if not unused:
        return following
    is_last = builder.compare("eq", slot_and_phase(builder, cursor, slots)[0], slots - 1)
    return builder.select(is_last, builder.binary("add", following, unused), following)


def can_hold_two(release: Op) -> bool:
    """Whether the op hands back a slot, and may wait with that until the ring's next one is full."""
    slot = release.barrier.producer if isinstance(release, ir.MBarrierArrive) else None
    return isinstance(slot, ir.BufferIndex) and slot.buffer.shape[0] > 1


def start_bulk_loads(
    builder: Builder, slots: Mapping[Op, Value], barrier: Value, is_free: bool, predicate: Value | None = None
) -> None:
    """Start each descriptor load into its slot, and let one phase of `barrier` wait for them all."""
    builder.append(ir.MBarrierExpect(barrier, sum(map(byte_size, slots.values())), predicate))
    for load, slot in slots.items():
        assert isinstance(load, ir.DescriptorLoad)
        copy = ir.BulkLoad(load.descriptor, load.offsets, slot, barrier, predicate, is_free=is_free)
        copy.location = load.location
        builder.append(copy)
