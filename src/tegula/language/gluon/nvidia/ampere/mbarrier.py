"""Barriers in shared memory. A phase ends when its arrivals, and the bytes that it expects, have all come."""

from __future__ import annotations

from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.language.arithmetic import truth
from tegula.language.checks import describe, static_int
from tegula.language.dtypes import int64
from tegula.language.gluon.shared import allocate_shared_memory, buffer_handle, scalar_index, shared_memory_descriptor
from tegula.language.tensors import emit, tensor
from tegula.language.tracing import builtin, current
from tegula.layouts import MBarrierLayout

__all__ = ["MBarrierLayout", "allocate_mbarrier", "arrive", "init", "invalidate", "wait"]

_MOST = (1 << 20) - 1  # PTX's limit on a phase's arrivals, and on its bytes.


def barrier_handle(mbarrier: Any) -> ir.Value:
    handle = buffer_handle(mbarrier, "an mbarrier")
    if handle.element.bits != 64 or handle.type.count > current().options.num_ctas:
        raise CompilationError(
            f"an mbarrier is one int64 in each block, not {mbarrier}", hint="pick one with .index(i)"
        )
    return handle


def checked_count(count: Any, what: str) -> int:
    if not 0 < (count := static_int(count, what)) <= _MOST:
        raise CompilationError(f"{what} must be from 1 to {_MOST}, not {count}")
    return count


def predicate(pred: Any) -> ir.Value | None:
    if isinstance(pred, tensor) and pred.handle.shape:
        raise CompilationError(f"a predicate must be one truth value, not {describe(pred)}")
    return None if pred is True else truth(pred).handle


@builtin
def allocate_mbarrier(batch: int | None = None, two_ctas: bool = False) -> shared_memory_descriptor:
    """Room for one mbarrier in each block, or for `batch` of them."""
    if two_ctas:
        raise CompilationError("an mbarrier shared by two blocks needs a Blackwell GPU, which tegula does not target")
    blocks = current().options.num_ctas
    layout = MBarrierLayout([[1 << bit] for bit in range(blocks.bit_length() - 1)])
    return allocate_shared_memory(int64, [blocks] if batch is None else [batch, blocks], layout)


@builtin
def init(mbarrier: shared_memory_descriptor, count: int) -> None:
    """Start phase 0; each phase takes `count` arrivals."""
    current().builder.append(ir.MBarrierInit(barrier_handle(mbarrier), checked_count(count, "an mbarrier's count")))


@builtin
def invalidate(mbarrier: shared_memory_descriptor) -> None:
    """Make the memory plain again."""
    current().builder.append(ir.MBarrierInvalidate(barrier_handle(mbarrier)))


@builtin
def wait(mbarrier: shared_memory_descriptor, phase: Any, pred: Any = True, deps: Any = ()) -> None:
    """Wait for the end of the phase whose parity is `phase`. The buffers in `deps` live until then."""
    kept = [buffer_handle(buffer, "each of deps") for buffer in deps]
    current().builder.append(
        ir.MBarrierWait(barrier_handle(mbarrier), scalar_index(phase, "a phase"), predicate(pred), kept)
    )


@builtin
def arrive(
    mbarrier: shared_memory_descriptor, *, count: int = 1, pred: Any = True, from_cta: int | None = None
) -> None:
    """Arrive `count` times, once all of the partition's threads have got here.

    With `from_cta`, a mask of the bits of a block's rank, only blocks whose other bits are zero arrive; each does so
    in every block that shares its masked bits.
    """
    handle, count = barrier_handle(mbarrier), checked_count(count, "the count of arrivals")
    builder, last = current().builder, current().options.num_ctas - 1
    if from_cta is None or (spread := last & ~static_int(from_cta, "from_cta")) == 0:
        builder.append(ir.MBarrierArrive(handle, count, predicate(pred)))
        return
    rank = emit(ir.ClusterRank())
    sends = predicate(truth(pred) & ((rank & spread) == 0))
    for others in range(last + 1):
        if others & ~spread == 0:
            builder.append(ir.MBarrierArrive(handle, count, sends, (rank | others).handle))
