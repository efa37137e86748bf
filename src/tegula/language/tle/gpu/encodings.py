"""TLE's spellings of layouts. Each gives the Gluon layout that it stands for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tegula import layouts
from tegula.language.dtypes import dtype

distributed_encoding = layouts.NamedDistributedLayout
BlockEncoding = layouts.BlockedLayout
MmaEncoding = layouts.NVMMADistributedLayout
DotOperandEncoding = layouts.DotOperandLayout
SlicedEncoding = layouts.SliceLayout
distributed_linear_layout = layouts.DistributedLinearLayout


class layout:
    """The base of buffers' layouts."""


class shared_layout(layout):
    def for_buffer(self, shape: Sequence[int], type: dtype) -> layouts.NamedSharedLayout:
        raise NotImplementedError


@dataclass
class swizzled_shared_layout(shared_layout):
    vectorSize: int
    perPhase: int
    maxPhase: int
    order: Sequence[int]
    numCTAs: Any = None
    numCTAsPerCGA: Any = None
    numCTASplit: Any = None
    numCTAOrder: Any = None

    @classmethod
    def make_default(cls, rank: int) -> swizzled_shared_layout:
        return cls(1, 1, 1, list(reversed(range(rank))))

    def for_buffer(self, shape: Sequence[int], type: dtype) -> layouts.NamedSharedLayout:
        if self.maxPhase == 1 and list(self.order) == sorted(self.order, reverse=True):
            return layouts.SwizzledSharedLayout(1, 1, 1, [0])
        return layouts.SwizzledSharedLayout(self.vectorSize, self.perPhase, self.maxPhase, self.order)


@dataclass
class nv_mma_shared_layout(shared_layout):
    """What tensor cores read, for the last two axes. A matrix too small to swizzle is row-major."""

    shape: Sequence[int]
    order: Sequence[int]
    elemType: dtype
    numCTAsPerCGA: Any = None
    numCTASplit: Any = None
    numCTAOrder: Any = None
    fp4Padded: bool = False
    swizzled: bool = True

    @classmethod
    def make_default(cls, shape: Sequence[int], elemType: dtype) -> nv_mma_shared_layout:
        return cls(shape, list(reversed(range(len(shape)))), elemType)

    def for_buffer(self, shape: Sequence[int], type: dtype) -> layouts.NamedSharedLayout:
        if len(shape) >= 2 and self.swizzled:
            matrix, transposed = (
                [1 << (side - 1).bit_length() for side in shape[-2:]],
                self.order[0] != len(self.order) - 1,
            )
            found = layouts.NVMMASharedLayout.get_default_for(matrix, max(8, type.primitive_bitwidth), transposed)
            if found.swizzle_byte_width:
                return found
        return layouts.SwizzledSharedLayout(1, 1, 1, [0])


@dataclass
class shared_linear_layout(shared_layout):
    offset_bases: Any
    block_bases: Any = None
    alignment: int = 16

    def for_buffer(self, shape: Sequence[int], type: dtype) -> layouts.NamedSharedLayout:
        return layouts.SharedLinearLayout(self.offset_bases, self.block_bases or (), self.alignment)


@dataclass
class tensor_memory_layout(layout):
    """Blackwell's tensor memory, which no target of tegula's has."""

    blockM: int
    blockN: int
    colStride: int
    CTASplitM: int
    CTASplitN: int
    twoCTAs: bool = False

    @classmethod
    def make_default(cls, shape: Sequence[int]) -> tensor_memory_layout:
        return cls(shape[0], shape[1], 1, 1, 1)
