"""The layout that a loaded tile has in shared memory, where TMA or `cp.async` can write it and `wgmma` read it."""

from __future__ import annotations

from functools import lru_cache

from tegula import ir
from tegula.backends.cuda.planning.coalescing import contiguous_axis
from tegula.ir import Builder, Element, Shape, Value
from tegula.layouts import NVMMASharedLayout, SharedLayout
from tegula.passes.alignment import Alignments

TileLoad = ir.Load | ir.DescriptorLoad
STAGING = "staging"
"""The hint on the only write to a buffer that planning made for an operand."""


@lru_cache(maxsize=256)
def swizzled_layout(shape: Shape, bits: int, axis: int = -1) -> SharedLayout:
    """Rows run along `axis`, with the widest swizzle that they allow."""
    order = [other for other in range(len(shape)) if other != axis % len(shape)] + [axis % len(shape)]
    rows_last = [shape[each] for each in order]
    layout = NVMMASharedLayout.get_default_for(rows_last, max(bits, 8)).linear(rows_last)
    return layout.permuted([order.index(each) for each in range(len(shape))])


def row_axis(load: TileLoad, alignments: Alignments) -> int:
    """The axis along which the loaded tile is contiguous in memory."""
    return contiguous_axis(load.pointer, alignments) if isinstance(load, ir.Load) else len(load.result.shape) - 1


def staged_layout(load: TileLoad, alignments: Alignments) -> SharedLayout:
    return swizzled_layout(load.result.shape, load.result.element.bits, row_axis(load, alignments))


def allocate(builder: Builder, element: Element, shape: Shape, layout: SharedLayout) -> Value:
    return builder.emit(ir.Allocate(element, shape), layout)


def allocate_barriers(builder: Builder, count: int, arrivals: int) -> Value:
    barriers = allocate(builder, ir.i64, (count, 1), SharedLayout.row_major((1,)))
    for index in range(count):
        builder.append(ir.MBarrierInit(entry(builder, barriers, index), arrivals))
    return barriers


def entry(builder: Builder, buffer: Value, index: Value | int) -> Value:
    return builder.emit(ir.BufferIndex(buffer, builder.constant(index, ir.i32) if isinstance(index, int) else index))


def byte_size(value: Value) -> int:
    return value.type.count * value.element.size
