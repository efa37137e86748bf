"""Sends loads and stores through buffers in the scratchpad, and schedules their transfers.

A transfer starts where its access stood. An inbound one is awaited at the first use of its tile, or before the next
write to memory; an outbound one before the next access to memory. A double-buffered load starts an iteration early:

    for ...:
        if not started:  start(this tile, buffer[parity])
        started = there is a next tile, it is a box, and this iteration writes elsewhere
        if started:      start(next tile, buffer[1 - parity])
        ...
        wait(buffer[parity])
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tegula import ir
from tegula.backends.cpu.loops.ops import Call, Reserve
from tegula.backends.scratchpad import costs, interface
from tegula.backends.scratchpad.boxes import Access, Box, BoxRecipe
from tegula.backends.scratchpad.lookahead import Lookahead
from tegula.backends.scratchpad.planning import Plan, is_global
from tegula.ir import Builder, Value, i1, i32, i64


class Slot(NamedTuple):
    buffer: Value
    tag: Value | None = None


class Prefetch(NamedTuple):
    """Where a double-buffered load finds this iteration's tile, and whether that is already on its way."""

    slot: Slot
    is_started: Value
    start_next: Callable[[], None]


@dataclass
class Pending:
    """A copy whose wait, and for a load whose read of the buffer, has yet to be placed."""

    access: Access
    slot: Slot
    own_tag: int | None  # To give back.


def stage_accesses(kernel: ir.Kernel, plan: Plan) -> None:
    dma = plan.policy.hardware.dma
    _BlockStager(kernel.body, plan, list(reversed(range(dma.tags if dma else 0)))).run({})
    ops, kernel.body.ops = kernel.body.ops, []
    builder = Builder(kernel.body, kernel.location)
    _call(builder, interface.MODEL_BEGIN, builder.emit(Reserve(ir.u8, 0, lasting=True)))
    kernel.body.ops += ops
    _call(builder, interface.MODEL_END)


def _call(builder: Builder, name: str, *arguments: Value | int) -> None:
    builder.append(Call(name, [each if isinstance(each, Value) else builder.constant(each, i64) for each in arguments]))


def _branch(
    builder: Builder, condition: Value, then: Callable[[], None], otherwise: Callable[[], None] | None = None
) -> None:
    blocks = ir.Block(), ir.Block()
    for block, build in zip(blocks, (then, otherwise)):
        if build:
            with builder.inside(block):
                build()
    builder.append(ir.If(condition, *blocks))


def _touches_memory(op: ir.Op) -> bool:
    return not op.pure and not isinstance(op, ir.Barrier)


