"""A warp's matrix instructions: `ldmatrix`, `stmatrix`, `movmatrix` and `mma`."""

from __future__ import annotations

import re

import numpy as np

from tegula.ptx import TYPE_BITS
from tegula.simulator.arithmetic.operation import Array, Modifiers
from tegula.simulator.checks.races import Access
from tegula.simulator.decoding.site import Decoder, Site
from tegula.simulator.instructions import fragments
from tegula.simulator.instructions.memory import follow_only_address, origins_of
from tegula.simulator.machine import spaces
from tegula.simulator.machine.global_memory import UNITS
from tegula.simulator.machine.step import Action
from tegula.simulator.machine.threads import WARP, Lanes
from tegula.simulator.machine.wave import Wave

_ROW_BYTES = 16
_SHAPE = re.compile(r"m([0-9]+)n([0-9]+)k([0-9]+)")


def take_shape(modifiers: Modifiers) -> tuple[int, int, int]:
    shapes = {word: match for word in modifiers.left if (match := _SHAPE.fullmatch(word))}
    m, n, k = map(int, shapes[modifiers.choice(shapes)].groups())
    return m, n, k


class _Tiles:
    """Some 8x8 matrices of 16-bit elements per warp. Lane 8i + r gives the address of row r of matrix i."""

    def __init__(self, site: Site) -> None:
        modifiers = site.modifiers
        for required in ("sync", "aligned", "m8n8", "b16"):
            modifiers.choice((required,))
        self.count, self.transposed = int(modifiers.choice(("x1", "x2", "x4"), "x1")[1]), modifiers.flag("trans")
        self.space = spaces.SPACES[modifiers.choice(("shared", "shared::cta"), "")]
        site.step.together = WARP

    def addressers(self, wave: Wave, lanes: Lanes) -> Array:
        fragments.require_whole(wave, lanes, WARP)
        return lanes.threads.reshape(-1, WARP)[:, : 8 * self.count].ravel()

    def to_registers(self, elements: Array) -> Array:
        """From elements in memory's order, return a row per register, with two elements per thread."""
        tiles = elements.reshape(-1, self.count, 8, 8)
        return np.ascontiguousarray(tiles.transpose((1, 0, 3, 2) if self.transposed else (1, 0, 2, 3))).reshape(
            self.count, -1
        )

    def to_memory(self, elements: Array) -> Array:
        """Undo `to_registers`, giving a row per address."""
        tiles = elements.reshape(self.count, -1, 8, 8)
        return np.ascontiguousarray(tiles.transpose((1, 0, 3, 2) if self.transposed else (1, 0, 2, 3))).reshape(-1, 8)


def _load_matrices(site: Site) -> Action:
    step, tiles, (result, address) = site.step, _Tiles(site), site.operands(2)
    read_address, writers = site.address(address, tiles.space == "generic"), site.targets(result, tiles.count, "b32")

    def load(wave: Wave, lanes: Lanes) -> None:
        threads = tiles.addressers(wave, lanes)
        rows, origins = spaces.load(
            wave, tiles.space, read_address(wave.registers)[threads], _ROW_BYTES, Access(step, threads)
        )
        fragments.scatter(wave, writers, tiles.to_registers(rows.view(np.uint16)).view(np.uint32), lanes)
        if origins is not None:
            for slot, pairs in zip(step.writes, tiles.to_registers(spaces.regroup(origins, 8))):
                wave.undefined.assign(slot, lanes.spread(pairs.reshape(-1, 2).max(axis=1)), lanes)

    return load


def _store_matrices(site: Site) -> Action:
    step, tiles, (address, source) = site.step, _Tiles(site), site.operands(2)
    read_address = site.address(address, tiles.space == "generic")
    follow_only_address(site)
    readers = site.sources(source, tiles.count, "b32")

    def store(wave: Wave, lanes: Lanes) -> None:
        threads = tiles.addressers(wave, lanes)
        rows = tiles.to_memory(fragments.gather(wave, readers, lanes).view(np.uint16)).view(UNITS[_ROW_BYTES]).ravel()
        if (origins := origins_of(wave, step.reads[-tiles.count :])) is not None:
            origins = tiles.to_memory(origins[:, lanes.threads].repeat(2, axis=1))
        spaces.store(wave, tiles.space, read_address(wave.registers)[threads], rows, Access(step, threads), origins)

    return store


def _transpose_matrix(site: Site) -> Action:
    tiles, (result, source) = _Tiles(site), site.operands(2)
    readers, writers = site.sources(source, 1, "b32"), site.targets(result, 1, "b32")

    def transpose(wave: Wave, lanes: Lanes) -> None:
        fragments.require_whole(wave, lanes, WARP)
        elements = fragments.gather(wave, readers, lanes).view(np.uint16)
        fragments.scatter(wave, writers, tiles.to_registers(elements).view(np.uint32), lanes)

    return transpose


def _multiply(site: Site) -> Action:
    modifiers = site.modifiers
    for required in ("sync", "aligned", "row", "col"):
        modifiers.choice((required,))
    modifiers.flag("rn")
    (m, n, k), saturate = take_shape(modifiers), modifiers.flag("satfinite")
    d_type, a_type, b_type, c_type = (modifiers.type() for _ in range(4))
    shapes = [(8, 256), (16, 256), (16, 512), (16, 1024)] if a_type == "f64" else [(16, 128), (16, 256)]
    shapes += [(8, 128)] if a_type in ("s8", "u8") else []
    types_fit = {a_type, b_type} <= set(fragments.INPUT_TYPES) and {c_type, d_type} <= set(fragments.ACCUMULATOR_TYPES)
    if not types_fit or n != 8 or (m, k * TYPE_BITS[a_type]) not in shapes:
        raise modifiers.unsupported()
    d, *inputs = site.operands(4)
    read_a, read_b, read_c = (
        site.sources(operand, fragments.register_count(*shape, type), fragments.register_type(type))
        for operand, shape, type in zip(inputs, ((m, k), (n, k), (m, n)), (a_type, b_type, c_type))
    )
    writers = site.targets(d, fragments.register_count(m, n, d_type), fragments.register_type(d_type))
    site.step.together = WARP

    def multiply(wave: Wave, lanes: Lanes) -> None:
        fragments.require_whole(wave, lanes, WARP)
        a = fragments.to_matrices(fragments.gather(wave, read_a, lanes), a_type, m)
        b = fragments.to_matrices(fragments.gather(wave, read_b, lanes), b_type, n)
        c = fragments.gather(wave, read_c, lanes)
        fragments.scatter(
            wave, writers, fragments.accumulate(a @ b.transpose(0, 2, 1), c, c_type, d_type, saturate), lanes
        )

    return multiply


DECODERS: dict[str, Decoder] = {
    "ldmatrix": _load_matrices,
    "stmatrix": _store_matrices,
    "movmatrix": _transpose_matrix,
    "mma": _multiply,
}
