"""TLE's buffers: memory private to a program, reached through pointers or as a whole."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tegula import ir
from tegula.language import memory
from tegula.language.arithmetic import truth
from tegula.language.checks import describe, known, static_axis
from tegula.language.compile_time import Tuple, base_type, base_value
from tegula.language.conversions import as_type, convert
from tegula.language.creation import arange
from tegula.language.dtypes import dtype, int8, int32, pointer_type
from tegula.language.gluon.shared import allocate_shared_memory, shared_memory_descriptor, stored_type
from tegula.language.indexing import along_axis
from tegula.language.shapes import broadcast_all, broadcast_to, reshape
from tegula.language.tensors import emit, tensor
from tegula.language.tle.arguments import counted, extents, scalar
from tegula.language.tracing import builtin
from tegula.layouts import NamedSharedLayout, SwizzledSharedLayout

ROW_MAJOR = SwizzledSharedLayout(1, 1, 1, [0])  # Of one row; the axes before it count rows.


@dataclass(frozen=True)
class scope:
    """A kind of memory."""

    name: str


smem, tmem = scope("share_memory"), scope("tensor_memory")


@dataclass(frozen=True)
class buffered_tensor_type(base_type):
    element_ty: dtype
    shape: Tuple
    storage: scope
    layout: Any
    alloc_shape: Tuple

    def mangle(self) -> str:
        return (
            f"B{self.element_ty.mangle()}S{'_'.join(map(str, self.shape))}S{self.storage.name}L{self.layout.mangle()}L"
        )


def rounded_up(side: int) -> int:
    return 1 << (side - 1).bit_length()


class buffered_tensor(base_value):
    """A window on an allocation.

    Element `i` lies at `starts + i * steps` of `whole`, after the coordinates in `fixed`; `owner` is the program of the
    cluster that holds it, if that is another. A window that is all of `whole` can be given to the hardware's units.
    """

    def __init__(self, whole: shared_memory_descriptor, shape: Sequence[int], storage: scope) -> None:
        self.whole, self.shape, self.storage = whole, Tuple(shape), storage
        self.fixed, self.starts, self.steps = Tuple(), Tuple([0] * len(shape)), Tuple([1] * len(shape))
        self.owner: tensor | None = None

    @property
    def dtype(self) -> dtype:
        return self.whole.dtype

    @property
    def type(self) -> buffered_tensor_type:
        return buffered_tensor_type(
            self.dtype, self.shape, self.storage, self.whole.layout, Tuple(self.whole.alloc_shape)
        )

    @property
    def is_whole(self) -> bool:
        return self.shape == self.whole.shape and self.owner is None

    def __repr__(self) -> str:
        return f"buffer<{self.dtype}{list(self.shape)}>"

    def changed(self, **fields: Any) -> buffered_tensor:
        twin = copy.copy(self)
        vars(twin).update(fields)
        return twin

    def slot(self, stage: Any) -> buffered_tensor:
        """One entry of the first axis."""
        if len(self.shape) < 2:
            raise ValueError(f"slot needs a buffer of two or more axes, not {self}")
        if isinstance(stage := known(stage), int) and not 0 <= stage < self.shape[0]:
            raise ValueError(f"stage {stage} is out of range for {self}")
        place = scalar(stage, "a stage") * self.steps[0] + self.starts[0]
        rest = {"shape": self.shape[1:], "starts": self.starts[1:], "steps": self.steps[1:]}
        if not self.fixed and self.whole.rank > self.whole.linear_layout.rank:
            return self.changed(whole=self.whole.index(place), **rest)
        return self.changed(fixed=Tuple([*self.fixed, place]), **rest)

    def reshape(self, shape: Any) -> buffered_tensor:
        """The same elements in row-major order."""
        sides = extents(shape, "a shape")
        if math.prod(sides) != math.prod(self.shape) or self.shape != self.whole.shape:
            raise ValueError(f"cannot reshape {self} to {list(sides)}: it takes a whole buffer of as many elements")
        is_plain = self.whole.layout == ROW_MAJOR
        whole = self.whole.reinterpret(shape=sides) if is_plain else self.whole.reshape(sides)
        return buffered_tensor(whole, sides, self.storage).changed(owner=self.owner)

    def subslice(self, start: Any, length: Any, dim: int = -1) -> buffered_tensor:
        """`length` entries of axis `dim` from `start`; or, given lists, of every axis."""
        starts, sizes = [0] * len(self.shape), list(self.shape)
        if isinstance(start, tuple | list):
            starts, sizes = list(start), list(length)
        else:
            starts[static_axis(dim, len(sizes))], sizes[static_axis(dim, len(sizes))] = start, length
        return self.window([counted(one, "a start", 0) for one in starts], extents(sizes, "a length"), [1] * len(sizes))

    def window(self, starts: Sequence[Any], sizes: Sequence[int], steps: Sequence[int]) -> buffered_tensor:
        if not len(starts) == len(sizes) == len(steps) == len(self.shape):
            raise ValueError(f"a window on {self} needs one entry for each of its axes")
        for start, size, step, side in zip(starts, sizes, steps, self.shape):
            if (first := start if isinstance(start, int) else 0) < 0 or first + (size - 1) * step >= side:
                raise ValueError(f"a window of {list(sizes)} from {list(starts)} lies outside {self}")
        starts = Tuple(old + new * step for old, new, step in zip(self.starts, starts, self.steps))
        return self.changed(shape=Tuple(sizes), starts=starts, steps=Tuple(a * b for a, b in zip(self.steps, steps)))

    def pointers(self, indices: Sequence[tensor]) -> tensor:
        moved = [convert(index, int32) * step + start for index, start, step in zip(indices, self.starts, self.steps)]
        coordinates = [coordinate.handle for coordinate in broadcast_all(*self.fixed, *moved)]
        local = emit(ir.BufferAddress(self.whole.handle, coordinates), type=pointer_type(self.dtype, 3))
        return local if self.owner is None else in_program(local, self.owner)

    def lanes(self, extent: Sequence[Any] | None = None) -> tuple[tensor, tensor | None]:
        """Pointers to a tile that covers the window, and a mask of the `extent` that counts, if any lane does not."""
        lines = [along_axis(arange(0, rounded_up(side)), axis, len(self.shape)) for axis, side in enumerate(self.shape)]
        limits = [*zip(lines, self.shape), *zip(lines, extent or ())]
        tests = [line < limit for line, limit in limits if isinstance(limit, tensor) or limit < line.numel]
        return self.pointers(lines), math.prod(tests, start=truth(True)) if tests else None

    @property
    def _is_one_tile(self) -> bool:
        return self.is_whole and all(side == rounded_up(side) for side in self.shape)

    def load(self, writable: bool = True, target_shape: Any = None) -> tensor:
        """The contents as a tile. An axis that is no power of two is filled up with zeros."""
        loaded = self.whole.load(None) if self._is_one_tile else memory.load(*self.lanes())
        return loaded if target_shape is None else reshape(loaded, target_shape)

    def store(self, value: Any) -> None:
        """Overwrite the contents."""
        filled = broadcast_to(as_type(value, self.dtype), [rounded_up(side) for side in self.shape])
        if self._is_one_tile:
            self.whole.store(filled)
        else:
            pointers, mask = self.lanes()
            memory.store(pointers, filled, mask)


def in_program(pointers: tensor, rank: tensor) -> tensor:
    element = pointers.dtype.element_ty  # type: ignore[attr-defined]
    return emit(ir.RemoteAddress(pointers.handle, rank.handle), type=pointer_type(element, 7))


def checked_buffer(buffer: Any, what: str) -> buffered_tensor:
    if not isinstance(buffer, buffered_tensor):
        raise ValueError(f"{what} must be a buffer from alloc, not {describe(buffer)}")
    return buffer


def _allocated_shape(shape: Sequence[int], layout: NamedSharedLayout) -> list[int]:
    copies = max(0, len(shape) - layout.rank)
    return [*shape[:copies], *map(rounded_up, shape[copies:])]


def allocate(shape: Sequence[int], type: dtype, layout: NamedSharedLayout, storage: scope) -> buffered_tensor:
    return buffered_tensor(allocate_shared_memory(type, _allocated_shape(shape, layout), layout), shape, storage)


def alias_of(
    buffer: buffered_tensor, offset: int, shape: Sequence[int], type: dtype, layout: NamedSharedLayout
) -> buffered_tensor:
    """The bytes of `buffer` from `offset` on, as another buffer."""
    sides, size = _allocated_shape(shape, layout), stored_type(type).itemsize
    room, needed = buffer.whole.numel * stored_type(buffer.dtype).itemsize, math.prod(sides) * size
    if buffer.fixed or buffer.owner is not None or offset % size or offset + needed > room:
        raise ValueError(f"{needed} bytes of {type} from byte {offset} do not fit in, or are not aligned in, {buffer}")
    granule = math.gcd(room, offset, needed, 1024)
    granules = buffer.whole.reinterpret(int8, [room // granule, granule], ROW_MAJOR)
    whole = granules.slice(offset // granule, needed // granule).reinterpret(type, sides, layout)
    return buffered_tensor(whole, shape, buffer.storage)


@builtin
def local_ptr(buffer: buffered_tensor, indices: Any = None) -> tensor:
    """Pointers to the elements at `indices`: for each axis a scalar, or else a tile, all of one shape.

    Without `indices` it points at the whole buffer. The compiler orders a store before a later load.
    """
    checked_buffer(buffer, "local_ptr's operand")
    if indices is None:
        pointers, mask = buffer.lanes()
        if mask is not None:
            raise ValueError(f"no tile has the shape of {buffer}: give indices, or take a slot of it")
        return pointers
    if not isinstance(indices, tuple | list) or len(indices) != len(buffer.shape):
        raise ValueError(
            f"the indices must be a tuple with one entry for each axis of {buffer}, not {describe(indices)}"
        )
    places = [index if isinstance(index, tensor) else scalar(index, "an index") for index in indices]
    if not all(place.dtype.is_int() for place in places) or len({place.shape for place in places}) > 1:
        raise ValueError(f"the indices must be integers of one shape, with no broadcasting, not {places}")
    return buffer.pointers(places)
