"""`tle.gpu`: explicit shared memory, barriers and warp roles, in kernels whose layouts the compiler still picks."""

from __future__ import annotations

from typing import Any

from tegula.errors import CompilationError
from tegula.language.gluon.partitions import check_partitions, run_partitions
from tegula.language.tle.buffers import buffered_tensor, buffered_tensor_type, local_ptr, scope, smem, tmem
from tegula.language.tle.gpu.barriers import (
    PENDING,
    READY,
    alloc_barrier,
    alloc_barriers,
    barrier,
    barrier_arrive,
    barrier_type,
    barrier_wait,
)
from tegula.language.tle.gpu.copies import copy
from tegula.language.tle.gpu.encodings import (
    BlockEncoding,
    DotOperandEncoding,
    MmaEncoding,
    SlicedEncoding,
    distributed_encoding,
    distributed_linear_layout,
    layout,
    nv_mma_shared_layout,
    shared_layout,
    shared_linear_layout,
    swizzled_shared_layout,
    tensor_memory_layout,
)
from tegula.language.tle.gpu.products import wgmma, wgmma_wait
from tegula.language.tle.gpu.storage import alloc, memory_space, set_layout
from tegula.language.tle.tiles import pipeline, range
from tegula.language.tracing import builtin

__all__ = [
    "PENDING",
    "READY",
    "BlockEncoding",
    "DotOperandEncoding",
    "MmaEncoding",
    "SlicedEncoding",
    "alloc",
    "alloc_barrier",
    "alloc_barriers",
    "barrier",
    "barrier_arrive",
    "barrier_type",
    "barrier_wait",
    "buffered_tensor",
    "buffered_tensor_type",
    "copy",
    "distributed_encoding",
    "distributed_linear_layout",
    "layout",
    "local_load",
    "local_ptr",
    "local_store",
    "memory_space",
    "nv_mma_shared_layout",
    "pipeline",
    "range",
    "scope",
    "set_layout",
    "shared_layout",
    "shared_linear_layout",
    "smem",
    "storage_kind",
    "swizzled_shared_layout",
    "tensor_memory_layout",
    "tmem",
    "warp_specialize",
    "wgmma",
    "wgmma_wait",
]

storage_kind = memory_space
local_load, local_store = buffered_tensor.load, buffered_tensor.store


@builtin
def warp_specialize(functions_and_args: Any, worker_num_warps: Any, worker_num_regs: Any) -> Any:
    """Run `[(function, arguments), ...]` at once. The first runs on the launch's warps, and gives the result."""
    try:
        check_partitions(functions_and_args, worker_num_warps, worker_num_regs)
    except CompilationError as error:
        raise ValueError(error.error_message) from None
    return run_partitions(functions_and_args, worker_num_warps, worker_num_regs)
