"""Moves tiles between layouts, as `layouts.conversion` plans it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.assembly import Assembly, Operand, braced
from tegula.backends.cuda.codegen.machine import Machine, Tile
from tegula.backends.cuda.codegen.packing import from_storage, pack, to_storage, unpack
from tegula.backends.cuda.codegen.shared_access import Window, load_elements, store_elements
from tegula.layouts import Columns, gf2
from tegula.layouts.conversion import Exchange, Renaming, plan_conversion
from tegula.layouts.linear import LANE_BITS
from tegula.layouts.swizzling import Staging, plan_staging


def element_bytes(bits: int) -> int:
    return max(bits // 8, 1)


def shuffle(code: Assembly, mode: str, source: Operand, lane: Operand, bits: int) -> Operand:
    """`source` as another lane has it. `mode` says how `lane` names that one: idx, bfly, up or down."""
    if isinstance(source, int):
        return source
    if bits == 64:
        halves = code.registers(32, 2)
        code.define(f"mov.b64 {braced(halves)}, {code.text(source)}", halves)
        return code.compute("mov.b64", 64, braced([code.text(shuffle(code, mode, half, lane, 32)) for half in halves]))
    (word,) = pack(code, to_storage(code, [source], bits), bits)
    moved = code.compute(f"shfl.sync.{mode}.b32", 32, word, lane, 0 if mode == "up" else 31, -1)
    return from_storage(code, unpack(code, [moved], bits, 1), bits)[0]


def _indexed_by_thread(
    machine: Machine, words: dict[int, Operand], wanted: list[int], columns: Sequence[int], bits: int
) -> list[Operand]:
    """`words[index ^ apply(columns, thread)]` for each wanted index, by one layer of selects for each direction."""
    directions = gf2.extend((), columns)
    shares = [gf2.Span(directions).solve(column) for column in columns]
    for number, direction in enumerate(directions):
        stays = integers.compare(machine.code, "eq", machine.of_thread([share >> number & 1 for share in shares]), 0)
        needed = dict.fromkeys(index ^ rest for index in wanted for rest in gf2.table(directions[number + 1 :]))
        words = {at: integers.select(machine.code, stays, words[at], words[at ^ direction], bits) for at in needed}
    return [words[index] for index in wanted]


def _exchange(machine: Machine, tile: Tile, plan: Exchange) -> list[Operand]:
    code, bits = machine.code, max(tile.bits, 8)
    word_bits, elements = max(bits, 32), to_storage(code, tile.registers, tile.bits)
    sent, source_pack, target_pack = map(gf2.table, (plan.sent, plan.source_pack, plan.target_pack))
    reachable = gf2.table(gf2.extend((), plan.sent + plan.sender))
    words = {at: pack(code, [elements[at ^ step] for step in source_pack], bits)[0] for at in reachable}
    offers = _indexed_by_thread(machine, words, sent, plan.sender, word_bits)
    if not plan.stays_in_thread:
        origin = machine.of_thread(plan.origin)
        lanes = [integers.bitwise(code, "xor", origin, lane) for lane in gf2.table(plan.lane)]
        offers = [shuffle(code, "idx", offer, lane, word_bits) for offer, lane in zip(offers, lanes)]
    rounds = gf2.table(plan.rounds)
    result: list[Operand] = [0] * (len(rounds) * len(target_pack))
    for at, word in zip(
        rounds, _indexed_by_thread(machine, dict(zip(rounds, offers)), rounds, plan.receiver, word_bits)
    ):
        for step, element in zip(target_pack, unpack(code, [word], bits, len(target_pack))):
            result[at ^ step] = element
    return from_storage(code, result, tile.bits)


def _stage(machine: Machine, tiles: Sequence[Tile], plans: Sequence[Staging], target: Columns) -> list[list[Operand]]:
    """Several tiles go through shared memory side by side, so that they share their barriers."""
    code = machine.code
    sizes = [element_bytes(tile.bits) for tile in tiles]
    rooms = [machine.scratch(plan.round_elements * size) for plan, size in zip(plans, sizes)]
    windows = [Window(machine.address_of(room), plan.layout, size) for room, plan, size in zip(rooms, plans, sizes)]
    load = plans[0].load.offsets
    crosses_blocks = gf2.union(load.register + load.thread) >> len(plans[0].layout.offset)
    results: list[list[Operand]] = [[0] * (1 << len(target.register)) for _ in tiles]
    for number in range(max(plan.rounds for plan in plans)):
        parts = [range(number * plan.round_elements, (number + 1) * plan.round_elements) for plan in plans]
        machine.writes(*rooms)
        for tile, plan, window, part in zip(tiles, plans, windows, parts):
            store_elements(machine, window, plan.store, to_storage(code, tile.registers, tile.bits), part)
        if crosses_blocks:
            machine.synchronize_cluster()
        machine.reads(*rooms)
        for result, plan, window, part in zip(results, plans, windows, parts):
            load_elements(machine, window, plan.load, result, part)
        if crosses_blocks:  # No block may reuse its scratch, or end, while another reads it.
            machine.synchronize_cluster()
    return [from_storage(code, result, tile.bits) for result, tile in zip(results, tiles)]


def convert_together(machine: Machine, tiles: Sequence[Tile], target: Columns) -> list[Tile]:
    """Bring tiles of one layout into `target`, which may repeat elements or leave some out."""
    distinct = target._replace(register=tuple(gf2.extend((), target.register)))
    results: dict[int, Sequence[Operand]] = {}
    staged: dict[int, Staging] = {}
    for number, tile in enumerate(tiles):
        size = element_bytes(tile.bits)
        plan = plan_conversion(tile.columns, distinct, size, machine.room_per_warp, machine.capability >= 90)
        if isinstance(plan, Renaming):
            results[number] = [tile.registers[register] for register in plan.registers]
        elif isinstance(plan, Exchange):
            results[number] = _exchange(machine, tile, plan)
        else:
            staged[number] = plan
    if staged:
        results.update(zip(staged, _stage(machine, [tiles[each] for each in staged], [*staged.values()], distinct)))
    if distinct != target:
        repeats = gf2.table(map(gf2.Span(distinct.register).solve, target.register))
        results = {number: [result[register] for register in repeats] for number, result in results.items()}
    return [Tile(target, results[number], tile.bits) for number, tile in enumerate(tiles)]


def convert(machine: Machine, tile: Tile, target: Columns) -> Tile:
    return tile if tile.columns == target else convert_together(machine, [tile], target)[0]


def share(machine: Machine, tile: Tile) -> Tile:
    """Give every thread what the owner of its elements (see `Machine.owns`) has in its registers."""
    code, columns = machine.code, tile.columns
    copies = gf2.redundant_bits(columns.thread, columns.register)
    if not copies:
        return tile
    if copies >> LANE_BITS == 0 and not gf2.union(
        column for bit, column in enumerate(columns.lane) if copies >> bit & 1
    ):
        owner = machine.thread_bits(~copies & (1 << LANE_BITS) - 1)
        return tile._replace(registers=[shuffle(code, "idx", each, owner, tile.bits) for each in tile.registers])
    plan = plan_staging(columns, columns, element_bytes(tile.bits), 1 << 30, store_matrices=False)
    if copies >> LANE_BITS + len(columns.warp):
        # A block that only holds copies reads from the one that has the same elements and a rank without those bits.
        homes, count = gf2.Span(plan.layout.columns), len(plan.layout.offset)
        hops = [homes.solve(column) ^ 1 << count + bit for bit, column in enumerate(columns.block)]
        plan = replace(plan, load=replace(plan.load, offsets=plan.load.offsets._replace(block=tuple(hops))))
    return tile._replace(registers=_stage(machine, [tile], [plan], columns)[0])
