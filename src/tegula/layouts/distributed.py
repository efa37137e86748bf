"""The named layouts of tiles in registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tegula.layouts.fields import ClusterSplit, NamedLayout, Tiling, bases_per_dim, split_over_cluster
from tegula.layouts.linear import Bases, DistributedLayout, LayoutError, along


class NamedDistributedLayout(NamedLayout):
    """A rule that gives a linear layout for each shape.

    Whether its lanes and warps suit a kernel is checked where it is used: libraries declare some for other GPUs.
    """

    @property
    def rank(self) -> int:
        raise LayoutError(f"{self} has no rank until the compiler has resolved it")

    def linear(self, shape: Sequence[int]) -> DistributedLayout:
        raise LayoutError(f"{self} has no bases until the compiler has resolved it")

    def format_tensor_view(self, shape: Sequence[int]) -> str:
        """The tile, with the threads and registers that hold each element."""
        from tegula.layouts.pictures import distributed_tensor_view

        return distributed_tensor_view(self.linear(shape))

    def format_hardware_view(self, shape: Sequence[int]) -> str:
        """Each warp's registers, with the element that each lane holds."""
        from tegula.layouts.pictures import distributed_hardware_view

        return distributed_hardware_view(self.linear(shape))


@dataclass(frozen=True)
class AutoLayout(NamedDistributedLayout):
    """Take the layout from the tile's uses."""


@dataclass(frozen=True)
class CoalescedLayout(NamedDistributedLayout):
    """Take the layout that makes the tile's loads and stores widest."""


@dataclass(frozen=True)
class BlockedLayout(ClusterSplit, NamedDistributedLayout):
    """Each thread holds a box, threads tile a warp's box, and warps a block's; `order` lists axes fastest first."""

    size_per_thread: Sequence[int]
    threads_per_warp: Sequence[int]
    warps_per_cta: Sequence[int]
    order: Sequence[int]
    cga_layout: Any = None
    ctas_per_cga: Any = field(default=None, compare=False, repr=False)
    cta_split_num: Any = field(default=None, compare=False, repr=False)
    cta_order: Any = field(default=None, compare=False, repr=False)

    def _validate(self) -> None:
        self._require_order("order", self.order)
        for name in ("size_per_thread", "threads_per_warp", "warps_per_cta"):
            self._require_powers(name, getattr(self, name), self.rank)
        self._settle_cluster(self.rank)

    @property
    def rank(self) -> int:
        return len(self.order)

    def linear(self, shape: Sequence[int]) -> DistributedLayout:
        shape = self._checked_shape(shape, self.rank)
        piece, block = split_over_cluster(self.cga_layout, shape)
        tiling = Tiling(piece)
        register = tiling.take_each(self.size_per_thread, self.order)
        lane = tiling.take_each(self.threads_per_warp, self.order)
        warp = tiling.take_each(self.warps_per_cta, self.order)
        return DistributedLayout(register + tiling.fill(self.order), lane, warp, block, shape)


@dataclass(frozen=True)
class SliceLayout(NamedDistributedLayout):
    """What is left of `parent` when axis `dim` is reduced away."""

    dim: int
    parent: NamedDistributedLayout

    def _validate(self) -> None:
        self._require(isinstance(self.parent, NamedDistributedLayout), f"{self.parent!r} is not a distributed layout")
        if not isinstance(self.parent, AutoLayout | CoalescedLayout):
            rank = self.parent.rank
            self._require(self.dim in range(rank), f"dim is {self.dim!r}, but the parent has {rank} axes")

    @property
    def rank(self) -> int:
        return self.parent.rank - 1

    @property
    def cga_layout(self) -> list[list[int]]:
        return [[*basis[: self.dim], *basis[self.dim + 1 :]] for basis in getattr(self.parent, "cga_layout", ())]

    def linear(self, shape: Sequence[int]) -> DistributedLayout:
        shape = self._checked_shape(shape, self.rank)
        return self.parent.linear((*shape[: self.dim], 1, *shape[self.dim :])).sliced(self.dim)


@dataclass(frozen=True)
class DistributedLinearLayout(NamedDistributedLayout):
    """A layout given by its bases."""

    reg_bases: Sequence[Sequence[int]]
    lane_bases: Sequence[Sequence[int]]
    warp_bases: Sequence[Sequence[int]]
    block_bases: Sequence[Sequence[int]]
    shape: Sequence[int]

    @staticmethod
    def of(layout: DistributedLayout) -> DistributedLinearLayout:
        return DistributedLinearLayout(*layout.bases, layout.shape)

    def _validate(self) -> None:
        self._require_powers("shape", self.shape)
        for name in ("reg_bases", "lane_bases", "warp_bases", "block_bases"):
            self._require_bases(name, self.shape)
        self._require(self._as_given().covers_shape(), f"the bases do not reach every element of {self.shape}")

    @property
    def rank(self) -> int:
        return len(self.shape)

    def _as_given(self) -> DistributedLayout:
        register, lane, warp, block = map(self._bases, ("reg_bases", "lane_bases", "warp_bases", "block_bases"))
        return DistributedLayout(register, lane, warp, block, tuple(self.shape))

    def linear(self, shape: Sequence[int]) -> DistributedLayout:
        shape = self._checked_shape(shape, self.rank)
        given = self._as_given()
        return (
            given if shape == given.shape else given.before_broadcast([*map(min, shape, given.shape)]).broadcast(shape)
        )


