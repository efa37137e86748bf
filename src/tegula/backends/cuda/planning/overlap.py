"""Leaves each `wgmma` in flight until its result is needed, into the next iteration where that is safe.

Products finish in the order of their start, so one wait for all but the latest `n` covers everything before them. An
arrival that hands a slot back to its producer moves down to the wait that covers the products before it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tegula import ir
from tegula.backends.cuda.planning.loops import carry, holds, inputs_of
from tegula.backends.cuda.planning.staging import byte_size, entry
from tegula.backends.cuda.planning.streams import can_hold_two
from tegula.ir import Block, BufferType, Builder, For, Kernel, Op, Value, WarpgroupMma
from tegula.ir.ops.buffers import View

_MOST_STAGED = 96 * 1024  # Bytes. With more, a multiprocessor would have no room for a second block.


@dataclass(eq=False)
class _Flight:
    """A product that has been started. It has no `result` once a later product accumulates onto it."""

    result: Value | None
    operands: list[Value] = field(default_factory=list)
    releases: list[list[Op]] = field(default_factory=list)
    is_incoming: bool = False  # Started by the iteration before.


def overlap_products(kernel: Kernel) -> None:
    if any(True for _ in kernel.walk(WarpgroupMma)):
        _schedule_block(kernel.body)


def _schedule_block(block: Block) -> None:
    schedule = _Schedule(block)
    schedule.run()
    schedule.finish(keeping=0)


class _Schedule:
    """Rebuilds one block."""

    def __init__(self, block: Block, incoming: list[_Flight] | None = None, carried: Sequence[Value] = ()) -> None:
        self.block = block
        self.flights = incoming or []
        self._builder = Builder(block)
        self._replacements: dict[Value, Value] = {}
        self._successors = {name: _before_renaming(value) for name, value in zip(carried, block.yields)}
        self._uses = Counter([*block.yields, *(value for op in block.ops for value in inputs_of(op))])

    def run(self) -> None:
        ops, self.block.ops = self.block.ops, []
        last_product = next((op for op in reversed(ops) if isinstance(op, WarpgroupMma)), None)
        for op in ops:
            self._builder.location = op.location
            if isinstance(op, WarpgroupMma):
                self._start(op)
                if op is last_product:
                    self._wait(sum(flight.is_incoming for flight in self.flights))
            elif isinstance(op, ir.MBarrierArrive) and self.flights and not self.flights[-1].is_incoming:
                self.flights[-1].releases.append([op])
            else:
                self._place(op)

    def finish(self, keeping: int) -> None:
        self._wait(len(self.flights) - keeping)
        self.block.yields = [self._replacements.get(value, value) for value in self.block.yields]

    def _start(self, product: WarpgroupMma) -> None:
        is_chained = product.max_imprecise_terms is None
        self._wait_for([product.left] if is_chained else product.operands)
        total = product.accumulator
        if self._uses[total] > 1 or total.type.layout not in (None, product.result.type.layout):
            self._wait_for([total])  # It is not updated in place, but copied.
        product.remap(self._replacements)
        self.block.ops.append(product)
        if is_chained:
            product.is_async = True
            for flight in self.flights:
                flight.result = None if flight.result is product.accumulator else flight.result
            self.flights.append(_Flight(product.result, [product.left, product.right]))
        else:
            self._wait(len(self.flights))

    def _place(self, op: Op) -> None:
        has_products = holds(op, WarpgroupMma)
        is_crowding = isinstance(op, ir.Allocate) and byte_size(op.result) + self._staged_bytes() >= _MOST_STAGED
        if has_products or is_crowding or (op.block_fields and holds(op, ir.MBarrierWait)):
            self._wait(len(self.flights))
        elif self.flights:
            self._wait_for(inputs_of(op))
            self._wait_until(lambda flight: any(self._successors.get(each) in op.results for each in flight.operands))
        op.remap(self._replacements)
        for inner in op.blocks:
            ir.replace_uses(inner, self._replacements)
        if has_products and isinstance(op, For):
            self._replacements.update(_schedule_loop(op, self._builder))
            return
        for inner in op.blocks if has_products else ():
            _schedule_block(inner)
        self.block.ops.append(op)

    def _staged_bytes(self) -> int:
        """Of the buffers that only the products in flight may be keeping."""
        buffers = {_whole(operand) for flight in self.flights for operand in flight.operands}
        return sum(byte_size(buffer) for buffer in buffers if isinstance(buffer.producer, ir.Allocate))

    def _wait_for(self, values: list[Value]) -> None:
        self._wait_until(lambda flight: flight.result in values)

    def _wait_until(self, is_needed: Callable[[_Flight], bool]) -> None:
        self._wait(max((at + 1 for at, flight in enumerate(self.flights) if is_needed(flight)), default=0))

    def _wait(self, count: int) -> None:
        """Let the oldest `count` products finish."""
        if count <= 0:
            return
        done, self.flights = self.flights[:count], self.flights[count:]
        results = [flight.result for flight in done if flight.result]
        buffers = [operand for flight in done for operand in flight.operands if isinstance(operand.type, BufferType)]
        safe = self._builder.append(ir.WarpgroupWait(results + buffers, len(self.flights)))
        self._replacements.update(zip(results, safe))
        self.block.ops += [op for flight in done for release in flight.releases for op in release]


def _whole(operand: Value) -> Value:
    """The buffer, or the ring's slot, that an operand is a view of."""
    while isinstance(view := operand.producer, View) and not isinstance(view, ir.BufferIndex):
        operand = view.buffer
    return operand