class _BlockStager:
    def __init__(self, block: ir.Block, plan: Plan, free_tags: list[int]) -> None:
        self._block, self._plan, self._free_tags = block, plan, free_tags
        self._hardware = plan.policy.hardware
        self._ops, block.ops = block.ops, []
        self.builder = Builder(block)
        self._pending: list[Pending] = []
        self._cycles = self._bytes = 0  # Of work that the model has yet to be told about.
        self._quiet_from = 0  # The ops from here on have no effects.

    def run(self, prefetches: dict[ir.Op, Prefetch]) -> None:
        for op in self._ops:
            self.builder.location = op.location
            self._finish_before(op)
            if op in prefetches:
                self._continue_load(op, prefetches[op])
            elif op in self._plan.copies:
                assert isinstance(op, Access)
                (self._begin_load if isinstance(op, ir.Load) else self._begin_store)(op)
            else:
                self._keep(op)
        self._finish(lambda pending: True)
        self._report_work()

    # The model

    def _report_work(self) -> None:
        if self._cycles:
            _call(self.builder, interface.MODEL_WORK, self._cycles, self._bytes)
        self._cycles = self._bytes = 0

    def _note_effect(self) -> None:
        self._quiet_from = len(self._block.ops)

    def _touch(self, access: Access, buffer: Value, *, writes: bool) -> None:
        size = access.pointer.type.count * access.pointer.type.pointee.size
        _call(self.builder, interface.MODEL_TOUCH, buffer, size, writes)

    # Buffers and transfers

    def _reserve(self, access: Access, count: int = 1) -> Value:
        return self.builder.emit(Reserve(access.pointer.type.pointee, count * access.pointer.type.count))

    def _lanes(self, access: Access, buffer: Value) -> Value:
        """Where each lane of an access lies in its buffer."""
        builder, shape, box = self.builder, access.pointer.shape, self._plan.box_of(access)
        pointers = builder.broadcast(buffer, shape)
        for axis, side in enumerate(shape):
            step = math.prod(shape[axis + 1 :]) if box is None else 1 if axis == box.inner else box.row_length
            offsets = builder.spread(builder.binary("mul", builder.emit(ir.Arange(0, side)), step), axis, shape)
            pointers = builder.emit(ir.AddPointer(pointers, offsets))
        return pointers

    def _take_tag(self, access: Access) -> int | None:
        if self._plan.box_of(access) is None:
            return None
        if not self._free_tags:
            self._finish(lambda pending: True)
        if not self._free_tags:
            self._plan.copies[access].box = None
            self._plan.remarks[access] = "plain copy: every DMA tag is taken"
        return self._free_tags.pop() if self._free_tags else None

    def _start(self, access: Access, recipe: BoxRecipe, box: Box, slot: Slot) -> None:
        builder, size = self.builder, access.pointer.type.pointee.size
        assert self._hardware.dma and slot.tag
        near = builder.emit(ir.AddPointer(slot.buffer, box.place)), recipe.row_length * size
        far = box.first, builder.binary("mul", box.stride, size)
        (to, to_stride), (source, source_stride) = (near, far) if isinstance(access, ir.Load) else (far, near)
        row_bytes = builder.binary("mul", box.length, size)
        arguments = self._hardware.dma.tag_space, slot.tag, to, source, row_bytes, box.rows, to_stride, source_stride
        is_live = builder.compare("gt", builder.binary("min", box.rows, box.length), 0)
        _branch(builder, is_live, lambda: _call(builder, interface.DMA_START, *arguments))

    def _copy_plainly(self, access: Access, buffer: Value) -> None:
        builder, near, is_load = self.builder, self._lanes(access, buffer), isinstance(access, ir.Load)
        self._touch(access, buffer, writes=is_load)
        if is_load:  # The whole buffer is filled, so that the lowering need not mask the store.
            builder.append(ir.Store(near, builder.emit(ir.Load(access.pointer, access.mask))))
        else:
            builder.append(ir.Store(access.pointer, builder.emit(ir.Load(near)), access.mask))
        _call(builder, interface.MODEL_WORK, *costs.access_cost(access.pointer))

    def _copy(self, access: Access, slot: Slot) -> None:
        recipe = self._plan.box_of(access)
        if recipe is None:
            self._copy_plainly(access, slot.buffer)
            return
        box = recipe.build(self.builder)
        _branch(
            self.builder,
            box.is_box,
            lambda: self._start(access, recipe, box, slot),
            lambda: self._copy_plainly(access, slot.buffer),
        )

    def _begin(self, access: Access, buffer: Value, tag: int | None) -> None:
        self._report_work()
        slot = Slot(buffer, None if tag is None else self.builder.constant(tag, i64))
        self._copy(access, slot)
        self._pending.append(Pending(access, slot, tag))
        self._note_effect()

    def _begin_load(self, load: Access) -> None:
        tag = self._take_tag(load)
        self._begin(load, self._reserve(load), tag)

    def _continue_load(self, load: ir.Op, prefetch: Prefetch) -> None:
        assert isinstance(load, ir.Load)
        self._report_work()
        _branch(self.builder, prefetch.is_started, lambda: None, lambda: self._copy(load, prefetch.slot))
        prefetch.start_next()
        self._pending.append(Pending(load, prefetch.slot, None))
        self._note_effect()

    def _begin_store(self, store: Access) -> None:
        assert isinstance(store, ir.Store)
        tag = self._take_tag(store)
        # The buffer is claimed before the value is computed, which can then go straight into it.
        with self.builder.inside(ir.Block()) as claim:
            buffer = self._reserve(store)
            self._touch(store, buffer, writes=True)
        self._block.ops[self._quiet_from : self._quiet_from] = claim.ops
        self.builder.append(ir.Store(self._lanes(store, buffer), store.value, store.mask))
        self._begin(store, buffer, tag)

    def _finish(self, is_due: Callable[[Pending], bool]) -> None:
        due = [pending for pending in self._pending if is_due(pending)]
        if not due:
            return
        self._pending = [pending for pending in self._pending if not is_due(pending)]
        self._report_work()
        for pending in due:
            if self._hardware.dma and pending.slot.tag:
                _call(self.builder, interface.DMA_WAIT, self._hardware.dma.tag_space, pending.slot.tag)
            self._touch(pending.access, pending.slot.buffer, writes=False)  # It also keeps the buffer until now.
            self._free_tags += [] if pending.own_tag is None else [pending.own_tag]
        self._note_effect()
        for pending in due:
            if isinstance(load := pending.access, ir.Load):
                read = ir.Load(self._lanes(load, pending.slot.buffer), load.mask, load.other)
                read.location, read.results = load.location, load.results
                load.result.producer = read
                self._block.ops.append(read)

    def _finish_before(self, op: ir.Op) -> None:
        if self._pending:
            used, writes = {*op.operands, *ir.captured_values(op)}, _touches_memory(op) and ir.has_effects(op)
            self._finish(
                lambda pending: (
                    (writes or pending.access.result in used)
                    if isinstance(pending.access, ir.Load)
                    else _touches_memory(op)
                )
            )

    # Other ops

    def _keep(self, op: ir.Op) -> None:
        if isinstance(op, ir.For | ir.While | ir.If):
            self._report_work()
            if isinstance(op, ir.For):
                self._stage_loop(op)
                return
            for block in op.blocks:
                _BlockStager(block, self._plan, self._free_tags).run({})
        elif isinstance(op, ir.Load | ir.Store | ir.Atomic | ir.AtomicCas) and is_global(op.pointer):
            cycles, size = costs.access_cost(op.pointer)
            self._cycles, self._bytes = self._cycles + cycles, self._bytes + size
        self._cycles += costs.compute_cycles(op, self._hardware)
        self._block.ops.append(op)
        if not (op.pure or op.reads):
            self._note_effect()

    def _stage_loop(self, loop: ir.For) -> None:
        loads, tags = [], []
        for op in loop.body.ops:
            if isinstance(op, ir.Load) and op in self._plan.copies and self._plan.copies[op].double_buffered:
                if len(self._free_tags) > 2:  # One stays free for the loop's other transfers.
                    loads.append(op)
                    tags.append((self._free_tags.pop(), self._free_tags.pop()))
                else:
                    self._plan.remarks[op] = "DMA, one buffer: too few DMA tags are free"
        buffers = [self._reserve(load, 2) for load in loads]
        stores = [box for op in loop.body.ops if isinstance(op, ir.Store) and (box := self._plan.box_of(op))]
        lookahead = Lookahead(loop) if loads else None
        body = _BlockStager(loop.body, self._plan, self._free_tags)
        body.builder.location = loop.location
        body.run(
            body._prepare_prefetches(loop, lookahead, list(zip(loads, buffers, tags)), stores) if lookahead else {}
        )
        self._free_tags += [tag for pair in tags for tag in pair]

        added = loop.carried[len(loop.initial) :]
        loop.initial += [self.builder.constant(0, value.dtype) for value in added]
        loop.results += tuple(Value(value.type, loop) for value in added)
        self._block.ops.append(loop)
        self._note_effect()

    def _prepare_prefetches(
        self,
        loop: ir.For,
        lookahead: Lookahead,
        loads: list[tuple[ir.Load, Value, tuple[int, int]]],
        stores: list[BoxRecipe],
    ) -> dict[ir.Op, Prefetch]:
        """At the top of a loop's body, work out both slots of each load and whether the next tile may start."""
        builder = self.builder

        def carry(dtype: ir.DType) -> Value:
            loop.body.arguments.append(Value(ir.TileType(dtype)))
            return loop.body.arguments[-1]

        now, following = lookahead.build(builder)
        written = [recipe.build(builder, lambda value: now.get(value, value)) for recipe in stores]
        may_start, parity = lookahead.has_next(builder), carry(i32)
        for box in written:
            may_start = builder.binary("and", may_start, box.is_box)
        parities = parity, builder.binary("xor", parity, 1)
        loop.body.yields.append(parities[1])

        def prepare(load: ir.Load, buffer: Value, tags: tuple[int, int]) -> Prefetch:
            this, other = (
                Slot(
                    builder.emit(ir.AddPointer(buffer, builder.binary("mul", half, load.result.type.count))),
                    builder.select(builder.cast(half, i1), builder.constant(tags[1], i64), tags[0]),
                )
                for half in parities
            )
            recipe = self._plan.box_of(load)
            assert recipe
            upcoming = recipe.build(builder, lambda value: following.get(value, value))
            starts = builder.binary("and", may_start, upcoming.is_box)
            for box in written:
                before, after = (
                    builder.compare("le", box.high, upcoming.low),
                    builder.compare("ge", box.low, upcoming.high),
                )
                starts = builder.binary("and", starts, builder.binary("or", before, after))
            loop.body.yields.append(starts)
            return Prefetch(
                this, carry(i1), lambda: _branch(builder, starts, lambda: self._start(load, recipe, upcoming, other))
            )

        prefetches: dict[ir.Op, Prefetch] = {load: prepare(load, *rest) for load, *rest in loads}
        self._note_effect()
        return prefetches
