"""`wgmma`, a warpgroup's asynchronous matrix product. It is worked out at once; the checks treat it as in flight."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from tegula.ptx import TYPE_BITS, Operand, Vector
from tegula.simulator.arithmetic.operation import Array
from tegula.simulator.checks.accumulators import Loan
from tegula.simulator.checks.clocks import Agent
from tegula.simulator.checks.races import Access
from tegula.simulator.decoding.site import Decoder, Site
from tegula.simulator.errors import InvalidProgramError, UnsupportedError
from tegula.simulator.instructions import fragments
from tegula.simulator.instructions.matrices import take_shape
from tegula.simulator.instructions.ordering import warps_of
from tegula.simulator.machine import spaces
from tegula.simulator.machine.asynchronous import Work
from tegula.simulator.machine.shared_memory import swizzle
from tegula.simulator.machine.step import Action
from tegula.simulator.machine.threads import WARP, WARPGROUP, Lanes
from tegula.simulator.machine.wave import Wave

_CHUNK, _K_BYTES, _M = 16, 32, 64
_WARP_ROWS = _M * WARP // WARPGROUP
_SWIZZLES = (0, 128, 64, 32)
Matrices = Callable[[Wave, Lanes], Array]
"""Returns each warpgroup's operand, with K along the last axis."""


@lru_cache(1024)
def _chunk_addresses(descriptor: int, rows: int, transposed: bool) -> Array:
    """Return the addresses of an operand's 16-byte chunks: by row and then K, or if transposed, by K and then row.

    Eight lines as wide as the swizzle make a tile. The stride offset leads to the next eight lines, and the leading
    offset to the tile beside this one; for a transposed operand without a swizzle, the two change places.
    """
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    width = _SWIZZLES[descriptor >> 62]
    if descriptor >> 49 & 7:
        raise UnsupportedError("the simulator does not implement a matrix descriptor's base offset")
    if transposed and not width:
        leading, stride = stride, leading
    line_bytes = width or _CHUNK
    lines, length = (_K_BYTES // 2, 2 * rows) if transposed else (rows, _K_BYTES)
    line, along = np.arange(lines)[:, None], np.arange(0, length, _CHUNK)
    offsets = line // 8 * stride + line % 8 * line_bytes + along // line_bytes * leading + along % line_bytes
    return swizzle(start + offsets, width).ravel()


def _in_shared_memory(site: Site, operand: Operand, rows: int, type: str, transposed: bool) -> Matrices:
    step, read = site.step, site.source(operand, "b64")

    def fetch(wave: Wave, lanes: Lanes) -> Array:
        descriptors = lanes.pick(read(wave.registers)).reshape(-1, WARPGROUP)
        if (descriptors != descriptors[:, :1]).any():
            raise InvalidProgramError("the threads of a warpgroup give different matrix descriptors")
        addresses = np.concatenate([_chunk_addresses(value, rows, transposed) for value in descriptors[:, 0].tolist()])
        threads = lanes.threads[::WARPGROUP].repeat(len(addresses) // len(descriptors))
        indices = wave.shared.locate(addresses, _CHUNK, threads)
        chunks = spaces.read_defined(wave, indices, _CHUNK, Access(step, threads, Agent.TENSOR_CORES))
        numbers = fragments.to_numbers(chunks.view(np.uint8), type)
        if transposed:
            return numbers.reshape(len(descriptors), -1, rows).transpose(0, 2, 1)
        return numbers.reshape(len(descriptors), rows, -1)

    return fetch


def _in_registers(site: Site, operand: Operand, type: str) -> Matrices:
    readers = site.sources(operand, 4, "b32")

    def fetch(wave: Wave, lanes: Lanes) -> Array:
        by_warp = fragments.to_matrices(fragments.gather(wave, readers, lanes), type, _WARP_ROWS)
        return by_warp.reshape(-1, _M, by_warp.shape[2])

    return fetch


def _multiply(site: Site) -> Action:
    modifiers, step = site.modifiers, site.step
    (m, n, k), saturate = take_shape(modifiers), modifiers.flag("satfinite")
    d_type, a_type, b_type = (modifiers.type() for _ in range(3))
    types_fit = {a_type, b_type} <= set(fragments.INPUT_TYPES[:-1]) and d_type in fragments.ACCUMULATOR_TYPES[:-1]
    if not types_fit or m != _M or n % 8 or not 0 < n <= 256 or k * TYPE_BITS[a_type] != 8 * _K_BYTES:
        raise modifiers.unsupported()
    a_in_registers = isinstance(site.operands(4, 8)[1], Vector)
    immediates = 0 if d_type == "s32" else 4 - a_in_registers if TYPE_BITS[a_type] == 16 else 2
    d, a, b, keep, *rest = site.operands(4 + immediates)
    sign_a, sign_b, *flips = [site.integer(operand) for operand in rest] or (1, 1)
    flip_a, flip_b = (bool(flip) for flip in [0, 0, *flips][-2:])
    fetch_a = _in_registers(site, a, a_type) if a_in_registers else _in_shared_memory(site, a, m, a_type, flip_a)
    operands = frozenset(step.reads if a_in_registers else ())
    fetch_b, read_keep = _in_shared_memory(site, b, n, b_type, flip_b), site.source(keep, "pred")
    count = fragments.register_count(_WARP_ROWS, n, d_type)
    readers, writers = site.sources(d, count, "b32"), site.targets(d, count, "b32")

    def multiply(wave: Wave, lanes: Lanes) -> None:
        fragments.require_whole(wave, lanes, WARPGROUP)
        product = fetch_a(wave, lanes) @ fetch_b(wave, lanes).transpose(0, 2, 1)
        product = (0.0 - product if sign_a != sign_b else product).reshape(-1, _WARP_ROWS, n)
        keeps = lanes.pick(read_keep(wave.registers))
        addend = fragments.gather(wave, readers, lanes) if keeps.any() else None
        if addend is not None and not keeps.all():
            addend *= keeps
        fragments.scatter(wave, writers, fragments.accumulate(product, addend, d_type, d_type, saturate), lanes)
        loan = Loan(step, lanes.mask.copy(), set(step.writes), operands)
        if wave.launch.checks.async_waits:
            wave.loans.lend(loan)
        work = Work(lanes.threads, wave.clocks.now, lambda which: wave.loans.give_back(loan, lanes.threads[which]))
        wave.groups[Agent.TENSOR_CORES].issue(work)

    return multiply


def _wait(site: Site) -> Action:
    allowed = site.integer(site.operands(1)[0])

    def wait(wave: Wave, lanes: Lanes) -> None:
        for threads, time in wave.groups[Agent.TENSOR_CORES].wait(lanes, allowed):
            warps = warps_of(threads)
            wave.clocks.learn(warps, Agent.TENSOR_CORES, time, owners=warps - warps % wave.geometry.block_warps % 4)

    return wait


_OPERATIONS: dict[str, Decoder] = {
    "mma_async": _multiply,
    "fence": lambda site: None,
    "commit_group": lambda site: lambda wave, lanes: wave.groups[Agent.TENSOR_CORES].commit(lanes),
    "wait_group": _wait,
}


def _wgmma(site: Site) -> Action | None:
    site.modifiers.ignore(("sync", "aligned"))
    operation = site.modifiers.choice(_OPERATIONS)
    site.step.together = WARPGROUP if operation == "mma_async" else WARP
    return _OPERATIONS[operation](site)


DECODERS: dict[str, Decoder] = {"wgmma": _wgmma}
