"""The values of PTX's special registers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tegula.simulator.arithmetic.operation import Array
from tegula.simulator.machine.threads import WARP, Geometry, unravel

MULTIPROCESSORS = 4
"""The number that kernels and launchers see. It is small so that persistent kernels loop at small sizes."""
TIMERS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")

_BY_AXIS: dict[str, Callable[[int, Geometry], Array | int]] = {
    "tid": lambda axis, geometry: unravel(geometry.in_block, geometry.shape.block, axis),
    "ntid": lambda axis, geometry: geometry.shape.block[axis],
    "ctaid": lambda axis, geometry: geometry.block_id(axis, geometry.block),
    "nctaid": lambda axis, geometry: geometry.shape.grid[axis],
    "clusterid": lambda axis, geometry: geometry.cluster_id(axis, geometry.block),
    "nclusterid": lambda axis, geometry: geometry.cluster_counts[axis],
    "cluster_ctaid": lambda axis, geometry: unravel(geometry.rank, geometry.shape.cluster, axis),
    "cluster_nctaid": lambda axis, geometry: geometry.shape.cluster[axis],
}


def _own_bit(geometry: Geometry) -> Array:
    return 1 << geometry.threads % WARP


SPECIAL_REGISTERS: dict[str, Callable[[Geometry], Array | int]] = {
    **{f"%{name}.{'xyz'[axis]}": partial(value, axis) for name, value in _BY_AXIS.items() for axis in range(3)},
    "%laneid": lambda geometry: geometry.threads % WARP,
    "%warpid": lambda geometry: geometry.in_block // WARP,
    "%nwarpid": lambda geometry: 64,
    "%smid": lambda geometry: (geometry.first_cluster * geometry.cluster_blocks + geometry.block) % MULTIPROCESSORS,
    "%nsmid": lambda geometry: MULTIPROCESSORS,
    "%gridid": lambda geometry: 1,
    "%cluster_ctarank": lambda geometry: geometry.rank,
    "%cluster_nctarank": lambda geometry: geometry.cluster_blocks,
    "%is_explicit_cluster": lambda geometry: geometry.cluster_blocks > 1,
    "%lanemask_eq": _own_bit,
    "%lanemask_lt": lambda geometry: _own_bit(geometry) - 1,
    "%lanemask_le": lambda geometry: 2 * _own_bit(geometry) - 1,
    "%lanemask_ge": lambda geometry: -_own_bit(geometry),
    "%lanemask_gt": lambda geometry: -2 * _own_bit(geometry),
    "%dynamic_smem_size": lambda geometry: geometry.shape.dynamic_shared_bytes,
    "%total_smem_size": lambda geometry: geometry.shape.shared_bytes,
    "WARP_SZ": lambda geometry: WARP,
}
