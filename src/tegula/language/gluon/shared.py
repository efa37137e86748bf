"""Buffers in shared memory, and views of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.language import atomics, memory
from tegula.language.checks import describe, element_type, static_axis, static_int, static_ints, tile_shape
from tegula.language.compile_time import Tuple, base_type, base_value
from tegula.language.conversions import as_type, convert, to_tensor
from tegula.language.creation import arange
from tegula.language.dtypes import dtype, int8, int32, pointer_type
from tegula.language.gluon.tiles import checked_layout
from tegula.language.indexing import along_axis
from tegula.language.shapes import broadcast_all
from tegula.language.tensors import emit, emit_in_layout, tensor
from tegula.language.tracing import builtin, current
from tegula.layouts import NamedSharedLayout, SharedLayout, SharedLinearLayout


class shared_memory_descriptor_type(base_type):
    def __init__(self, element_ty: dtype, shape: Sequence[int], layout: Any, alloc_shape: Sequence[int]) -> None:
        self.element_ty, self.shape, self.layout, self.alloc_shape = (
            element_ty,
            Tuple(shape),
            layout,
            Tuple(alloc_shape),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, shared_memory_descriptor_type) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return (
            f"shared_memory_descriptor<{self.element_ty}, {list(self.shape)}, {self.layout}, {list(self.alloc_shape)}>"
        )

    def mangle(self) -> str:
        sides, allocated = ("_".join(map(str, shape)) for shape in (self.shape, self.alloc_shape))
        return f"MD{self.element_ty.mangle()}S{sides}SL{self.layout.mangle()}LAS{allocated}ASMD"


def stored_type(type: dtype) -> dtype:
    return int8 if type.is_bool() else type


def _checked_linear(layout: Any, shape: ir.Shape) -> SharedLayout:
    if not isinstance(layout, NamedSharedLayout):
        raise CompilationError(f"expected a shared layout such as gl.SwizzledSharedLayout, not {describe(layout)}")
    if not shape or min(shape) < 1:
        raise CompilationError(f"a buffer needs at least one axis, and no empty one, but its shape is {list(shape)}")
    return layout.linear(shape)


def scalar_index(value: Any, what: str) -> ir.Value:
    index = to_tensor(value)
    if index.handle.shape or not index.dtype.is_int():
        raise CompilationError(f"{what} must be one integer, not {describe(value)}")
    return convert(index, int32).handle


def _scatter_update(update: Callable[..., tensor]) -> Callable[..., tensor]:
    def scatter(self: shared_memory_descriptor, values: Any, indices: tensor, axis: int, mask: Any = None) -> tensor:
        """As `scatter`, but combining atomically. It gives what the buffer held."""
        return update(self._pointers(indices, axis, values), values, mask, "relaxed", "cta")

    return scatter


class shared_memory_descriptor(base_value):
    """A buffer, or a view that shares one's memory."""

    def __init__(self, handle: ir.Value, dtype: dtype, layout: Any, alloc_shape: Sequence[int] | None = None) -> None:
        self.handle, self.dtype, self.layout = handle, dtype, layout
        self.alloc_shape = tuple(alloc_shape or handle.shape)

    @property
    def shape(self) -> Tuple:
        return Tuple(self.handle.shape)

    @property
    def rank(self) -> int:
        return len(self.handle.shape)

    @property
    def numel(self) -> int:
        return self.handle.type.count

    @property
    def nbytes_per_cta(self) -> int:
        parts = 1 << sum(map(any, self.linear_layout.block))
        return self.numel * self.handle.element.size // parts

    @property
    def type(self) -> shared_memory_descriptor_type:
        return shared_memory_descriptor_type(self.dtype, self.shape, self.layout, self.alloc_shape)

    @property
    def linear_layout(self) -> SharedLayout:
        linear = self.handle.type.layout
        assert isinstance(linear, SharedLayout)
        return linear

    def __repr__(self) -> str:
        return repr(self.type)

    def load(self, layout: Any) -> tensor:
        """The contents, as a tile in `layout`."""
        layout = checked_layout(layout, tile_shape(self.shape))
        return convert(emit_in_layout(ir.BufferLoad(self.handle), stored_type(self.dtype), layout), self.dtype)

    def store(self, value: tensor) -> None:
        """Overwrite the contents with a tile of the same shape and type."""
        if not isinstance(value, tensor) or (value.dtype, value.shape) != (self.dtype, self.shape):
            raise CompilationError(f"this buffer holds {self.dtype}{list(self.shape)}, not {describe(value)}")
        current().builder.append(ir.BufferStore(self.handle, convert(value, stored_type(self.dtype)).handle))

    def index(self, index: Any) -> shared_memory_descriptor:
        """One entry of the first axis."""
        if self.rank < 2:
            raise CompilationError(f"only a buffer of two or more axes can be indexed, not {self}", hint="use slice")
        if isinstance(index, int) and not 0 <= index < self.shape[0]:
            raise CompilationError(f"index {index} is out of range for a buffer of shape {list(self.shape)}")
        place = scalar_index(index, "a buffer's index")
        if self.rank > self.linear_layout.rank:
            return self._view(ir.BufferIndex(self.handle, place), self.layout, self.alloc_shape[1:])
        raise CompilationError(
            f"the layout of {self} covers all its axes, so none is left to index",
            hint="give the layout of one entry when allocating, or use slice",
        )

    def slice(self, start: int, length: int, dim: int = 0) -> shared_memory_descriptor:
        """`length` entries of axis `dim`, from `start`."""
        axis, length = static_axis(dim, self.rank), static_int(length, "a slice's length")
        known = 0 if isinstance(start, tensor) else start
        if not (length > 0 and 0 <= known <= self.shape[axis] - length):
            raise CompilationError(f"{length} entries from {start} do not fit in axis {axis} of {list(self.shape)}")
        if axis >= self.rank - self.linear_layout.rank and (length & length - 1 or known % length):
            raise CompilationError(
                f"a slice's length must be a power of two that divides its start, not {length} from {start}"
            )
        op = ir.BufferSlice(self.handle, scalar_index(start, "a slice's start"), length, axis)
        return self._view(op, self.layout, self.alloc_shape)

    def permute(self, order: Sequence[int]) -> shared_memory_descriptor:
        """The same elements with the axes in `order`."""
        order = static_ints(order, "an axis")
        if sorted(order) != list(range(self.rank)):
            raise CompilationError(f"permute needs each of the buffer's {self.rank} axes once, not {list(order)}")
        return self._view(ir.BufferPermute(self.handle, order), None, [self.alloc_shape[axis] for axis in order])

    def reshape(self, shape: Sequence[int], layout: Any = None) -> shared_memory_descriptor:
        """The same elements in row-major order. The layout follows; one that is given must be that one."""
        shape = tile_shape(shape)
        if math.prod(shape) != self.numel:
            raise CompilationError(f"cannot reshape a buffer of {list(self.shape)} to {list(shape)}")
        view = self._view(ir.BufferReshape(self.handle, shape), layout, shape)
        if layout is not None and _checked_linear(layout, shape).stacked(shape) != view.linear_layout:
            raise CompilationError(
                f"reshaping {self} to {list(shape)} does not give {layout}", hint="leave the layout out"
            )
        return view

    def reinterpret(
        self, dtype: dtype | None = None, shape: Any = None, layout: Any = None
    ) -> shared_memory_descriptor:
        """The same bytes as another buffer; what is not given stays."""
        type, layout = element_type(dtype or self.dtype), layout or self.layout
        shape = static_ints(shape or self.shape, "each side of a shape")
        op = ir.BufferReinterpret(self.handle, stored_type(type).ir, shape)
        return shared_memory_descriptor(current().builder.emit(op, _checked_linear(layout, shape)), type, layout)

    _reinterpret = reinterpret

    def _keep_alive(self) -> None:
        """Keep the memory from being reused before here."""
        current().builder.append(ir.KeepAlive(self.handle))

    def gather(self, indices: tensor, axis: int) -> tensor:
        """The elements whose coordinate along `axis` is in `indices`, in its shape and layout."""
        return memory.load(self._pointers(indices, axis))

    def scatter(self, values: Any, indices: tensor, axis: int) -> None:
        """The inverse of `gather`."""
        memory.store(self._pointers(indices, axis, values), values)

    atomic_scatter_add = _scatter_update(atomics.atomic_add)
    atomic_scatter_and = _scatter_update(atomics.atomic_and)
    atomic_scatter_max = _scatter_update(atomics.atomic_max)
    atomic_scatter_min = _scatter_update(atomics.atomic_min)
    atomic_scatter_or = _scatter_update(atomics.atomic_or)
    atomic_scatter_xchg = _scatter_update(atomics.atomic_xchg)
    atomic_scatter_xor = _scatter_update(atomics.atomic_xor)

    def _pointers(self, indices: tensor, axis: int, values: Any = 0) -> tensor:
        if not isinstance(indices, tensor) or not indices.dtype.is_int() or len(indices.shape) != self.rank:
            raise CompilationError(f"expected integer indices with {self.rank} axes, not {describe(indices)}")
        indices, axis = broadcast_all(as_type(indices, int32), to_tensor(values))[0], static_axis(axis, self.rank)
        if any(other != axis and side > self.shape[other] for other, side in enumerate(indices.shape)):
            raise CompilationError(
                f"indices of shape {list(indices.shape)} reach outside a buffer of {list(self.shape)}"
            )
        lines = [along_axis(arange(0, side), other, self.rank) for other, side in enumerate(indices.shape)]
        coordinates = broadcast_all(*lines[:axis], indices, *lines[axis + 1 :])
        op = ir.BufferAddress(self.handle, [coordinate.handle for coordinate in coordinates])
        return emit(op, indices, pointer_type(self.dtype, 3))

    def _view(self, op: ir.Op, layout: Any, alloc_shape: Sequence[int]) -> shared_memory_descriptor:
        handle = current().builder.emit(op)
        linear = handle.type.layout
        assert isinstance(linear, SharedLayout)
        return shared_memory_descriptor(handle, self.dtype, layout or SharedLinearLayout.of(linear), alloc_shape)


@builtin
def allocate_shared_memory(
    element_ty: dtype, shape: Any, layout: Any, value: tensor | None = None
) -> shared_memory_descriptor:
    """A new buffer, holding `value` if one is given. Axes before those of `layout` count copies, in any number."""
    type, sides = element_type(element_ty), static_ints(shape, "each side of a shape")
    handle = current().builder.emit(ir.Allocate(stored_type(type).ir, sides), _checked_linear(layout, sides))
    buffer = shared_memory_descriptor(handle, type, layout)
    if value is not None:
        buffer.store(value)
    return buffer


def buffer_handle(buffer: Any, what: str) -> ir.Value:
    if not isinstance(buffer, shared_memory_descriptor):
        raise CompilationError(f"{what} must be a shared memory descriptor, not {describe(buffer)}")
    return buffer.handle
