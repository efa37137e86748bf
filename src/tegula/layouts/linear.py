"""Linear layouts: which element of a tile each register, or each place in shared memory, holds.

Entry k of `register`, `lane`, `warp`, `block` or `offset` is the coordinate that bit k of that index contributes, and
contributions combine by XOR. With `lane=((0, 1), (0, 2), (1, 0), ...)`, lane 5 holds (0, 1) ^ (1, 0) = (1, 1).
The algebra works on *flat* coordinates, which are row-major element numbers; reshaping leaves those alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from tegula.layouts import gf2
from tegula.locks import cached_property

Shape = tuple[int, ...]
Basis = tuple[int, ...]
Bases = tuple[Basis, ...]

WARP_SIZE = 32
LANE_BITS = 5
MOST_BLOCK_THREADS = 1024
WARPGROUP = 4
"""Warps that issue a `wgmma`, or change their register count, together."""


class LayoutError(ValueError):
    """A layout is malformed, or does not suit the shape that it is used with."""


def flatten(coordinate: Sequence[int], shape: Sequence[int]) -> int:
    """The row-major number of an element."""
    flat = 0
    for index, size in zip(coordinate, shape):
        flat = flat * size + index
    return flat


def unflatten(flat: int, shape: Sequence[int]) -> Basis:
    """The coordinate of a row-major element number."""
    coordinate = []
    for size in reversed(shape):
        flat, index = divmod(flat, size)
        coordinate.append(index)
    return tuple(reversed(coordinate))


def along(axis: int, step: int, rank: int) -> Basis:
    """The basis that moves `step` along one axis."""
    return tuple(step if each == axis else 0 for each in range(rank))


def axis_mask(shape: Sequence[int], axis: int) -> int:
    """The bits of a flat coordinate that belong to `axis`."""
    return (shape[axis] - 1) * prod(shape[axis + 1 :])


def _flatten_all(bases: Bases, shape: Shape) -> tuple[int, ...]:
    return tuple(flatten(basis, shape) for basis in bases)


def _unflatten_all(columns: Iterable[int], shape: Shape) -> Bases:
    return tuple(unflatten(column, shape) for column in columns)


class Columns(NamedTuple):
    """The bases of a distributed layout as flat coordinates."""

    register: tuple[int, ...]
    lane: tuple[int, ...]
    warp: tuple[int, ...]
    block: tuple[int, ...]

    @property
    def thread(self) -> tuple[int, ...]:
        """One column for each bit of a thread's number: lanes, then warps, then the blocks of a cluster."""
        return self.lane + self.warp + self.block

    def map(self, function: Callable[[int], int]) -> Columns:
        return Columns(*(tuple(map(function, columns)) for columns in self))


