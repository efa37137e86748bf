"""Lowers the ops that index by data: gathers and histograms."""

from __future__ import annotations

from math import prod

from tegula import ir
from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.arithmetic import coordinates
from tegula.backends.cuda.codegen.assembly import Operand
from tegula.backends.cuda.codegen.conversions import convert, element_bytes, shuffle
from tegula.backends.cuda.codegen.emitter import Emitter, lowers
from tegula.backends.cuda.codegen.machine import Tile
from tegula.backends.cuda.codegen.packing import Transfer, from_storage, register_bits
from tegula.backends.cuda.codegen.shared_access import Window, load_tile, store_tile
from tegula.layouts import Columns, SharedLayout, gf2
from tegula.layouts.linear import axis_mask, flatten, unflatten

_MOST_CANDIDATES = 4
"""A gather by shuffles tries each register that may hold the element."""


def whole_in_each_block(emitter: Emitter, value: ir.Value) -> Tile:
    tile = emitter.tiles[value]
    return convert(emitter, tile, emitter.plain_columns(value.type.count)) if any(tile.columns.block) else tile


def _gather_in_warp(
    emitter: Emitter, source: Tile, rest: Columns, picks: list[Operand], axis: int
) -> list[Operand] | None:
    """Element `rest ^ pick` by shuffles, if each warp has what it needs in few registers."""
    code, columns, count = emitter.code, source.columns, len(source.columns.register)
    places = gf2.Span(columns.register + columns.lane)
    units = [unit & axis for unit in gf2.units(axis.bit_length())]
    moves = [*rest.lane, *(mine ^ theirs for mine, theirs in zip(columns.warp + columns.block, rest.warp + rest.block))]
    if not all(column in places for column in (*units, *moves, *rest.register)):
        return None
    of_pick, of_thread = [places.solve(unit) for unit in units], [places.solve(move) for move in moves]
    candidates = gf2.table(gf2.extend((), (place % (1 << count) for place in of_pick + of_thread)))
    if len(candidates) > _MOST_CANDIDATES:
        return None
    results = []
    for fixed, pick in zip(gf2.table(map(places.solve, rest.register)), picks):
        place = integers.bitwise(code, "xor", integers.linear(code, pick, of_pick), emitter.of_thread(of_thread))
        lane = integers.bitwise(code, "xor", integers.shift_right(code, place, count), fixed >> count)
        register = integers.bitwise(code, "and", place, (1 << count) - 1)
        found: Operand = 0
        for candidate in candidates:
            offer = shuffle(code, "idx", source.registers[candidate ^ fixed % (1 << count)], lane, source.bits)
            is_it = integers.compare(code, "eq", register, candidate) if candidate else 1
            found = integers.select(code, is_it, offer, found, register_bits(source.bits))
        results.append(found)
    return results


@lowers(ir.Gather)
def _gather(emitter: Emitter, op: ir.Gather) -> None:
    code, shape, columns = emitter.code, op.source.shape, emitter.columns(op.result)
    source = whole_in_each_block(emitter, op.source)

    def other_axes(flat: int) -> int:
        return flatten(
            [0 if axis == op.axis else at for axis, at in enumerate(unflatten(flat, op.result.shape))], shape
        )

    rest, stride = columns.map(other_axes), prod(shape[op.axis + 1 :])
    indices = [
        integers.bitwise(code, "and", each, shape[op.axis] - 1) for each in emitter.registers(op.indices, columns)
    ]
    picks = [integers.multiply(code, each, stride) for each in indices]
    if (results := _gather_in_warp(emitter, source, rest, picks, axis_mask(shape, op.axis))) is None:
        size = element_bytes(source.bits)
        room, transfer = emitter.scratch(prod(shape) * size), Transfer(8 * size, 1)
        window = Window(emitter.address_of(room), SharedLayout.row_major(shape), size)
        emitter.writes(room)
        store_tile(emitter, window, source)
        emitter.reads(room)
        words = [transfer.targets(code)[0] for _ in picks]
        for word, pick, origin in zip(words, picks, coordinates(emitter, rest.register, rest.thread)):
            place = code.address(window.address(emitter, integers.add(code, origin, pick)), 32)
            code.define(f"ld.shared{transfer.suffix} {word}, {place}", [word])
        results = from_storage(code, [*words], source.bits)
    emitter.define(op.result, results)


@lowers(ir.Histogram)
def _histogram(emitter: Emitter, op: ir.Histogram) -> None:
    code, source = emitter.code, whole_in_each_block(emitter, op.source)
    masks, owner = emitter.optional(op.mask, source.columns, 1), emitter.owns(source.columns._replace(block=()))
    room, bins = emitter.scratch(4 * op.bins), emitter.plain_columns(op.bins)
    window = Window(emitter.address_of(room), SharedLayout.row_major([op.bins]), 4)
    emitter.writes(room)
    store_tile(emitter, window, Tile(bins, [0] * (1 << len(bins.register)), 32))
    emitter.writes(room)
    for value, mask in zip(source.registers, masks):
        inside = integers.compare(code, "lt", value, op.bins, signed=False)
        guard = integers.logic(code, "and", inside, integers.logic(code, "and", mask, owner))
        code.effect(f"red.shared.add.u32 {code.address(window.address(emitter, value), 32)}, 1", guard)
    emitter.reads(room)
    emitter.define(op.result, load_tile(emitter, window, emitter.columns(op.result), 32).registers)
