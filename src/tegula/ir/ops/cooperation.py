"""Ops by which programs work together.

A kernel with `cluster_dims` runs in clusters of that many programs, which start together. Its launch's grid counts
clusters, while `ProgramId` and `NumPrograms` count programs. Only the product of the sides matters: a cluster's
programs are neighbours along axis 0, in the order of their `ClusterRank`.
"""

from __future__ import annotations

from collections.abc import Sequence

from tegula.ir.core import Op, Value, op, require
from tegula.ir.types import PointerType, TileType, Type, i32


@op("remote_address", pure=True)
class RemoteAddress(Op):
    """Pointers into shared memory, moved to the same place in the cluster's program `rank` (one `i32`).

    Ordering accesses between programs is the kernel's business.
    """

    pointer: Value
    rank: Value

    def result_types(self) -> Sequence[Type]:
        return [self.pointer.tile.with_element(PointerType(self.pointer.type.pointee, "cluster"))]

    def verify(self) -> None:
        element = self.pointer.element
        require(isinstance(element, PointerType) and element.space == "shared", "not a pointer into shared memory")
        require(self.rank.type == TileType(i32), "the rank is not one i32")


@op("grid_barrier")
class GridBarrier(Op):
    """Every program of the launch gets here, with its earlier accesses finished, before any goes on."""
