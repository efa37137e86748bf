"""Lowers reductions and scans in any layout: through a thread's registers, then its warp's lanes, then the warps.

An *item* is what one register position holds of each source: a tuple of operands.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from tegula import ir
from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.assembly import Operand
from tegula.backends.cuda.codegen.conversions import convert_together, shuffle
from tegula.backends.cuda.codegen.emitter import Emitter, lowers
from tegula.backends.cuda.codegen.machine import Tile
from tegula.backends.cuda.codegen.numbers import type_name
from tegula.backends.cuda.codegen.packing import register_bits
from tegula.layouts import Columns, gf2
from tegula.layouts.linear import WARP_SIZE, axis_mask
from tegula.passes.expansions.control import IN_GROUPS

Item = tuple[Operand, ...]

_CHAINS = 4
"""Independent chains that hide an instruction's latency."""
_MOST_PARTIALS = 8
"""A thread reads up to this many partial results of other warps itself; more are spread over lanes."""


class _Folding:
    """What the steps of one reduction or scan have in common."""

    def __init__(self, emitter: Emitter, op: ir.Reduce | ir.Scan) -> None:
        self.emitter, self.code, self.op = emitter, emitter.code, op
        self.bits = [source.element.bits for source in op.sources]
        self.axis = axis_mask(op.sources[0].shape, op.axis)

    def start(self) -> tuple[list[Item], Columns]:
        """The sources, in a layout where each bit of the axis is one bit of a register's or a thread's number."""
        columns = self.emitter.tiles[self.op.sources[0]].columns
        every = columns.register + columns.thread
        along = [column for column in every if column & self.axis]
        if sorted(along) != [unit for unit in gf2.units(self.axis.bit_length()) if unit & self.axis]:
            columns = self.emitter.plain_columns(self.op.sources[0].type.count)
        return list(zip(*(self.emitter.registers(source, columns) for source in self.op.sources))), columns

    def combine(self, earlier: Item, later: Item) -> Item:
        emitter, block, uniform = self.emitter, self.op.combine, self.emitter.uniform
        for argument, operand in zip(block.arguments, earlier + later):
            emitter.tiles[argument] = Tile(uniform, [operand], argument.element.bits)
        emitter.run(block.ops)
        return tuple(map(emitter.scalar, block.yields))

    def shuffle(self, mode: str, item: Item, lane: Operand) -> Item:
        return tuple(shuffle(self.code, mode, each, lane, bits) for each, bits in zip(item, self.bits))

    def select(self, condition: Operand, if_true: Item, if_false: Item) -> Item:
        rows = zip(if_true, if_false, self.bits)
        return tuple(
            integers.select(self.code, condition, one, other, register_bits(bits)) for one, other, bits in rows
        )

    def convert(self, items: list[Item], source: Columns, target: Columns) -> list[Item]:
        tiles = [Tile(source, registers, bits) for registers, bits in zip(zip(*items), self.bits)]
        return list(zip(*(tile.registers for tile in convert_together(self.emitter, tiles, target))))

    def within_warps(self, columns: Columns, pieces: Sequence[int], in_registers: int) -> Columns:
        """A layout with the axis bits `pieces` in idle lanes, but for the last `in_registers` and what does not fit."""
        cleared = columns.map(lambda column: 0 if column in pieces else column)
        waiting = list(pieces)
        lane = tuple(each or (waiting.pop(0) if len(waiting) > in_registers else 0) for each in cleared.lane)
        return cleared._replace(register=(*waiting, *filter(None, cleared.register)), lane=lane)


def _lines(columns: Columns, run: Sequence[int]) -> tuple[list[list[int]], Columns]:
    """The registers in lines along the columns `run`, and the layout that has one register for each line."""
    others = [bit for bit, column in enumerate(columns.register) if column not in run]
    steps = gf2.table(1 << columns.register.index(column) for column in run)
    lines = [[start ^ step for step in steps] for start in gf2.table(1 << bit for bit in others)]
    return lines, columns._replace(register=tuple(columns.register[bit] for bit in others))


def _without_lanes(columns: Columns, mask: int) -> Columns:
    return columns._replace(lane=tuple(0 if column & mask else column for column in columns.lane))


def _reduce_lanes(folding: _Folding, item: Item, columns: Columns) -> Item:
    distances = [1 << bit for bit, column in enumerate(columns.lane) if column & folding.axis]
    kind, element = folding.op.simple_kind, folding.op.sources[0].element
    if sum(distances) == WARP_SIZE - 1 and element.is_integer and element.bits == 32:
        suffix = (
            "b32" if kind in ("and", "or", "xor") else type_name(element) if kind in ("add", "min", "max") else None
        )
        if suffix:
            return (folding.code.compute(f"redux.sync.{kind}.{suffix}", 32, folding.code.in_register(item[0], 32), -1),)
    for distance in reversed(distances):
        item = folding.combine(item, folding.shuffle("bfly", item, distance))
    return item


