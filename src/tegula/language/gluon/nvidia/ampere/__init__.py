"""Ampere: `mma.sync`, `cp.async` and mbarriers."""

from __future__ import annotations

from tegula.language.gluon.caching import FractionalEvictionPolicy
from tegula.language.gluon.caching import NvidiaCachePolicy as CachePolicy
from tegula.language.gluon.nvidia.ampere import async_copy, mbarrier
from tegula.language.gluon.tiles import product_in_layout
from tegula.language.tensors import tensor
from tegula.language.tracing import builtin
from tegula.layouts import NVMMADistributedLayout

__all__ = ["CachePolicy", "FractionalEvictionPolicy", "async_copy", "mbarrier", "mma_v2"]


@builtin
def mma_v2(a: tensor, b: tensor, acc: tensor, input_precision: str | None = None) -> tensor:
    """`a @ b + acc` on tensor cores, from registers."""
    return product_in_layout("mma_v2", a, b, acc, NVMMADistributedLayout, input_precision)
