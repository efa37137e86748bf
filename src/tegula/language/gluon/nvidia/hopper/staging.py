"""Transfers that signal an mbarrier as the copy engine does, but that the program's own threads carry out."""

from __future__ import annotations

from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.language import memory
from tegula.language.arithmetic import truth, where
from tegula.language.block_pointers import scalar_integers
from tegula.language.checks import describe
from tegula.language.compile_time import Tuple
from tegula.language.conversions import convert, reinterpret
from tegula.language.creation import arange
from tegula.language.dtypes import float32, int32, int64
from tegula.language.gluon.nvidia.ampere.mbarrier import barrier_handle, predicate
from tegula.language.gluon.shared import buffer_handle, shared_memory_descriptor
from tegula.language.tensors import tensor
from tegula.language.tracing import builtin, current

# A host `TensorDescriptorIm2Col` reaches a kernel as a named tuple.
tensor_descriptor_im2col = Tuple


@builtin
def async_store(dst: shared_memory_descriptor, value: tensor, mbarrier: shared_memory_descriptor) -> None:
    """Store a tile, and count its bytes towards `mbarrier`."""
    buffer_handle(dst, "the destination")
    dst.store(value)
    current().builder.append(ir.MBarrierComplete(barrier_handle(mbarrier), dst.nbytes_per_cta))


def _pixel_columns(descriptor: Any, coordinates: Tuple, offsets: Tuple) -> tensor:
    """The block: a row of channels for each pixel of a walk, last axis fastest, over the box in each image."""
    pixels, channels = descriptor.block_shape
    pointers, carry, inside = descriptor.base, arange(0, pixels), truth(True)
    for axis in reversed(range(len(coordinates) - 1)):
        place, step = coordinates[axis] + carry * descriptor.element_strides[axis], descriptor.element_strides[axis]
        if axis > 0:
            first = descriptor.pixel_box_lower_corner[axis - 1]
            end = descriptor.shape[axis] + descriptor.pixel_box_upper_corner[axis - 1]
            past = carry - (end - coordinates[axis]).cdiv(step)  # Steps beyond the end of the line that it starts in.
            line = (end - first).cdiv(step)
            place = where(past < 0, place, first + past % line * step) + offsets[axis - 1]
            carry = where(past < 0, 0, past // line + 1)
        inside &= (place >= 0) & (place < descriptor.shape[axis])
        pointers += convert(place, int64) * descriptor.strides[axis]
    channel = coordinates[-1] + arange(0, channels)
    mask = inside[:, None] & ((channel >= 0) & (channel < descriptor.shape[-1]))[None, :]
    block = memory.load(pointers[:, None] + channel[None, :], mask, float("nan") if descriptor.padding == "nan" else 0)
    return _rounded_to_tf32(block) if descriptor.round_f32_to_tf32 else block


def _rounded_to_tf32(x: tensor) -> tensor:
    bits = reinterpret(x, int32)
    return where(x != x, x, reinterpret((bits + 0xFFF + (bits >> 13 & 1)) & -0x2000, float32))


@builtin
def async_load_im2col(
    tensor_desc: Any,
    coord: Any,
    offsets: Any,
    barrier: shared_memory_descriptor,
    result: shared_memory_descriptor,
    pred: Any = True,
    multicast: bool = False,
    cache_policy: Any = None,
) -> None:
    """Load a block of pixels by channels, from the pixel at `coord` on, each moved by the filter's `offsets`."""
    if not hasattr(tensor_desc, "pixel_box_lower_corner"):
        raise CompilationError(f"expected a TensorDescriptorIm2Col, not {describe(tensor_desc)}")
    rank, builder = len(tensor_desc.shape), current().builder
    coordinates, moves = (
        scalar_integers(coord, int32, rank, "coordinates"),
        scalar_integers(offsets, int32, rank - 2, "offsets"),
    )
    condition = predicate(pred)
    with builder.inside(builder.block if condition is None else ir.Block()) as block:
        async_store(result, _pixel_columns(tensor_desc, coordinates, moves), barrier)
    if condition is not None:
        builder.append(ir.If(condition, block, ir.Block()))
