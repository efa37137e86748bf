"""Reads a shared layout as the copy engine (TMA) and `wgmma` see it: a swizzle on top of plain strides.

With a swizzle of 32, 64 or 128 bytes, the hardware XORs one, two or three bits of an address, from bit 7 up, into the
bits from 4 up. If undoing that leaves each bit of a coordinate with an address bit of its own, the layout suits it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

from tegula.layouts import gf2
from tegula.layouts.linear import LayoutError, Shape, SharedLayout, unflatten
from tegula.layouts.shared import MAX_BOX

_CORE_ROW_BYTES = 16
_CORE_ROWS = 8
_BOX_ALIGNMENT = 128


def _readings(layout: SharedLayout, shape: Shape, size: int) -> Iterator[tuple[int, list[int]]]:
    """Each swizzle that fits a view of `shape`, with the byte stride of each bit of its flat coordinate.

    A bit that another block holds has stride 0.
    """
    units = gf2.units(gf2.log2(prod(shape)))
    offsets = [layout.offset_of(unflatten(unit, shape)) % (1 << len(layout.offset)) * size for unit in units]
    for swizzle in () if layout.padding else (128, 64, 32, 0):
        strides = [offset ^ (offset >> 7 << 4) % max(swizzle, 1) for offset in offsets]
        if all(stride == 0 or gf2.is_power_of_two(stride) for stride in strides):
            yield swizzle, strides


def _run(strides: Sequence[int], first: int) -> int:
    """How many elements lie `first` bytes apart."""
    return 1 << next((bit for bit, stride in enumerate(strides) if stride != first << bit), len(strides))


def _by_axis(strides: Sequence[int], shape: Shape) -> list[Sequence[int]]:
    ends = [sum(map(gf2.log2, shape[axis:])) for axis in range(len(shape) + 1)]
    return [strides[low:high] for high, low in pairwise(ends)]


class BulkFormat(NamedTuple):
    """How the copy engine moves a block: as one or more boxes."""

    swizzle: int
    box: Shape
    copies: tuple[tuple[Shape, int], ...]
    """Where each box starts in the block, and in shared memory, in bytes."""

    @property
    def alignment(self) -> int:
        """A box starts where the swizzle's pattern does."""
        return max(_BOX_ALIGNMENT, self.swizzle * _CORE_ROWS)


def bulk_format(layout: SharedLayout, view: Shape, block: Shape, size: int) -> BulkFormat:
    """The fewest boxes that fill a `view` of `layout`, which has the elements of `block` in the same order."""
    options = []
    for swizzle, strides in _readings(layout, view, size):
        box: list[int] = []
        filled = size
        for along_axis in reversed(_by_axis(strides, block)):
            box.insert(0, min(_run(along_axis, filled), MAX_BOX, swizzle // size if swizzle and not box else MAX_BOX))
            filled *= box[0]
        outside = [(unit, stride) for unit, stride in zip(gf2.units(len(strides)), strides) if stride >= filled]
        is_whole = len([stride for stride in strides if 0 < stride < filled]) == gf2.log2(filled // size)
        row_fits = box[-1] * size == swizzle if swizzle else box[-1] * size >= _CORE_ROW_BYTES
        starts, places = (gf2.table(each[part] for each in outside) for part in (0, 1))
        option = BulkFormat(swizzle, tuple(box), tuple(zip((unflatten(at, block) for at in starts), places)))
        if is_whole and row_fits and gf2.union(places) % option.alignment == 0:
            options.append(option)
    if not options:
        raise LayoutError(
            f"the copy engine cannot move a block of shape {list(block)} in this buffer's layout; it needs an "
            "NVMMASharedLayout that is not transposed, and rows of at least 16 bytes"
        )
    return min(options, key=lambda option: (len(option.copies), option.swizzle))


class MatrixFormat(NamedTuple):
    """The fields of a `wgmma` matrix descriptor, in bytes. The *outer* axis is M or N."""

    swizzle: int
    is_transposed: bool
    """Whether the outer axis is the contiguous one, rather than K."""
    leading_offset: int
    stride_offset: int
    extent: int
    """How far along the outer axis one descriptor reaches."""
    strides: tuple[int, ...]
    """For each bit of the flat coordinate."""


def matrix_format(layout: SharedLayout, view: Shape, inner_axis: int, size: int) -> MatrixFormat:
    """How `wgmma` reads an operand whose axis `inner_axis` is K. One instruction takes 32 bytes of K."""
    options = []
    for swizzle, strides in _readings(layout, view, size):
        axes, row = _by_axis(strides, view), max(swizzle, _CORE_ROW_BYTES)
        inner, outer = axes[inner_axis], axes[1 - inner_axis]
        row_bits = gf2.log2(row // size)
        if _run(inner, size) * size >= min(row, 32) and _run(outer, row) >= _CORE_ROWS:
            leading = _CORE_ROW_BYTES if swizzle else inner[row_bits]
            groups = outer[3:] or [row * _CORE_ROWS]
            extent = _CORE_ROWS * _run(outer[3:], groups[0] or -1)
            options.append(MatrixFormat(swizzle, False, leading, groups[0], extent, tuple(strides)))
        elif size == 2 and _run(inner, row) >= _CORE_ROWS and (width := _run(outer[:row_bits], size)) >= _CORE_ROWS:
            groups = outer[row_bits:] or [row * _CORE_ROWS]
            extent = width * _run(outer[row_bits:], groups[0] or -1) if width * size == row else width
            leading, stride = (groups[0], inner[3]) if swizzle else (inner[3], groups[0])
            options.append(MatrixFormat(swizzle, True, leading, stride, extent, tuple(strides)))
    if not options:
        raise LayoutError(
            "wgmma cannot read a buffer in this layout; it needs an NVMMASharedLayout with a swizzle and, unless the "
            "elements have 16 bits, with K contiguous"
        )
    return max(options, key=lambda option: option.extent)
