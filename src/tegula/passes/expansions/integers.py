"""Bit counts and other functions of integers."""

from __future__ import annotations

from tegula.ir import i32, u32, u64
from tegula.ir.types import integer_type
from tegula.passes.expansions.lanes import Lane, where
from tegula.passes.expansions.registry import expands


def _stripes(x: Lane, width: int) -> int:
    """Alternate runs of `width` ones and zeros, starting with ones: 0x33333333 for 2."""
    return ((1 << x.dtype.bits) - 1) // ((1 << width) + 1)


def _widths(x: Lane) -> list[int]:
    return [1 << level for level in range(x.dtype.bits.bit_length() - 1)]


@expands
def popc(x: Lane) -> Lane:
    counts = x.unsigned
    for width in 1, 2, 4:
        counts = (counts & _stripes(x, width)) + (counts >> width & _stripes(x, width))
    every_byte = ((1 << x.dtype.bits) - 1) // 255
    return (counts * every_byte >> x.dtype.bits - 8).to(i32)


@expands
def clz(x: Lane) -> Lane:
    smeared = x.unsigned
    for width in _widths(x):
        smeared |= smeared >> width
    return (~smeared).signed.call("popc", dtype=i32)


@expands
def ffs(x: Lane) -> Lane:
    return where(x == 0, 0, (x ^ x - 1).call("popc", dtype=i32))


@expands
def brev(x: Lane) -> Lane:
    bits = x.unsigned
    for width in _widths(x):
        bits = (bits & _stripes(x, width)) << width | bits >> width & _stripes(x, width)
    return bits.view(x.dtype)


def permute_bytes(low: Lane, high: Lane, selector: Lane, extends_signs: bool) -> Lane:
    """Each nibble of `selector` picks one of eight bytes. Its top bit may ask for that byte's sign instead."""
    result = low.like(0).view(u32)
    for index in range(4):
        nibble = selector.view(u32) >> 4 * index
        byte = where((nibble & 4) != 0, high, low).view(u32) >> ((nibble & 3) << 3) & 0xFF
        if extends_signs:
            byte = where((nibble & 8) != 0, (byte >> 7) * 0xFF, byte)
        result |= byte << 8 * index
    return result.view(low.dtype)


@expands
def byte_perm(low: Lane, high: Lane, selector: Lane) -> Lane:
    return permute_bytes(low, high, selector, extends_signs=False)


@expands
def mul24(x: Lane, y: Lane) -> Lane:
    return (x << 8 >> 8) * (y << 8 >> 8)


@expands
def hadd(x: Lane, y: Lane) -> Lane:
    return (x & y) + ((x ^ y) >> 1)


@expands
def rhadd(x: Lane, y: Lane) -> Lane:
    return (x | y) - ((x ^ y) >> 1)


@expands
def sad(x: Lane, y: Lane, addend: Lane) -> Lane:
    return where(x < y, y - x, x - y) + addend.view(x.dtype)


def multiply_high(x: Lane, y: Lane) -> Lane:
    """The upper half of the product. At 64 bits it is long multiplication in halves."""
    bits = x.dtype.bits
    if bits < 64:
        wide = integer_type(2 * bits, x.dtype.is_signed)
        return (x.to(wide) * y.to(wide) >> bits).to(x.dtype)
    half = 0xFFFFFFFF
    (x_high, x_low), (y_high, y_low) = ((side >> 32, side & half) for side in (x.view(u64), y.view(u64)))
    inner = x_high * y_low + (x_low * y_low >> 32)
    outer = x_low * y_high + (inner & half)
    high = (x_high * y_high + (inner >> 32) + (outer >> 32)).view(x.dtype)
    return high - (x >> 63 & y) - (y >> 63 & x) if x.dtype.is_signed else high
