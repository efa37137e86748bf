"""Sends loads and stores through buffers in the scratchpad, and places each transfer's wait as late as it can be.

A transfer starts where its access stood. An inbound one is awaited at the first use of its tile, or before the next
write to memory; an outbound one before the next access to memory.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tegula import ir
from tegula.backends.cpu.loops.ops import Reserve
from tegula.backends.scratchpad import costs, interface
from tegula.backends.scratchpad.boxes import Access
from tegula.backends.scratchpad.double_buffering import DoubleBuffer, Prefetch, prepare_prefetches
from tegula.backends.scratchpad.planning import Plan, is_global
from tegula.backends.scratchpad.transfers import Slot, TransferBuilder
from tegula.ir import Value, i64


@dataclass(eq=False)
class Pending:
    """A copy whose wait, and for a load whose read of the buffer, has yet to be placed."""

    access: Access
    slot: Slot
    own_tag: int | None = None  # To give back.


def stage_accesses(kernel: ir.Kernel, plan: Plan) -> None:
    dma = plan.policy.hardware.dma
    _BlockStager(kernel.body, plan, list(reversed(range(dma.tags if dma else 0)))).run({})
    ops, kernel.body.ops = kernel.body.ops, []
    builder = TransferBuilder(kernel.body, plan)
    builder.call(interface.MODEL_BEGIN, builder.emit(Reserve(ir.u8, 0, lasting=True)))
    kernel.body.ops += ops
    builder.call(interface.MODEL_END)


class _BlockStager:
    def __init__(self, block: ir.Block, plan: Plan, free_tags: list[int]) -> None:
        self._block, self._plan, self._free_tags = block, plan, free_tags
        self._builder = TransferBuilder(block, plan)
        self._pending: list[Pending] = []
        self._cycles = self._bytes = 0  # Of work that the model has yet to be told about.
        self._quiet_from = 0  # The ops from here on have no effects.

    def run(self, prefetches: Mapping[ir.Op, Prefetch]) -> None:
        ops, self._block.ops = self._block.ops, []
        for op in ops:
            self._builder.location = op.location
            self._finish(self._due_before(op))
            if prefetch := prefetches.get(op):
                self._report_work()
                prefetch.advance(self._builder)
                self._pending.append(Pending(prefetch.load, prefetch.slot))
            elif isinstance(op, Access) and op in self._plan.copies:
                self._begin(op)
            else:
                self._keep(op)
            if self._block.ops[-1] is not op or not (op.pure or op.reads):
                self._quiet_from = len(self._block.ops)
        self._finish(self._pending)
        self._report_work()

    def _report_work(self) -> None:
        if self._cycles:
            self._builder.call(interface.MODEL_WORK, self._cycles, self._bytes)
        self._cycles = self._bytes = 0

    # Starting

    def _take_tag(self, access: Access) -> int | None:
        if self._plan.box_of(access) is None:
            return None
        if not self._free_tags:
            self._finish(self._pending)
        if self._free_tags:
            return self._free_tags.pop()
        self._plan.copies[access].box = None
        self._plan.remarks[access] = "plain copy: every DMA tag is taken"
        return None

    def _fill_buffer(self, store: ir.Store) -> Value:
        """The buffer is claimed before the value is computed, which can then go straight into it."""
        builder = self._builder
        with builder.inside(ir.Block()) as claim:
            buffer = builder.reserve(store)
            builder.touch(store, buffer, writes=True)
        self._block.ops[self._quiet_from : self._quiet_from] = claim.ops
        builder.append(ir.Store(builder.lanes(store, buffer), store.value, store.mask))
        return buffer

    def _begin(self, access: Access) -> None:
        builder, tag = self._builder, self._take_tag(access)
        buffer = self._fill_buffer(access) if isinstance(access, ir.Store) else builder.reserve(access)
        self._report_work()
        slot = Slot(buffer, None if tag is None else builder.constant(tag, i64))
        builder.copy(access, slot)
        self._pending.append(Pending(access, slot, tag))

    # Waiting

    def _due_before(self, op: ir.Op) -> list[Pending]:
        if not self._pending:
            return []
        used, accesses = {*op.operands, *ir.captured_values(op)}, not (op.pure or isinstance(op, ir.Barrier))
        writes = accesses and ir.has_effects(op)
        return [
            pending
            for pending in self._pending
            if ((writes or pending.access.result in used) if isinstance(pending.access, ir.Load) else accesses)
        ]

    def _finish(self, due: Sequence[Pending]) -> None:
        if not due:
            return
        self._pending = [pending for pending in self._pending if pending not in due]
        self._report_work()
        for pending in due:
            self._builder.wait(pending.access, pending.slot)
            self._free_tags += [] if pending.own_tag is None else [pending.own_tag]
        self._quiet_from = len(self._block.ops)
        for pending in due:  # After all the waits, or the lowering would copy a tile to keep it across one.
            if isinstance(load := pending.access, ir.Load):
                read = ir.Load(self._builder.lanes(load, pending.slot.buffer), load.mask, load.other)
                read.location, read.results, load.result.producer = load.location, load.results, read
                self._block.ops.append(read)

    # Other ops

    def _keep(self, op: ir.Op) -> None:
        if isinstance(op, ir.For | ir.While | ir.If):
            self._report_work()
            buffers = self._double_buffers(op) if isinstance(op, ir.For) else []
            prefetches = prepare_prefetches(op, buffers, self._builder) if isinstance(op, ir.For) and buffers else {}
            for block in op.blocks:
                _BlockStager(block, self._plan, self._free_tags).run(prefetches)
            self._free_tags += [tag for buffer in buffers for tag in buffer.tags]
        elif isinstance(op, ir.Load | ir.Store | ir.Atomic | ir.AtomicCas) and is_global(op.pointer):
            cycles, size = costs.access_cost(op.pointer)
            self._cycles, self._bytes = self._cycles + cycles, self._bytes + size
        self._cycles += costs.compute_cycles(op, self._plan.policy.hardware)
        self._block.ops.append(op)

    def _double_buffers(self, loop: ir.For) -> list[DoubleBuffer]:
        buffers = []
        for op in loop.body.ops:
            if isinstance(op, ir.Load) and op in self._plan.copies and self._plan.copies[op].double_buffered:
                if len(self._free_tags) > 2:  # One stays free for the loop's other transfers.
                    tags = self._free_tags.pop(), self._free_tags.pop()
                    buffers.append(DoubleBuffer(op, self._builder.reserve(op, 2), tags))
                else:
                    self._plan.remarks[op] = "DMA, one buffer: too few DMA tags are free"
        return buffers
