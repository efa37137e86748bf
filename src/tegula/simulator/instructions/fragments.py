"""How the tensor cores spread matrices over a warp's registers.

Lane 4g + q holds, in each register, consecutive elements of row g: the q-th quarter of a piece of that row. Registers
go down the matrix by 8 rows first, and then along it. For float16, lane 5's register 2 of A holds A[1, 10:12].
"""

from __future__ import annotations

import numpy as np

from tegula.ptx import TYPE_BITS
from tegula.simulator.arithmetic.operation import DTYPES, Array
from tegula.simulator.arithmetic.rounding import FORMATS
from tegula.simulator.errors import InvalidProgramError
from tegula.simulator.machine.step import Reader, Writer
from tegula.simulator.machine.threads import WARP, Lanes
from tegula.simulator.machine.wave import Wave

INPUT_TYPES = ("f16", "bf16", "tf32", "e4m3", "e5m2", "s8", "u8", "f64")
ACCUMULATOR_TYPES = ("f16", "f32", "s32", "f64")


def register_type(type: str) -> str:
    return "f64" if type == "f64" else "b32"


def register_count(rows: int, columns: int, type: str) -> int:
    """Return the registers that each lane needs for a warp's matrix."""
    return rows * columns * TYPE_BITS[type] // (WARP * TYPE_BITS[register_type(type)])


def require_whole(wave: Wave, lanes: Lanes, size: int) -> None:
    """Raise unless the threads are whole warps, or whole warpgroups."""
    if lanes.everyone and wave.geometry.block_threads % size == 0:
        return
    leaders = np.count_nonzero(lanes.pick(wave.geometry.in_block) % size == 0)
    if lanes.count != leaders * size:
        group = "warp" if size == WARP else "warpgroup"
        raise InvalidProgramError(f"all {size} threads of a {group} must run this instruction, but some do not")


def gather(wave: Wave, readers: list[Reader], lanes: Lanes) -> Array:
    """Return a row per register and a column per active thread."""
    rows = np.array([read(wave.registers) for read in readers])
    return rows if lanes.everyone else rows.take(lanes.threads, axis=1)


def scatter(wave: Wave, writers: list[Writer], rows: Array, lanes: Lanes) -> None:
    """Undo `gather`."""
    if not lanes.everyone:
        rows, active = np.empty((len(rows), len(lanes.mask)), rows.dtype), rows
        rows[:, lanes.threads] = active
    for write, row in zip(writers, rows):
        write(wave.registers, row, lanes)


def to_numbers(bits: Array, type: str) -> Array:
    """Return the elements along the last axis as float64. The tensor cores ignore the low 13 bits of a tf32."""
    if type == "tf32":
        bits = bits.view(np.uint32) & 0xFFFFE000
    return FORMATS[type].decode(bits) if type in FORMATS else bits.view(DTYPES[type]).astype(np.float64)


def to_matrices(registers: Array, type: str, rows: int) -> Array:
    """Return each warp's A, or its B transposed."""
    numbers = to_numbers(registers, type)
    pieces = numbers.reshape(len(registers) * 8 // rows, rows // 8, registers.shape[1] // WARP, 8, -1)
    return pieces.transpose(2, 1, 3, 0, 4).reshape(pieces.shape[2], rows, -1)


def accumulate(product: Array, addend: Array | None, addend_type: str, type: str, saturate: bool) -> Array:
    """Add each warp's product to the accumulator's registers, rounding once. A lane holds pairs of columns."""
    warps, rows, columns = product.shape
    pairs = product.reshape(warps, rows // 8, 8, columns // 8, 4, 2).transpose(3, 1, 5, 0, 2, 4)
    total = np.ascontiguousarray(pairs).reshape(-1, warps * WARP)
    if addend is not None:
        numbers = to_numbers(addend, addend_type)
        if addend_type == "f16":
            numbers = numbers.reshape(len(addend), -1, 2).transpose(0, 2, 1).reshape(total.shape)
        total += numbers
    if type == "s32":
        return (np.clip(total, -(2**31), 2**31 - 1) if saturate else total).astype(np.int64).astype(np.int32)
    held = FORMATS[type].encode(total)
    return held[0::2] | held[1::2].astype(np.uint32) << 16 if type == "f16" else held
