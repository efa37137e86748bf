"""The named layouts of buffers in shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

from tegula.layouts import gf2
from tegula.layouts.fields import ClusterSplit, NamedLayout, Tiling, freeze, split_over_cluster
from tegula.layouts.linear import Bases, Basis, LayoutError, Shape, SharedLayout

MAX_BOX = 256
"""The copy engine moves at most this many elements along each axis at once."""


class NamedSharedLayout(NamedLayout):
    """A rule that gives a linear layout for each shape.

    A buffer may have more axes than its layout: the leading ones, of any size, count whole copies of it.
    """

    rank: int

    def linear(self, shape: Sequence[int]) -> SharedLayout:
        """The layout of the last `rank` axes of `shape`."""
        shape = freeze(shape)
        return self._linear(self._checked_shape(freeze(shape[max(len(shape) - self.rank, 0) :]), self.rank))

    def _linear(self, shape: Shape) -> SharedLayout:
        raise NotImplementedError

    def format_tensor_view(self, shape: Sequence[int]) -> str:
        """The tile, with each element's offset."""
        from tegula.layouts.pictures import shared_tensor_view

        return shared_tensor_view(self.linear(shape))

    def format_hardware_view(self, shape: Sequence[int]) -> str:
        """The element at each offset."""
        from tegula.layouts.pictures import shared_hardware_view

        return shared_hardware_view(self.linear(shape))


def _swizzle(rows: Bases, axis: int, shifts: Sequence[int]) -> Bases:
    """Make bit k of the row number also move `shifts[k]` along `axis`."""
    return tuple((*row[:axis], shift, *row[axis + 1 :]) for row, shift in zip(rows, shifts))


