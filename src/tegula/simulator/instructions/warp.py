"""Instructions that exchange values between the lanes of a warp."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tegula.ptx import Integer, Name, Operand, Pair
from tegula.simulator.arithmetic.operation import Array
from tegula.simulator.checks.undefined import Undefined
from tegula.simulator.decoding.site import Decoder, Site
from tegula.simulator.errors import InvalidProgramError
from tegula.simulator.machine.step import Action, Registers, Writer
from tegula.simulator.machine.threads import WARP, Lanes
from tegula.simulator.machine.wave import Wave

_LANES = np.arange(WARP, dtype=np.int32)
_ALL = 2**WARP - 1
_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def ballot(flags: Array) -> Array:
    """Give each thread the mask of the lanes of its warp whose flags are set."""
    return np.packbits(flags, bitorder="little").view(np.uint32).repeat(WARP)


def bind_members(site: Site, operand: Operand) -> Callable[[Wave, Lanes], Array]:
    """Make the step wait for the lanes that a mask names; return a function that gives those of them that run it."""
    site.modifiers.flag("sync")
    site.step.together, site.step.members = WARP, (read := site.source(operand, "b32"))

    def members(wave: Wave, lanes: Lanes) -> Array:
        mask = read(wave.registers)
        if operand not in (Integer(-1), Integer(_ALL)) and (
            strays := lanes.where(mask >> wave.geometry.threads % WARP & 1 == 0)
        ):
            thread = strays.threads[0]
            raise InvalidProgramError(
                f"{wave.geometry.name_thread(thread)} is not in its member mask, {mask[thread]:#x}"
            )
        return mask if lanes.everyone else mask & ballot(lanes.mask)

    return members


def _value_and_predicate(site: Site, result: Operand) -> tuple[Writer, Writer]:
    value, predicate = (result.first, result.second) if isinstance(result, Pair) else (result, Name("_"))
    return site.target(value, "b32"), site.target(predicate, "pred")


def _source_lanes(mode: str, b: Array, c: Array) -> tuple[Array, Array]:
    """Return each lane's source and whether that is in range. `c` holds a segment mask above a bound."""
    b, segment = b & 31, c >> 8 & 31
    first = _LANES & segment
    bound = first | c & 31 & ~segment
    if mode == "up":
        source = _LANES - b
    else:
        source = _LANES + b if mode == "down" else _LANES ^ b if mode == "bfly" else first | b & ~segment
    in_range = source >= bound if mode == "up" else source <= bound
    return np.where(in_range, source, _LANES), in_range


def _shuffle(site: Site) -> Action:
    step, mode = site.step, site.modifiers.choice(("up", "down", "bfly", "idx"))
    result, value, b, c, mask = site.operands(5)
    read = site.source(value, site.modifiers.choice(("b32",)))
    read_b, read_c, members = site.source(b, "s32"), site.source(c, "s32"), bind_members(site, mask)
    write, write_in_range = _value_and_predicate(site, result)
    constant = isinstance(b, Integer) and isinstance(c, Integer)
    routes: dict[int, tuple[Array, Array]] = {}

    def route(registers: Registers, size: int) -> tuple[Array, Array]:
        if not constant or size not in routes:
            source, in_range = _source_lanes(
                mode, read_b(registers).reshape(-1, WARP), read_c(registers).reshape(-1, WARP)
            )
            routes[size] = (source + np.arange(0, size, WARP)[:, None]).ravel(), in_range.ravel()
        return routes[size]

    def shuffle(wave: Wave, lanes: Lanes) -> None:
        sources, in_range = route(wave.registers, len(lanes.mask))
        values = read(wave.registers).take(sources)
        if not lanes.everyone or not isinstance(mask, Integer) or mask.value & _ALL != _ALL:
            # What comes from a lane that takes no part is undefined.
            values[members(wave, lanes) >> sources % WARP & 1 == 0] = 0x7FA5A5A5
        write(wave.registers, values, lanes)
        write_in_range(wave.registers, in_range, lanes)

    def follow(undefined: Undefined, registers: Registers, lanes: Lanes) -> None:
        undefined.refuse(lanes.pick(undefined.of(step.reads[1:])), lanes.threads)
        origins = undefined.of(step.reads[:1])[route(registers, len(lanes.mask))[0]]
        for slot in step.writes:
            undefined.assign(slot, origins, lanes)

    step.follow = follow
    return shuffle


