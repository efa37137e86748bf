"""Copies of whole blocks between a tensor descriptor and shared memory, by the copy engine."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.ir.ops.memory import AtomicKind
from tegula.language.checks import describe, static_int
from tegula.language.conversions import to_tensor
from tegula.language.descriptors import checked_descriptor, tensor_descriptor
from tegula.language.gluon.caching import advice
from tegula.language.gluon.nvidia.ampere.mbarrier import barrier_handle, predicate
from tegula.language.gluon.nvidia.hopper.staging import async_load_im2col, tensor_descriptor_im2col
from tegula.language.gluon.shared import buffer_handle, shared_memory_descriptor
from tegula.language.memory import load_advice
from tegula.language.tensors import emit, tensor
from tegula.language.tracing import builtin, current
from tegula.layouts import NVMMASharedLayout

__all__ = [
    "async_atomic_add",
    "async_atomic_and",
    "async_atomic_max",
    "async_atomic_min",
    "async_atomic_or",
    "async_atomic_xor",
    "async_copy_global_to_shared",
    "async_copy_shared_to_global",
    "async_load",
    "async_load_im2col",
    "async_store",
    "make_tensor_descriptor",
    "store_wait",
    "tensor_descriptor",
    "tensor_descriptor_im2col",
]


@builtin
def make_tensor_descriptor(
    base: tensor, shape: Any, strides: Any, block_shape: Any, layout: Any, padding_option: str = "zero"
) -> tensor_descriptor:
    """As `tl.make_tensor_descriptor`, with the layout that its blocks have in shared memory."""
    if not isinstance(layout, NVMMASharedLayout):
        raise CompilationError(f"a tensor descriptor's layout must be an NVMMASharedLayout, not {describe(layout)}")
    return tensor_descriptor(base, shape, strides, block_shape, padding_option, layout)


def _operands(descriptor: Any, coordinates: Any, buffer: Any) -> tuple[ir.Value, list[ir.Value], ir.Value]:
    block, handle = checked_descriptor(descriptor).block_type, buffer_handle(buffer, "the shared side of a copy")
    if (block.numel, block.element_ty.primitive_bitwidth) != (buffer.numel, buffer.dtype.primitive_bitwidth):
        raise CompilationError(
            f"the descriptor's block is {block}, but the buffer holds {buffer.dtype}{list(buffer.shape)}"
        )
    return *checked_descriptor(descriptor).locate(coordinates), handle


def _receivers(buffer: shared_memory_descriptor, pred: Any) -> tuple[Any, ir.Value | None]:
    """For a multicast: whether this block sends, and the blocks that hold the same part of the buffer as it does."""
    spread = sum(1 << bit for bit, basis in enumerate(buffer.linear_layout.block) if not any(basis))
    if not spread:
        return pred, None
    rank, group = emit(ir.ClusterRank()), sum(1 << other for other in range(spread + 1) if other & ~spread == 0)
    return ((rank & spread) == 0).logical_and(pred), (to_tensor(group) << rank).handle


@builtin
def async_load(
    tensor_desc: tensor_descriptor,
    coord: Any,
    barrier: shared_memory_descriptor,
    result: shared_memory_descriptor,
    pred: Any = True,
    multicast: bool = False,
    cache_policy: Any = None,
) -> None:
    """Start to load the block at `coord` into `result`. Its bytes count towards `barrier`."""
    operands = _operands(tensor_desc, coord, result)
    pred, receivers = _receivers(result, pred) if multicast else (pred, None)
    eviction = load_advice(*advice(cache_policy))[1]
    current().builder.append(ir.BulkLoad(*operands, barrier_handle(barrier), predicate(pred), receivers, eviction))


@builtin
def async_store(
    tensor_desc: tensor_descriptor, coord: Any, src: shared_memory_descriptor, cache_policy: Any = None
) -> None:
    """Start to store `src` as the block at `coord`."""
    current().builder.append(ir.BulkStore(*_operands(tensor_desc, coord, src)))


async_copy_global_to_shared, async_copy_shared_to_global = async_load, async_store


def _reduction(kind: AtomicKind) -> Callable[..., None]:
    def combine(tensor_desc: tensor_descriptor, coord: Any, src: shared_memory_descriptor) -> None:
        """As `async_store`, but combining with what memory holds, atomically for each element."""
        checked_descriptor(tensor_desc).check_reduction(kind)
        current().builder.append(ir.BulkStore(*_operands(tensor_desc, coord, src), kind))

    combine.__name__ = f"async_atomic_{kind}"
    return builtin(combine)


async_atomic_add, async_atomic_min, async_atomic_max = _reduction("add"), _reduction("min"), _reduction("max")
async_atomic_and, async_atomic_or, async_atomic_xor = _reduction("and"), _reduction("or"), _reduction("xor")


@builtin
def store_wait(pendings: int) -> None:
    """Wait until all but the latest `pendings` stores have read their buffers."""
    current().builder.append(ir.BulkStoreWait(static_int(pendings, "pendings")))