@dataclass(frozen=True)
class DistributedLayout:
    """How a tile of `shape` is spread over registers. A zero basis means that the element is replicated."""

    register: Bases
    lane: Bases
    warp: Bases
    block: Bases
    shape: Shape

    @staticmethod
    def from_columns(columns: Columns, shape: Sequence[int]) -> DistributedLayout:
        shape = tuple(shape)
        register, lane, warp, block = (_unflatten_all(each, shape) for each in columns)
        return DistributedLayout(register, lane, warp, block, shape)

    @cached_property
    def columns(self) -> Columns:
        return Columns(*(_flatten_all(bases, self.shape) for bases in self.bases))

    @property
    def bases(self) -> tuple[Bases, Bases, Bases, Bases]:
        return self.register, self.lane, self.warp, self.block

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def num_registers(self) -> int:
        """How many elements each thread holds, repeats included."""
        return 1 << len(self.register)

    @property
    def num_warps(self) -> int:
        return 1 << len(self.warp)

    @property
    def num_ctas(self) -> int:
        return 1 << len(self.block)

    def coordinate(self, register: int = 0, lane: int = 0, warp: int = 0, block: int = 0) -> Basis:
        """The element that one register holds."""
        flat = 0
        for columns, index in zip(self.columns, (register, lane, warp, block)):
            flat ^= gf2.apply(columns, index)
        return unflatten(flat, self.shape)

    def covers_shape(self) -> bool:
        """Whether some register holds each element."""
        return 1 << gf2.Span(self.columns.register + self.columns.thread).rank == prod(self.shape)

    def contiguous_elements(self, axis: int) -> int:
        """The length of the aligned runs along `axis` that each thread holds whole, in any order of registers."""
        step, registers = prod(self.shape[axis + 1 :]), gf2.Span(self.columns.register)
        run = 1
        while run < self.shape[axis] and run * step in registers:
            run *= 2
        return run

    def map_bases(self, function: Callable[[Basis], Basis], shape: Sequence[int]) -> DistributedLayout:
        register, lane, warp, block = (tuple(map(function, bases)) for bases in self.bases)
        return DistributedLayout(register, lane, warp, block, tuple(shape))

    def without_repeats(self) -> DistributedLayout:
        """Drop the register bases that make a thread hold an element twice."""
        return replace(self, register=_unflatten_all(gf2.extend((), self.columns.register), self.shape))

    def canonical(self) -> DistributedLayout:
        """Without repeats, and with registers in row-major order: equal for layouts that differ only by renaming."""
        return replace(self, register=tuple(sorted(self.without_repeats().register)))

    def sliced(self, axis: int) -> DistributedLayout:
        """The layout of a reduction along `axis`, which is also one that broadcasts along it for free."""
        return self.map_bases(
            lambda b: b[:axis] + b[axis + 1 :], self.shape[:axis] + self.shape[axis + 1 :]
        ).without_repeats()

    def expanded(self, axis: int) -> DistributedLayout:
        """With a new axis of size one."""
        return self.reshaped((*self.shape[:axis], 1, *self.shape[axis:]))

    def before_broadcast(self, shape: Sequence[int]) -> DistributedLayout:
        """The layout of `shape`, with ones for some axes, that broadcasts to this one with no exchange."""
        return self.map_bases(lambda b: tuple(index % size for index, size in zip(b, shape)), shape).without_repeats()

    def broadcast(self, shape: Sequence[int]) -> DistributedLayout:
        """Grow axes of size one to `shape`, in new registers."""
        grown = tuple(
            along(axis, step, self.rank)
            for axis in reversed(range(self.rank))
            for step in gf2.units(gf2.log2(shape[axis] // self.shape[axis]))
        )
        return replace(self, register=self.register + grown, shape=tuple(shape))

    def reshaped(self, shape: Sequence[int]) -> DistributedLayout:
        return DistributedLayout.from_columns(self.columns, shape)

    def permuted(self, order: Sequence[int]) -> DistributedLayout:
        """Axis k of the result is axis `order[k]` of this layout."""
        return self.map_bases(lambda b: tuple(b[axis] for axis in order), [self.shape[axis] for axis in order])

    def joined(self) -> DistributedLayout:
        """With a new last axis of two, held in neighbouring registers."""
        wider = self.map_bases(lambda b: (*b, 0), (*self.shape, 2))
        return replace(wider, register=(along(self.rank, 1, self.rank + 1), *wider.register))

    def split(self) -> DistributedLayout:
        """The layout of each half of the last axis. Splitting is free if `contiguous_elements` of that axis is 2."""
        return self.sliced(self.rank - 1)


@dataclass(frozen=True)
class SharedLayout:
    """Which element of `shape` lies at each offset, counted in elements, of a shared-memory buffer.

    `padding` holds (interval, amount) pairs: after every `interval` elements come `amount` unused ones.
    """

    offset: Bases
    block: Bases
    padding: tuple[tuple[int, int], ...]
    shape: Shape

    @staticmethod
    def from_columns(offset: Iterable[int], shape: Sequence[int], block: Iterable[int] = ()) -> SharedLayout:
        shape = tuple(shape)
        return SharedLayout(_unflatten_all(offset, shape), _unflatten_all(block, shape), (), shape)

    @staticmethod
    def row_major(shape: Sequence[int]) -> SharedLayout:
        return SharedLayout.from_columns(gf2.units(gf2.log2(prod(shape))), shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def columns(self) -> tuple[int, ...]:
        """The flat coordinates of the offset's bits, then of the block's."""
        return _flatten_all(self.offset + self.block, self.shape)

    @cached_property
    def inverse(self) -> tuple[int, ...]:
        """For each bit of a flat coordinate, the offset (with the block above it) that it contributes."""
        span = gf2.Span(self.columns)
        return tuple(span.solve(unit) for unit in gf2.units(gf2.log2(prod(self.shape))))

    def offset_of(self, coordinate: Sequence[int]) -> int:
        """Where an element lies, before padding."""
        return gf2.apply(self.inverse, flatten(coordinate, self.shape))

    def padded(self, offset: int) -> int:
        return offset + sum(offset // interval * amount for interval, amount in self.padding)

    @property
    def num_elements(self) -> int:
        """The room that one block's part takes, padding included."""
        return self.padded(1 << len(self.offset))

    def stacked(self, shape: Sequence[int]) -> SharedLayout:
        """One layout for a buffer of `shape`, whose extra leading axes count copies of this one."""
        copies = tuple(shape[: len(shape) - self.rank])
        if not copies:
            return self
        if not all(map(gf2.is_power_of_two, copies)):
            raise LayoutError(f"a buffer of shape {list(shape)} must be indexed first: its sides are not powers of two")
        count, whole = len(self.offset), prod(self.shape)
        offset = (*self.columns[:count], *(whole * copy for copy in gf2.units(gf2.log2(prod(copies)))))
        return replace(
            SharedLayout.from_columns(offset, copies + self.shape, self.columns[count:]), padding=self.padding
        )

    def reshaped(self, shape: Sequence[int]) -> SharedLayout:
        count = len(self.offset)
        return replace(
            SharedLayout.from_columns(self.columns[:count], shape, self.columns[count:]), padding=self.padding
        )

    def permuted(self, order: Sequence[int]) -> SharedLayout:
        """Axis k of the result is axis `order[k]` of this layout."""

        def permute(basis: Basis) -> Basis:
            return tuple(basis[axis] for axis in order)

        offset, block = tuple(map(permute, self.offset)), tuple(map(permute, self.block))
        return SharedLayout(offset, block, self.padding, permute(self.shape))