def _vote(site: Site) -> Action:
    mode, type = site.modifiers.choice(("all", "any", "uni", "ballot")), site.modifiers.choice(("pred", "b32"))
    result, predicate, mask = site.operands(3)
    read, members, write = site.source(predicate, "pred"), bind_members(site, mask), site.target(result, type)

    def vote(wave: Wave, lanes: Lanes) -> None:
        voters = members(wave, lanes)
        ayes = ballot(read(wave.registers)) & voters
        outcomes = {"ballot": ayes, "any": ayes != 0, "all": ayes == voters, "uni": (ayes == voters) | (ayes == 0)}
        write(wave.registers, outcomes[mode], lanes)

    return vote


def _peers(values: Array) -> Array:
    """Give each thread a row with the values of its warp."""
    return values.reshape(-1, WARP).repeat(WARP, axis=0)


def _match(site: Site) -> Action:
    every, type = site.modifiers.choice(("any", "all")) == "all", site.modifiers.choice(("b32", "b64"))
    result, value, mask = site.operands(3)
    read, members = site.source(value, type), bind_members(site, mask)
    write, write_agreed = _value_and_predicate(site, result)

    def match(wave: Wave, lanes: Lanes) -> None:
        values, present = read(wave.registers), members(wave, lanes)
        equal = np.packbits(_peers(values) == values[:, None], bitorder="little").view(np.uint32) & present
        write(wave.registers, equal * (equal == present) if every else equal, lanes)
        write_agreed(wave.registers, equal == present, lanes)

    return match


def _reduce(site: Site) -> Action:
    function, type = _REDUCTIONS[site.modifiers.choice(_REDUCTIONS)], site.modifiers.choice(("u32", "s32", "b32"))
    result, value, mask = site.operands(3)
    read, members, write = site.source(value, type), bind_members(site, mask), site.target(result, type)

    def reduce(wave: Wave, lanes: Lanes) -> None:
        values, present = read(wave.registers), members(wave, lanes)
        if present.min() == _ALL:
            total = function.reduce(values.reshape(-1, WARP), axis=1, dtype=values.dtype).repeat(WARP)
        else:
            neutral = np.zeros_like(values) if function in (np.add, np.bitwise_xor) else values
            rows = np.where(present[:, None] >> _LANES & 1, _peers(values), neutral[:, None])
            total = function.reduce(rows, axis=1, dtype=values.dtype)
        write(wave.registers, total, lanes)

    return reduce


def _elect(site: Site) -> Action:
    result, mask = site.operands(2)
    members, (write_lane, write_elected) = bind_members(site, mask), _value_and_predicate(site, result)

    def elect(wave: Wave, lanes: Lanes) -> None:
        present = members(wave, lanes)
        lowest = np.bitwise_count(~present & present - 1).astype(np.uint32)
        write_lane(wave.registers, lowest, lanes)
        write_elected(wave.registers, (lowest.reshape(-1, WARP) == _LANES).ravel(), lanes)

    return elect


def _active_mask(site: Site) -> Action:
    write = site.target(site.operands(1)[0], site.modifiers.choice(("b32",)))
    return lambda wave, lanes: write(wave.registers, ballot(lanes.mask), lanes)


DECODERS: dict[str, Decoder] = {
    "shfl": _shuffle,
    "vote": _vote,
    "match": _match,
    "redux": _reduce,
    "elect": _elect,
    "activemask": _active_mask,
}
