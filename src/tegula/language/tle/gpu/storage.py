"""Allocating buffers, and saying where a tile should live."""

from __future__ import annotations

from typing import Any

from tegula import layouts
from tegula.language import dtypes
from tegula.language.checks import choice, describe
from tegula.language.gluon.tiles import convert_layout
from tegula.language.tensors import tensor
from tegula.language.tle import buffers
from tegula.language.tle.arguments import counted, extents, tile
from tegula.language.tle.buffers import ROW_MAJOR, buffered_tensor, smem
from tegula.language.tle.gpu import encodings
from tegula.language.tle.tiles import stage_in_shared_memory
from tegula.language.tracing import builtin

_SWIZZLE_PERIOD = 1024  # Bytes. A swizzled buffer must start at a multiple of it.


@builtin
def alloc(
    shape: Any,
    dtype: dtypes.dtype,
    layout: Any = None,
    scope: buffers.scope = smem,
    init_value: Any = None,
    alias: buffered_tensor | None = None,
    alias_offset_bytes: int = 0,
    nv_mma_shared_layout: bool = True,
) -> buffered_tensor:
    """A buffer private to the program: swizzled for tensor cores or, without `nv_mma_shared_layout`, row-major.

    With `alias`, nothing is allocated: it is that buffer's bytes from `alias_offset_bytes` on.
    """
    sides, offset = extents(shape, "a buffer's shape"), counted(alias_offset_bytes, "alias_offset_bytes", 0)
    for value, kind, what in (dtype, dtypes.dtype, "dtype"), (scope, buffers.scope, "scope"):
        if not isinstance(value, kind):
            raise ValueError(f"{describe(value)} is not a {what}")
    if scope != smem:
        raise RuntimeError(f"only smem can be allocated, not {scope.name}")
    if layout is None and nv_mma_shared_layout and offset % _SWIZZLE_PERIOD == 0:
        layout = encodings.nv_mma_shared_layout.make_default(sides, dtype)
    if not isinstance(layout, encodings.shared_layout | layouts.NamedSharedLayout | None):
        raise ValueError(f"{describe(layout)} is not a layout of shared memory")
    named = layout.for_buffer(sides, dtype) if isinstance(layout, encodings.shared_layout) else layout or ROW_MAJOR
    if alias is not None:
        if init_value is not None:
            raise ValueError("an alias cannot have an init_value")
        return buffers.alias_of(buffers.checked_buffer(alias, "an alias"), offset, sides, dtype, named)
    buffer = buffers.allocate(sides, dtype, named, scope)
    if init_value is not None:
        buffer.store(init_value)
    return buffer


@builtin
def memory_space(input: tensor, space: str) -> tensor:
    """`input`, with advice on where to keep it. A load marked "shared_memory" is staged there."""
    if choice(space, ("shared_memory", "tensor_memory", "register"), "a memory space") == "shared_memory":
        stage_in_shared_memory([tile(input, "memory_space's operand").handle.producer])
    return input


@builtin
def set_layout(value: tensor, layout: Any) -> tensor:
    """The same values, held in `layout` at this point."""
    if not isinstance(layout, encodings.distributed_encoding):
        raise ValueError(f"{describe(layout)} is not a layout of registers")
    return convert_layout(convert_layout(tile(value, "set_layout's operand"), layout), None)
