"""`tle.dsa`: buffers as accelerators with on-chip memories spell them. On every target they are the program's own."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from tegula.language import dtypes, memory
from tegula.language.arithmetic import maximum, minimum
from tegula.language.checks import describe, known
from tegula.language.shapes import item
from tegula.language.tensors import tensor
from tegula.language.tle import buffers, tiles
from tegula.language.tle.arguments import extents, scalar, tile
from tegula.language.tle.buffers import ROW_MAJOR, buffered_tensor, checked_buffer, local_ptr, scope
from tegula.language.tle.gpu.copies import check_pointers, sides_of
from tegula.language.tle.tiles import pipeline
from tegula.language.tracing import builtin

__all__ = [
    "add",
    "alloc",
    "ascend",
    "copy",
    "div",
    "extract_element",
    "extract_slice",
    "hint",
    "insert_slice",
    "local_ptr",
    "max",
    "min",
    "mul",
    "parallel",
    "pipeline",
    "sub",
    "subview",
    "to_buffer",
    "to_tensor",
]

ascend = SimpleNamespace(**{name: scope(name) for name in ("UB", "L1", "L0A", "L0B", "L0C")})


class parallel(pipeline):
    """A loop whose iterations the author declares independent."""


class hint:
    """`with hint(inter_no_alias=True):` is advice for the copies inside. The compiler tests for overlap by itself."""

    def __init__(self, inter_no_alias: bool = False) -> None:
        self.inter_no_alias = inter_no_alias

    def __enter__(self) -> None:
        return None

    def __exit__(self, *error: object) -> None:
        return None


@builtin
def alloc(shape: Any, dtype: dtypes.dtype, mem_addr_space: scope) -> buffered_tensor:
    """A row-major buffer in an on-chip memory, such as `ascend.UB`."""
    if not isinstance(mem_addr_space, scope):
        raise AssertionError(
            f"a buffer needs an address space such as tle.dsa.ascend.UB, not {describe(mem_addr_space)}"
        )
    return buffers.allocate(extents(shape, "a buffer's shape"), dtype, ROW_MAJOR, mem_addr_space)


@builtin
def copy(src: Any, dst: Any, shape: Any, inter_no_alias: bool = False) -> None:
    """Copy the first `shape` elements along each axis, which may be fewer than all, between a buffer and pointers."""
    buffer, pointers, inbound = sides_of(src, dst)
    check_pointers(buffer, pointers)
    if not isinstance(shape, tuple | list) or len(shape) != len(buffer.shape):
        raise AssertionError(f"a copy needs one extent for each axis of {buffer}, not {describe(shape)}")
    cells, mask = buffer.lanes([known(extent) for extent in shape])
    source, destination = (pointers, cells) if inbound else (cells, pointers)
    memory.store(destination, memory.load(source, mask), mask)


def _elementwise(name: str, combine: Callable[[tensor, tensor], tensor]) -> Callable[..., None]:
    def apply(input: buffered_tensor, other: buffered_tensor, result: buffered_tensor) -> None:
        """Combine two buffers, element by element, into a third."""
        if len({checked_buffer(buffer, f"each operand of {name}").shape for buffer in (input, other, result)}) > 1:
            raise ValueError(f"{name} needs buffers of one shape, not {input}, {other} and {result}")
        result.store(combine(input.load(), other.load()))

    apply.__name__ = apply.__qualname__ = name
    return builtin(apply)


add, sub = _elementwise("add", operator.add), _elementwise("sub", operator.sub)
mul, div = _elementwise("mul", operator.mul), _elementwise("div", operator.truediv)
max, min = _elementwise("max", maximum), _elementwise("min", minimum)


@builtin
def to_tensor(memref: buffered_tensor, writable: bool = True, target_shape: Any = None) -> tensor:
    """A buffer's contents as a tile."""
    return checked_buffer(memref, "to_tensor's operand").load(writable, target_shape)


@builtin
def to_buffer(
    tensor: tensor, space: scope | None = None, bind_buffer: buffered_tensor | None = None
) -> buffered_tensor:
    """A tile in a new buffer, or in `bind_buffer`."""
    buffer = bind_buffer or alloc(tile(tensor, "to_buffer's operand").shape, tensor.dtype, space or ascend.UB)
    checked_buffer(buffer, "bind_buffer").store(tensor)
    return buffer


def _window(offsets: Any, sizes: Any, strides: Any) -> tuple[list[Any], tuple[int, ...], tuple[int, ...]]:
    if any(isinstance(known(value), tensor) for value in (*sizes, *strides)):
        raise TypeError("a window's sizes and strides must be known at compile time")
    starts = [start if isinstance(start := known(offset), int) else scalar(start, "an offset") for offset in offsets]
    if any(isinstance(start, int) and start < 0 for start in starts):
        raise ValueError(f"a window's offsets cannot be negative, but are {starts}")
    return starts, extents(sizes, "the sizes"), extents(strides, "the strides")


@builtin
def subview(src: buffered_tensor, offsets: Any, sizes: Any, strides: Any) -> buffered_tensor:
    """A window on a buffer."""
    return checked_buffer(src, "subview's operand").window(*_window(offsets, sizes, strides))


@builtin
def extract_slice(ful: tensor, offsets: Any, sizes: Any, strides: Any) -> tensor:
    """A window on a tile. The offsets count elements."""
    return tiles.window(tile(ful, "extract_slice's operand"), *_window(offsets, sizes, strides))


@builtin
def insert_slice(ful: tensor, sub: tensor, offsets: Any, sizes: Any, strides: Any) -> tensor:
    """`ful` with a window replaced by `sub`."""
    starts, sizes, steps = _window(offsets, sizes, strides)
    if tile(sub, "the inserted tile").shape != sizes:
        raise ValueError(f"the window is {list(sizes)}, but the inserted tile is {sub}")
    return tiles.with_window(tile(ful, "insert_slice's operand"), sub, starts, steps)


@builtin
def extract_element(src: tensor, indice: Any) -> tensor:
    """One element of a tile."""
    return item(tile(src, "extract_element's operand")[indice])