@dataclass(frozen=True)
class NVMMADistributedLayout(ClusterSplit, NamedDistributedLayout):
    """The accumulator of `mma.sync` (version 2) or of `wgmma` (version 3)."""

    version: Sequence[int]
    warps_per_cta: Sequence[int]
    instr_shape: Sequence[int]
    cga_layout: Any = None
    ctas_per_cga: Any = field(default=None, compare=False, repr=False)
    cta_split_num: Any = field(default=None, compare=False, repr=False)
    cta_order: Any = field(default=None, compare=False, repr=False)

    def _validate(self) -> None:
        known = isinstance(self.version, tuple) and len(self.version) == 2 and self.version[0] in (2, 3)
        self._require(known, f"version must be [2, 0] (mma.sync) or [3, 0] (wgmma), not {self.version!r}")
        self._require_powers("warps_per_cta", self.warps_per_cta)
        self._require_powers("instr_shape", self.instr_shape)
        self._require(self.rank in (2, 3), f"warps_per_cta needs two axes, or three for a batch, not {self.rank}")
        if self.version[0] == 2:
            self._require(
                self.instr_shape[-2:] in ((16, 8), (8, 8)), f"instr_shape must be [16, 8], not {self.instr_shape}"
            )
        else:
            fits = len(self.instr_shape) == 3 and self.instr_shape[0] == 16 and 8 <= self.instr_shape[1] <= 256
            self._require(fits, f"instr_shape must be [16, N, K] with N from 8 to 256, not {self.instr_shape}")
        self._settle_cluster(self.rank)

    @property
    def rank(self) -> int:
        return len(self.warps_per_cta)

    @property
    def warp_order(self) -> list[int]:
        """A warpgroup's four warps lie along the rows; `mma.sync` puts columns first."""
        return list(range(self.rank)) if self.version[0] == 3 else list(reversed(range(self.rank)))

    @property
    def instruction_rows(self) -> int:
        return self.instr_shape[0 if self.version[0] == 3 else -2]

    def linear(self, shape: Sequence[int]) -> DistributedLayout:
        shape = self._checked_shape(shape, self.rank)
        piece, block = split_over_cluster(self.cga_layout, shape)
        tiling, rows, columns = Tiling(piece), self.rank - 2, self.rank - 1
        register = tiling.take(columns, 2)
        lane = tiling.take(columns, 4) + tiling.take(rows, 8)
        register += tiling.take(rows, self.instruction_rows // 8)
        if self.version[0] == 3:
            register += tiling.take(columns, self.instr_shape[1] // 8)
        warp = tiling.take_each(self.warps_per_cta, self.warp_order)
        return DistributedLayout(register + tiling.fill(reversed(range(self.rank))), lane, warp, block, shape)


@dataclass(frozen=True)
class DotOperandLayout(NamedDistributedLayout):
    """Operand 0 (A) or 1 (B) of a product whose result has `parent`. A thread holds runs of `k_width` along K."""

    operand_index: int
    parent: NamedDistributedLayout
    k_width: int

    def _validate(self) -> None:
        self._require(self.operand_index in (0, 1), f"operand_index must be 0 or 1, not {self.operand_index!r}")
        known = isinstance(self.parent, NVMMADistributedLayout | BlockedLayout)
        self._require(known, f"the parent must be an NVMMADistributedLayout or a BlockedLayout, not {self.parent}")
        self._require(self.rank >= 2, "the parent needs at least two axes")
        if isinstance(self.parent, NVMMADistributedLayout):
            self._require_power("k_width")

    @property
    def rank(self) -> int:
        return self.parent.rank

    @property
    def _inner(self) -> int:
        return self.rank - 1 - self.operand_index

    @property
    def cga_layout(self) -> Bases:
        bases = getattr(self.parent, "cga_layout", ())
        return tuple(tuple(0 if axis == self._inner else i for axis, i in enumerate(basis)) for basis in bases)

    def linear(self, shape: Sequence[int]) -> DistributedLayout:
        shape = self._checked_shape(shape, self.rank)
        inner, outer, parent = self._inner, self.rank - 2 + self.operand_index, self.parent
        if not isinstance(parent, NVMMADistributedLayout):
            return parent.linear((*shape[:inner], 1, *shape[inner + 1 :])).without_repeats().broadcast(shape)
        piece, block = split_over_cluster(self.cga_layout, shape)
        tiling = Tiling(piece)
        register = tiling.take(inner, self.k_width)
        lane = tiling.take(inner, 4) + tiling.take(outer, 8)
        if self.operand_index == 0:
            register += tiling.take(outer, parent.instruction_rows // 8)
        register += tiling.take(inner, 2)
        warp: Bases = ()
        for axis in parent.warp_order:
            count = parent.warps_per_cta[axis]
            warp += (along(0, 0, self.rank),) * (count.bit_length() - 1) if axis == inner else tiling.take(axis, count)
        return DistributedLayout(
            register + tiling.fill([inner, outer, *range(self.rank - 2)]), lane, warp, block, shape
        )


def warps_per_cta(layout: NamedDistributedLayout, shape: Sequence[int]) -> Sequence[int]:
    """How many warps lie along each axis; for a slice or an operand, along each axis of its parent."""
    if isinstance(layout, DistributedLinearLayout):
        return bases_per_dim(layout.warp_bases, len(shape))
    if isinstance(layout, SliceLayout):
        return warps_per_cta(layout.parent, [*shape[: layout.dim], 1, *shape[layout.dim :]])
    if isinstance(layout, DotOperandLayout):
        return warps_per_cta(layout.parent, shape)
    if isinstance(layout, BlockedLayout | NVMMADistributedLayout):
        return layout.warps_per_cta
    raise LayoutError(f"{layout} does not say where its warps lie")