def _before_renaming(value: Value) -> Value:
    """The tile whose computation overwrites the registers that a loop carries `value` in."""
    return value.producer.source if isinstance(value.producer, ir.ConvertLayout) else value


def _schedule_loop(loop: For, builder: Builder) -> dict[Value, Value]:
    """Append the loop, and give the values that replace the results that it leaves in flight."""
    lingering = _lingering_products(loop)
    places = [loop.body.yields.index(product.result) for product in lingering]
    incoming = [_Flight(loop.carried[place], is_incoming=True) for place in places]
    releases = _releases_after(loop.body, lingering)
    closing = Builder(Block(), loop.location)
    for release in releases:
        slot = release.barrier.producer
        assert isinstance(slot, ir.BufferIndex)
        previous = carry(loop, builder.constant(-1, ir.i32))
        loop.body.yields.append(slot.index)
        loop.body.ops.remove(release)
        incoming[-1].releases.append(_release(slot.buffer, previous, release))
        closing.block.ops += _release(slot.buffer, loop.results[-1], release)
    schedule = _Schedule(loop.body, incoming, loop.carried)
    schedule.run()
    schedule.finish(keeping=len(lingering))
    builder.block.ops.append(loop)
    if not lingering:
        return {}
    results = [loop.results[place] for place in places]
    safe = builder.append(ir.WarpgroupWait(results))
    builder.block.ops += closing.block.ops
    return dict(zip(results, safe))


def _release(barriers: Value, index: Value, model: ir.MBarrierArrive) -> list[Op]:
    """Hand back slot `index`, which is negative before the first iteration."""
    builder = Builder(Block(), model.location)
    exists = builder.compare("ge", index, 0)
    builder.append(ir.MBarrierArrive(entry(builder, barriers, builder.binary("max", index, 0)), predicate=exists))
    return builder.block.ops


def _releases_after(body: Block, lingering: list[WarpgroupMma]) -> list[ir.MBarrierArrive]:
    later = body.ops[body.ops.index(lingering[0]) :] if lingering else []
    return [op for op in later if isinstance(op, ir.MBarrierArrive)]


def _lingering_products(loop: For) -> list[WarpgroupMma]:
    """The body's last products, if they only add to sums that the loop carries, from buffers that outlast it.

    With any other use of such a sum in the loop, the assembler would wait for every product at once.
    """
    body = loop.body
    if any(op.block_fields and holds(op, WarpgroupMma) for op in body.ops):
        return []
    if any(isinstance(op, ir.AsyncCopy | ir.BulkLoad) and op.is_free for op in body.ops):
        return []  # The loop refills slots without waiting for products.
    users, inside = ir.find_users(body), set(body.ops)

    def outlasts(operand: Value) -> bool:
        op = _whole(operand).producer
        if isinstance(op, ir.BufferIndex) and op in inside:
            return op.buffer.shape[0] > 1 and op.buffer.producer not in inside
        return op not in inside and isinstance(operand.type, BufferType)

    def only_accumulates(product: WarpgroupMma) -> bool:
        total = product.accumulator
        while isinstance(earlier := total.producer, WarpgroupMma) and len(users[total]) == 1:
            total = earlier.accumulator
        is_carried = users[product.result] == [body] and total is loop.carried[body.yields.index(product.result)]
        return is_carried and len(users[total]) == 1 and product.max_imprecise_terms is None

    lingering: list[WarpgroupMma] = []
    for product in (op for op in reversed(body.ops) if isinstance(op, WarpgroupMma)):
        if not (only_accumulates(product) and outlasts(product.left) and outlasts(product.right)):
            break
        lingering.insert(0, product)
    return lingering if all(map(can_hold_two, _releases_after(body, lingering))) else []