@dataclass(frozen=True)
class SwizzledSharedLayout(ClusterSplit, NamedSharedLayout):
    """Rows of groups of `vec` elements. Row r has its group numbers XORed with `r // per_phase % max_phase`."""

    vec: int
    per_phase: int
    max_phase: int
    order: Sequence[int]
    cga_layout: Any = None
    ctas_per_cga: Any = field(default=None, compare=False, repr=False)
    cta_split_num: Any = field(default=None, compare=False, repr=False)
    cta_order: Any = field(default=None, compare=False, repr=False)

    def _validate(self) -> None:
        for name in ("vec", "per_phase", "max_phase"):
            self._require_power(name)
        self._require_order("order", self.order)
        self._require(self.order, "order needs at least one axis")
        self._set("rank", len(self.order))
        self._settle_cluster(self.rank)

    def _linear(self, shape: Shape) -> SharedLayout:
        piece, block = split_over_cluster(self.cga_layout, shape)
        tiling, inner = Tiling(piece), self.order[0]
        offset, rows = tiling.fill([inner]), tiling.fill(self.order[1:2])
        shifts = [self.vec * (row // self.per_phase % self.max_phase) % piece[inner] for row in gf2.units(len(rows))]
        return SharedLayout(offset + _swizzle(rows, inner, shifts) + tiling.fill(self.order[2:]), block, (), shape)


@dataclass(frozen=True)
class NVMMASharedLayout(ClusterSplit, NamedSharedLayout):
    """What the copy engine writes and `wgmma` reads: boxes whose rows are `swizzle_byte_width` long."""

    swizzle_byte_width: int
    element_bitwidth: int
    rank: int = 2
    transposed: bool = False
    fp4_padded: bool = False
    cga_layout: Any = None
    ctas_per_cga: Any = field(default=None, compare=False, repr=False)
    cta_split_num: Any = field(default=None, compare=False, repr=False)
    cta_order: Any = field(default=None, compare=False, repr=False)

    @staticmethod
    def get_default_for(
        block_shape: Sequence[int],
        dtype: Any,
        transposed: bool = False,
        fp4_padded: bool = False,
        cga_layout: Any = None,
    ) -> NVMMASharedLayout:
        """The widest swizzle that a tile allows. `dtype` is a type of the language, or a number of bits."""
        dtype, shape, transposed = freeze(dtype), tuple(freeze(block_shape)), freeze(transposed)
        bits = dtype if isinstance(dtype, int) else dtype.primitive_bitwidth
        piece, _ = split_over_cluster(freeze(cga_layout) or (), shape)
        inner = piece[0 if transposed else -1]
        row_bytes = inner * bits // 8 * (2 if freeze(fp4_padded) else 1)
        fitting = [width for width in (128, 64, 32) if row_bytes % width == 0 and row_bytes]
        width = fitting[0] if fitting and len(shape) > 1 and prod(piece) // inner >= 8 else 0
        return NVMMASharedLayout(width, bits, len(shape), transposed, fp4_padded, cga_layout)

    def _validate(self) -> None:
        width, bits = self.swizzle_byte_width, self.element_bitwidth
        self._require(width in (0, 32, 64, 128), f"swizzle_byte_width must be 0, 32, 64 or 128, not {width!r}")
        self._require(bits in (8, 16, 32, 64), f"element_bitwidth must be 8, 16, 32 or 64, not {bits!r}")
        self._require(self.rank in range(1, 6), f"rank must be from 1 to 5, not {self.rank!r}")
        self._settle_cluster(self.rank)

    def box(self, shape: Sequence[int]) -> Shape:
        """The part of `shape` that one bulk copy moves."""
        box = [min(size, MAX_BOX) for size in split_over_cluster(self.cga_layout, tuple(shape))[0]]
        if self.swizzle_byte_width:
            inner, length = self._order[0], self.swizzle_byte_width * 8 // self.element_bitwidth
            self._require(
                box[inner] >= length,
                f"a {self.swizzle_byte_width}-byte swizzle needs {length} elements along axis {inner}, but the "
                f"shape is {list(shape)}; get_default_for picks a swizzle that fits",
            )
            box[inner] = length
        return tuple(box)

    @property
    def _order(self) -> list[int]:
        if self.transposed and self.swizzle_byte_width:
            return [0, *reversed(range(1, self.rank))]
        return list(reversed(range(self.rank)))

    def _linear(self, shape: Shape) -> SharedLayout:
        self._require(not self.fp4_padded, "fp4_padded serves Blackwell's tensor cores, which no target here has")
        piece, block = split_over_cluster(self.cga_layout, shape)
        tiling, box, order = Tiling(piece), self.box(shape), self._order
        offset, rows = tiling.take_each(box, order[:1]), tiling.take_each(box, order[1:])
        # The hardware XORs bits 7-9 of the address into bits 4-6, as far as they lie within a row.
        width = self.swizzle_byte_width
        shifts = [(row * width >> 7 << 4) % max(width, 1) * 8 // self.element_bitwidth for row in gf2.units(len(rows))]
        return SharedLayout(offset + _swizzle(rows, order[0], shifts) + tiling.fill(range(self.rank)), block, (), shape)


def _extent(bases: Sequence[Basis]) -> Shape:
    return tuple(1 << gf2.union(indices).bit_length() for indices in zip(*bases))


class _GivenByBases(NamedSharedLayout):
    offset_bases: Any
    block_bases: Any

    def _from_bases(self, shape: Shape, padding: tuple[tuple[int, int], ...] = ()) -> SharedLayout:
        offset, block = self._bases("offset_bases"), self._bases("block_bases")
        covered = _extent(offset + block) or (1,) * self.rank
        self._require(covered == shape, f"the bases cover the shape {list(covered)}, not {list(shape)}")
        layout = SharedLayout(offset, block, padding, shape)
        self._require(1 << gf2.Span(layout.columns).rank == prod(shape), "the bases do not reach every element")
        self._require(not gf2.Span(layout.columns[: len(offset)]).kernel, "two offsets hold the same element")
        return layout


@dataclass(frozen=True)
class SharedLinearLayout(_GivenByBases):
    """A layout given by its bases."""

    offset_bases: Sequence[Sequence[int]]
    block_bases: Sequence[Sequence[int]] = ()
    alignment: int = 16

    @staticmethod
    def of(layout: SharedLayout) -> NamedSharedLayout:
        if layout.padding:
            return PaddedSharedLayout(layout.padding, layout.offset, layout.block, layout.shape)
        if not layout.offset:
            return SwizzledSharedLayout(1, 1, 1, tuple(reversed(range(layout.rank))))
        return SharedLinearLayout(layout.offset, layout.block)

    def _validate(self) -> None:
        given = isinstance(self.offset_bases, tuple) and self.offset_bases and isinstance(self.offset_bases[0], tuple)
        self._require(given, f"offset_bases must be a list of coordinates, not {self.offset_bases!r}")
        self._set("rank", len(self.offset_bases[0]))
        for name in ("offset_bases", "block_bases"):
            self._require_bases(name, [float("inf")] * self.rank)
        self._require_power("alignment")
        self._linear(self.shape)

    @property
    def shape(self) -> Shape:
        return _extent(self._bases("offset_bases") + self._bases("block_bases"))

    def _linear(self, shape: Shape) -> SharedLayout:
        return self._from_bases(shape)


@dataclass(frozen=True)
class PaddedSharedLayout(_GivenByBases):
    """After every `interval` elements come `padding` unused ones, summed over the pairs.

    The older spelling, `PaddedSharedLayout(pairs, order)`, suits any shape.
    """

    interval_padding_pairs: Sequence[Sequence[int]]
    offset_bases: Any = None
    block_bases: Any = ()
    shape: Any = None
    order: Any = None
    ctas_per_cga: Any = field(default=None, repr=False)
    cta_split_num: Any = field(default=None, repr=False)
    cta_order: Any = field(default=None, repr=False)

    @staticmethod
    def with_identity_for(
        interval_padding_pairs: Sequence[Sequence[int]], shape: Sequence[int], order: Sequence[int]
    ) -> PaddedSharedLayout:
        """Elements in plain `order`, with padding."""
        if len(freeze(shape)) != len(freeze(order)):
            raise LayoutError(f"PaddedSharedLayout: the shape {freeze(shape)} and order {freeze(order)} differ in rank")
        plain = PaddedSharedLayout(interval_padding_pairs, order=order).linear(shape)
        return PaddedSharedLayout(interval_padding_pairs, plain.offset, (), shape)

    def _validate(self) -> None:
        pairs = self.interval_padding_pairs
        self._require(isinstance(pairs, tuple) and pairs, "it needs at least one [interval, padding] pair")
        for pair in pairs:
            self._require_powers("each [interval, padding] pair", pair)
            self._require(len(pair) == 2, f"{pair} is not an [interval, padding] pair")
        self._require(len({pair[0] for pair in pairs}) == len(pairs), f"the intervals of {pairs} must be distinct")
        if self.offset_bases and isinstance(self.offset_bases, tuple) and type(self.offset_bases[0]) is int:
            older = (self.offset_bases, self.block_bases or None, self.shape, self.order, None, (), None)
            names = ("order", "ctas_per_cga", "cta_split_num", "cta_order", "offset_bases", "block_bases", "shape")
            for name, value in zip(names, older):
                self._set(name, value)
        if self.order is not None:
            self._require_order("order", self.order)
            self._set("rank", self._unpadded().rank)
            return
        self._require_powers("shape", self.shape)
        self._set("rank", len(self.shape))
        for name in ("offset_bases", "block_bases"):
            self._require_bases(name, self.shape)
        self._linear(tuple(self.shape))

    def _unpadded(self) -> SwizzledSharedLayout:
        return SwizzledSharedLayout(1, 1, 1, self.order, None, self.ctas_per_cga, self.cta_split_num, self.cta_order)

    def _linear(self, shape: Shape) -> SharedLayout:
        padding = tuple((interval, amount) for interval, amount in self.interval_padding_pairs)
        if self.order is None:
            return self._from_bases(shape, padding)
        plain = self._unpadded().linear(shape)
        return SharedLayout(plain.offset, plain.block, padding, shape)


class MBarrierLayout(SwizzledSharedLayout):
    """The layout of one mbarrier: a single 64-bit word in each block."""

    def __init__(
        self, cga_layout: Any = None, ctas_per_cga: int | None = None, cta_split_num: int | None = None
    ) -> None:
        if isinstance(freeze(cga_layout), int):
            cga_layout, ctas_per_cga, cta_split_num = None, cga_layout, ctas_per_cga
        older = [None if count is None else [count] for count in (ctas_per_cga, cta_split_num)]
        super().__init__(1, 1, 1, [0], cga_layout, *older)
