"""Cuts long kernels into functions, because LLVM's time grows faster than a function's length.

A part takes nothing and gives nothing: each value that crosses a cut goes through a slot of its own in the arena.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tegula import ir
from tegula.backends.cpu.loops.arena import ALIGNMENT
from tegula.backends.cpu.loops.ops import LoadVector, Numbers, Part, Reserve, StoreVector
from tegula.ir import Builder, Value

LONGEST_FUNCTION = 2000  # Ops. A kernel within this is left whole.
PART_LENGTH = 400


def outline_parts(kernel: ir.Kernel, arena_size: int) -> int:
    """Run it once buffers are placed. It gives the arena's new size."""
    lengths: dict[ir.Op, int] = {}
    if _measure(kernel.body, lengths) <= LONGEST_FUNCTION:
        return arena_size
    _cut(kernel.body, lengths)
    crossings = _Crossings(arena_size)
    crossings.read_in(kernel.body)
    crossings.write_out(kernel.body)
    return crossings.arena_size


def _measure(block: ir.Block, lengths: dict[ir.Op, int]) -> int:
    for op in block.ops:
        lengths[op] = (not _is_constant(op)) + sum(_measure(inner, lengths) for inner in op.blocks)
    return sum(lengths[op] for op in block.ops)


def _is_constant(op: ir.Op | None) -> bool:
    return isinstance(op.source.producer if isinstance(op, ir.Splat) else op, ir.Constant | Numbers | Reserve)


def _cut(block: ir.Block, lengths: dict[ir.Op, int]) -> None:
    parts: list[Part] = []
    room = 0
    for op in block.ops:
        if lengths[op] > room or not parts:
            parts.append(Part(ir.Block()))
            room = PART_LENGTH
        parts[-1].body.ops.append(op)
        room -= lengths[op]
        for inner in op.blocks:
            if sum(lengths[one] for one in inner.ops) > LONGEST_FUNCTION // 2:
                _cut(inner, lengths)
    block.ops = [*parts]


def _own_blocks(function: ir.Block) -> Iterator[ir.Block]:
    """The blocks of one function, without those of the parts that it calls."""
    yield function
    for op in function.ops:
        for inner in () if isinstance(op, Part) else op.blocks:
            yield from _own_blocks(inner)


class _Crossings:
    def __init__(self, arena_size: int) -> None:
        self.arena_size = arena_size
        self.slots: dict[Value, int] = {}

    def _slot(self, value: Value, builder: Builder) -> Value:
        if value not in self.slots:
            size = value.type.count * value.element.size
            alignment = min(size, ALIGNMENT)
            self.slots[value] = -(-self.arena_size // alignment) * alignment
            self.arena_size = self.slots[value] + size
        return builder.emit(Reserve(value.element, value.type.count, offset=self.slots[value]))

    def read_in(self, function: ir.Block) -> None:
        """Before each op, fetch the operands that another function made."""
        blocks = list(_own_blocks(function))
        own = {
            value for block in blocks for value in (*block.arguments, *(one for op in block.ops for one in op.results))
        }
        for block in blocks:
            ops, block.ops = block.ops, []
            builder = Builder(block)
            fetched: dict[Value, Value] = {}
            for op in ops:
                self._fetch((operand for operand in op.operands if operand not in own), fetched, builder)
                op.remap(fetched)
                block.ops.append(op)
                if isinstance(op, Part):
                    self.read_in(op.body)
            self._fetch((value for value in block.yields if value not in own), fetched, builder)
            block.yields = [fetched.get(value, value) for value in block.yields]

    def _fetch(self, values: Iterable[Value], fetched: dict[Value, Value], builder: Builder) -> None:
        for value in values:
            if value in fetched:
                continue
            if (op := value.producer) and _is_constant(op):
                self._fetch(op.operands, fetched, builder)
                builder.block.ops.append(ir.clone_op(op, fetched))
            else:
                slot = self._slot(value, builder)
                fetched[value] = builder.emit(LoadVector(slot, value.shape[0]) if value.shape else ir.Load(slot))

    def write_out(self, block: ir.Block) -> None:
        """Store each value that has a slot, as soon as it is made."""
        ops, block.ops = block.ops, []
        self._store(block.arguments, Builder(block))
        for op in ops:
            block.ops.append(op)
            self._store(op.results, Builder(block))
            for inner in op.blocks:
                self.write_out(inner)

    def _store(self, values: Iterable[Value], builder: Builder) -> None:
        for value in values:
            if value in self.slots:
                builder.append((StoreVector if value.shape else ir.Store)(self._slot(value, builder), value))
