"""Hopper: `wgmma`, the copy engine and clusters."""

from __future__ import annotations

from tegula import ir
from tegula.language.gluon.nvidia.ampere import CachePolicy, FractionalEvictionPolicy, mma_v2
from tegula.language.gluon.nvidia.hopper import async_copy, cluster, mbarrier, tma
from tegula.language.gluon.nvidia.hopper.staging import async_store
from tegula.language.gluon.nvidia.hopper.warpgroup import (
    warpgroup_mma,
    warpgroup_mma_accumulator,
    warpgroup_mma_init,
    warpgroup_mma_wait,
)
from tegula.language.tracing import builtin, current

__all__ = [
    "CachePolicy",
    "FractionalEvictionPolicy",
    "async_copy",
    "async_store",
    "cluster",
    "fence_async_shared",
    "mbarrier",
    "mma_v2",
    "tma",
    "warpgroup_mma",
    "warpgroup_mma_accumulator",
    "warpgroup_mma_init",
    "warpgroup_mma_wait",
]


@builtin
def fence_async_shared(cluster: bool = False) -> None:
    """Order plain accesses to shared memory before those of the copy engine and of `wgmma`."""
    current().builder.append(ir.ProxyFence(bool(cluster)))