def _reduce_warp(folding: _Folding, items: list[Item], columns: Columns) -> tuple[list[Item], Columns]:
    lines, rest = _lines(columns, sorted(column for column in columns.register if column & folding.axis))
    results = []
    for line in lines:
        length = -(-len(line) // max(_CHAINS // len(lines), 1))
        partial = [
            reduce(folding.combine, [items[at] for at in line[i : i + length]]) for i in range(0, len(line), length)
        ]
        while len(partial) > 1:
            partial = [folding.combine(*pair) for pair in zip(partial[::2], partial[1::2])]
        results.append(partial[0])
    return [_reduce_lanes(folding, item, columns) for item in results], _without_lanes(rest, folding.axis)


@lowers(ir.Reduce)
def _reduce(emitter: Emitter, op: ir.Reduce) -> None:
    folding = _Folding(emitter, op)
    if IN_GROUPS in op.hints:
        own: list[Item] = [*zip(emitter.tiles[op.sources[0]].registers)]
        greatest = emitter.code.in_register(reduce(folding.combine, own)[0], 32)
        emitter.define(op.result, [emitter.code.compute("redux.sync.max.s32", 32, greatest, -1)])
        return
    items, columns = _reduce_warp(folding, *folding.start())
    if pieces := sorted(column for column in columns.thread if column & folding.axis):
        few = len(items) << len(pieces) <= _MOST_PARTIALS or len(pieces) <= 2
        target = folding.within_warps(columns, pieces, len(pieces) if few else 0)
        items, columns = _reduce_warp(folding, folding.convert(items, columns, target), target)
    below, length = (folding.axis & -folding.axis or 1) - 1, op.sources[0].shape[op.axis]
    columns = columns.map(lambda flat: flat & below | (flat & ~below) // length)
    tiles = [Tile(columns, registers, bits) for registers, bits in zip(zip(*items), folding.bits)]
    for result, tile in zip(op.results, convert_together(emitter, tiles, emitter.columns(op.results[0]))):
        emitter.define(result, tile.registers, tile.columns)


class _Scan(_Folding):
    """Scans the lowest run of axis bits, then the totals of those runs, and adds what came before to each run.

    An exclusive scan has nothing for the first element of the axis; what it gives there is never used.
    """

    op: ir.Scan

    def scan(self, items: list[Item], columns: Columns, pieces: list[int], exclusive: bool) -> list[Item]:
        if not pieces:
            return items
        if pieces[0] in columns.register:
            run = next((pieces[:at] for at, piece in enumerate(pieces) if piece not in columns.register), pieces)
            lines, outer = _lines(columns, run)
            lines = [line[::-1] for line in lines] if self.op.reverse else lines
            local, totals = self._in_registers(items, lines, exclusive)
        elif pieces[0] in columns.lane:
            first = columns.lane.index(pieces[0])
            run = next(
                pieces[:at] for at in range(len(pieces), 0, -1) if columns.lane[first : first + at] == (*pieces[:at],)
            )
            lines, outer = [[at] for at in range(len(items))], _without_lanes(columns, sum(run))
            local, totals = self._in_lanes(items, first, len(run), exclusive)
        else:
            movable = [piece for piece in pieces if piece not in columns.lane]
            target = self.within_warps(columns, movable, len(movable) if len(items) << len(movable) <= _CHAINS else 0)
            return self.convert(
                self.scan(self.convert(items, columns, target), target, pieces, exclusive), target, columns
            )
        if not (rest := pieces[len(run) :]):
            return local
        carries = self.scan(totals, outer, rest, exclusive=True)
        is_later_run, is_later = self._not_first(outer, rest), self._not_first(columns, run)
        for line, carry, has_carry in zip(lines, carries, is_later_run):
            for at in line:
                whole = self.select(has_carry, self.combine(carry, local[at]), local[at])
                local[at] = self.select(is_later[at], whole, carry) if exclusive else whole
        return local

    def _not_first(self, columns: Columns, pieces: Sequence[int]) -> list[Operand]:
        """For each register, a predicate: some element comes before it, counting only the axis bits `pieces`."""
        mask, reverse = sum(pieces), self.op.reverse
        in_thread = sum(1 << bit for bit, column in enumerate(columns.thread) if column & mask)
        is_later = integers.compare(self.code, "ne", self.emitter.thread_bits(in_thread), in_thread if reverse else 0)
        first = gf2.union(columns.register) & mask if reverse else 0
        return [is_later if flat & mask == first else 1 for flat in gf2.table(columns.register)]

    def _in_registers(
        self, items: list[Item], lines: list[list[int]], exclusive: bool
    ) -> tuple[list[Item], list[Item]]:
        local, totals = list(items), []
        for line in lines:
            total = items[line[0]]
            for at in line[1:]:
                before, total = total, self.combine(total, items[at])
                local[at] = before if exclusive else total
            totals.append(total)
        return local, totals

    def _in_lanes(self, items: list[Item], first: int, count: int, exclusive: bool) -> tuple[list[Item], list[Item]]:
        """Along `count` lane bits from bit `first`."""
        code, mask, mode = self.code, (1 << count) - 1 << first, "down" if self.op.reverse else "up"
        place = integers.bitwise(code, "xor", self.emitter.thread_bits(mask), mask if self.op.reverse else 0)
        for distance in gf2.units(first + count)[first:]:
            reaches = integers.compare(code, "ge", place, distance)
            items = [
                self.select(reaches, self.combine(self.shuffle(mode, item, distance), item), item) for item in items
            ]
        last = integers.add(code, self.emitter.thread_bits(WARP_SIZE - 1 & ~mask), 0 if self.op.reverse else mask)
        totals = [self.shuffle("idx", item, last) for item in items]
        return [self.shuffle(mode, item, 1 << first) for item in items] if exclusive else items, totals


@lowers(ir.Scan)
def _scan(emitter: Emitter, op: ir.Scan) -> None:
    scan = _Scan(emitter, op)
    items, columns = scan.start()
    pieces = [unit for unit in gf2.units(scan.axis.bit_length()) if unit & scan.axis]
    for result, registers in zip(op.results, zip(*scan.scan(items, columns, pieces, exclusive=False))):
        emitter.define(result, registers, columns)
