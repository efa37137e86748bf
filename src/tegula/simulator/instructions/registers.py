"""Instructions within one thread's registers: arithmetic, moves, and conversions of addresses."""

from __future__ import annotations

import numpy as np

from tegula.ptx import TYPE_BITS, Pair, Vector
from tegula.simulator.arithmetic import NAMES, find_operation
from tegula.simulator.arithmetic.operation import DTYPES, UNSIGNED, Array, Operation
from tegula.simulator.checks.undefined import Undefined
from tegula.simulator.decoding.site import Decoder, Site
from tegula.simulator.errors import InvalidProgramError
from tegula.simulator.machine.shared_memory import RANK_SHIFT
from tegula.simulator.machine.spaces import SPACES, WINDOWS, space_of
from tegula.simulator.machine.step import Action, Reader, Registers, Writer
from tegula.simulator.machine.threads import Lanes
from tegula.simulator.machine.wave import Wave


def pack(parts: list[Array]) -> Array:
    """Join registers into one unit per thread, the first in the lowest bytes."""
    packed = np.empty((len(parts[0]), len(parts)), parts[0].dtype)
    for column, part in enumerate(parts):
        packed[:, column] = part
    return packed.view(UNSIGNED[8 * packed.itemsize * len(parts)]).ravel()


def unpack(units: Array, count: int) -> Array:
    """Undo `pack`, giving a row per register."""
    return np.ascontiguousarray(units).view(UNSIGNED[8 * units.itemsize // count]).reshape(-1, count).T.copy()


def _apply(operation: Operation, write: Writer, readers: list[Reader]) -> Action:
    """Inactive threads compute too, which is cheaper than leaving them out; `write` drops their results."""
    function = operation.function
    if len(readers) == 2:
        first, second = readers

        def binary(wave: Wave, lanes: Lanes) -> None:
            registers = wave.registers
            write(registers, function(first(registers), second(registers)), lanes)

        return binary

    def general(wave: Wave, lanes: Lanes) -> None:
        registers = wave.registers
        write(registers, function(*[read(registers) for read in readers]), lanes)

    return general


def _write_all(writers: list[Writer]) -> Writer:
    def write(registers: Registers, values: Array, lanes: Lanes) -> None:
        for write_one, value in zip(writers, values):
            write_one(registers, value, lanes)

    return write


def _arithmetic(site: Site) -> Action:
    instruction = site.step.instruction
    operation = find_operation(
        instruction.opcode, bool(instruction.operands) and isinstance(instruction.operands[0], Pair)
    )
    result, *sources = site.operands(1 + len(operation.sources))
    wider = instruction.opcode.startswith("cvt")
    readers = [site.source(source, type, wider) for source, type in zip(sources, operation.sources)]
    if isinstance(result, Pair):
        write = _write_all([site.target(result.first, "pred"), site.target(result.second, "pred")])
    else:
        write = site.target(result, operation.result, wider)
    if operation.carry_in or operation.carry_out:
        carry = site.layout.compute("carry", 1, lambda launch, geometry: False)
        readers += [site.read(carry, "pred")] if operation.carry_in else []
        write = _write_all([write, site.write(carry)]) if operation.carry_out else write
    return _apply(operation, write, readers)


def _select(site: Site) -> Action:
    action, step = _arithmetic(site), site.step
    first, second, condition = step.reads

    def follow(undefined: Undefined, registers: Registers, lanes: Lanes) -> None:
        origins = np.where(registers[condition], undefined.of([first, condition]), undefined.of([second, condition]))
        for slot in step.writes:
            undefined.assign(slot, origins, lanes)

    step.follow = follow
    return action


def _move(site: Site) -> Action:
    type, (result, source) = site.modifiers.type(), site.operands(2)
    count = max(len(operand.items) if isinstance(operand, Vector) else 1 for operand in (result, source))
    if count == 1:
        read, write = site.source(source, type), site.target(result, type)
        return lambda wave, lanes: write(wave.registers, read(wave.registers), lanes)
    if count not in (2, 4) or TYPE_BITS[type] < 8 * count:
        raise InvalidProgramError(f".{type} cannot be split into {count} parts")
    part = f"b{TYPE_BITS[type] // count}"
    if isinstance(source, Vector):
        joining = Operation(lambda *parts: pack(list(parts)), type, ())
        return _apply(joining, site.target(result, type), site.sources(source, count, part))
    splitting = Operation(lambda whole: unpack(whole, count), part, ())
    return _apply(splitting, _write_all(site.targets(result, count, part)), [site.source(source, type)])


def _window(site: Site) -> int:
    space = SPACES[site.modifiers.choice(SPACES)]
    return WINDOWS.get("shared" if space == "cluster" else space, 0)


def _convert_address(site: Site) -> Action:
    to_space, window, type = site.modifiers.flag("to"), _window(site), site.modifiers.choice(("u64",))
    result, source = site.operands(2)
    change = np.int64(-window if to_space else window).view(np.uint64)
    operation = Operation(lambda address: address + change, type, ())
    return _apply(operation, site.target(result, type), [site.source(source, type)])


def _is_in_space(site: Site) -> Action:
    window, (result, source) = _window(site), site.operands(2)
    operation = Operation(lambda address: space_of(address) == window, "pred", ())
    return _apply(operation, site.target(result, "pred"), [site.source(source, "s64")])


def _map_to_block(site: Site) -> Action:
    site.modifiers.flag("shared::cluster")
    type, (result, address, rank) = site.modifiers.choice(("u32", "u64")), site.operands(3)
    keep = ~DTYPES[type].type(0xFF << RANK_SHIFT)
    operation = Operation(lambda address, rank: address & keep | rank << RANK_SHIFT, type, ())
    return _apply(operation, site.target(result, type), [site.source(address, type), site.source(rank, "u32")])


def _block_of(site: Site) -> Action:
    site.modifiers.flag("shared::cluster")
    type, (result, address) = site.modifiers.choice(("u32", "u64")), site.operands(2)
    operation = Operation(lambda address: address.astype(np.uint32) >> RANK_SHIFT, "u32", ())
    return _apply(operation, site.target(result, "u32"), [site.source(address, type)])


def _cache_policy(site: Site) -> Action:
    """A policy only tunes the caches, so any value will do."""
    write = site.target(site.operands(1, 4)[0], "b64")
    return lambda wave, lanes: write(wave.registers, np.zeros(wave.geometry.size, np.uint64), lanes)


DECODERS: dict[str, Decoder] = {
    **dict.fromkeys(NAMES, _arithmetic),
    "selp": _select,
    "mov": _move,
    "cvta": _convert_address,
    "isspacep": _is_in_space,
    "mapa": _map_to_block,
    "getctarank": _block_of,
    "createpolicy": _cache_policy,
}
