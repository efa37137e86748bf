"""A GPU's asynchronous units and warp roles: mbarriers, copies, tensor-core products, partitions and clusters.

An op acts once for its *partition*: the warps that run the block it is in. Within a partition, the back end adds the
barriers and proxy fences between an op and the plain accesses, or the waits, before it. Waiting for asynchronous work,
and ordering between partitions, are the program's business. A `predicate` is an `i1` scalar; without one, it is true.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from tegula.ir.core import Block, Op, Value, op, require
from tegula.ir.ops.buffers import require_buffer
from tegula.ir.ops.memory import AtomicKind
from tegula.ir.types import DescriptorType, TileType, Type, i1, i32


def _require_scalars(expected: TileType, *values: Value | None) -> None:
    require(all(value is None or value.type == expected for value in values), f"not one {expected.element}")


class MBarrierOp(Op):
    """An op on `barrier`, a buffer of one 64-bit integer in each block."""

    barrier: Value

    def verify(self) -> None:
        require_buffer(self.barrier)
        require(self.barrier.element.bits == 64, "an mbarrier has 64 bits")
        _require_scalars(TileType(i1), getattr(self, "predicate", None))


@op("mbarrier_init")
class MBarrierInit(MBarrierOp):
    """Start phase 0. A phase ends when `count` arrivals, and all expected bytes, have come."""

    barrier: Value
    count: int


@op("mbarrier_invalidate")
class MBarrierInvalidate(MBarrierOp):
    """Make the memory plain again."""

    barrier: Value


@op("mbarrier_expect")
class MBarrierExpect(MBarrierOp):
    """Arrive once, and make the phase also wait for bulk copies of `nbytes`."""

    barrier: Value
    nbytes: int
    predicate: Value | None = None


@op("mbarrier_complete")
class MBarrierComplete(MBarrierOp):
    """Count `nbytes` as copied, once the whole partition has got here: its plain stores stand in for a bulk copy."""

    barrier: Value
    nbytes: int
    predicate: Value | None = None


@op("mbarrier_arrive")
class MBarrierArrive(MBarrierOp):
    """Arrive `count` times, once the whole partition has got here. `block` is the rank of another block to do it in."""

    barrier: Value
    count: int = 1
    predicate: Value | None = None
    block: Value | None = None


@op("mbarrier_wait")
class MBarrierWait(MBarrierOp):
    """Wait for the end of the phase whose parity is `phase` (`i32`). The buffers in `keep` live until then."""

    barrier: Value
    phase: Value
    predicate: Value | None
    keep: list[Value]


@op("async_copy")
class AsyncCopy(Op):
    """Start to load a tile of pointers into `buffer` (`cp.async`). Masked-off elements become zero.

    `is_free` promises that every warp is known to be done with this part of the buffer, so no barrier is needed.
    """

    buffer: Value
    pointer: Value
    mask: Value | None = None
    cache: str = ""
    eviction: str = ""
    is_free: bool = False

    def verify(self) -> None:
        require_buffer(self.buffer)
        require((self.pointer.type.pointee, self.pointer.shape) == (self.buffer.element, self.buffer.shape), "no fit")
        require(self.mask is None or (self.mask.element, self.mask.shape) == (i1, self.buffer.shape), "wrong mask")


@op("async_commit")
class AsyncCommit(Op):
    """Close a group of the `AsyncCopy`s started since the last one."""


@op("async_wait")
class AsyncWait(Op):
    """Wait until at most the `pending` latest groups of copies are unfinished."""

    pending: int = 0


@op("async_arrive")
class AsyncArrive(MBarrierOp):
    """Have each thread arrive when its copies finish. With `increment`, the phase awaits that many more arrivals."""

    barrier: Value
    increment: bool = True


class BulkCopy(Op):
    """A copy by TMA between `buffer` and the block of `descriptor` at `offsets`, in the buffer's layout."""

    descriptor: Value
    offsets: list[Value]
    buffer: Value

    def verify(self) -> None:
        block = self.descriptor.type
        require(isinstance(block, DescriptorType) and len(self.offsets) == block.rank, "one offset for each axis")
        _require_scalars(TileType(i32), *self.offsets)
        require_buffer(self.buffer)
        require(
            (self.buffer.element.bits, self.buffer.type.count) == (block.element.bits, block.count), "not one block"
        )


@op("bulk_load")
class BulkLoad(BulkCopy):
    """Start a load whose bytes count towards `barrier`. `is_free` is as for `AsyncCopy`.

    `multicast` (`i32`) has a bit for each block of the cluster that gets the data and the count.
    """

    descriptor: Value
    offsets: list[Value]
    buffer: Value
    barrier: Value
    predicate: Value | None = None
    multicast: Value | None = None
    eviction: str = ""
    is_free: bool = False


@op("bulk_store")
class BulkStore(BulkCopy):
    """Start a store, or with `reduction` an atomic update, as a group of its own."""

    descriptor: Value
    offsets: list[Value]
    buffer: Value
    reduction: AtomicKind | None = None
    predicate: Value | None = None


@op("bulk_store_wait")
class BulkStoreWait(Op):
    """Wait until all but the `pending` latest stores have read their buffers or, with `written`, reached memory."""

    pending: int = 0
    written: bool = False


@op("proxy_fence")
class ProxyFence(Op):
    """Order plain accesses to shared memory before those of TMA and `wgmma`, for the sake of another partition."""

    cluster: bool = False


@op("warpgroup_mma")
class WarpgroupMma(Op):
    """`left @ right + accumulator` by `wgmma`; the accumulator counts as zero where `use_accumulator` is false.

    `right` is a buffer, and `left` a buffer or a tile. Only 16-bit operands may have other than K contiguous.
    With `is_async`, the result must pass through a `WarpgroupWait` before anything but another product uses it.
    """

    left: Value
    right: Value
    accumulator: Value
    use_accumulator: Value | None = None
    is_async: bool = False
    max_imprecise_terms: int | None = None

    def result_types(self) -> Sequence[Type]:
        return [self.accumulator.type]

    def verify(self) -> None:
        require_buffer(self.right)
        (rows, inner), (depth, columns) = self.left.shape, self.right.shape
        require(inner == depth and self.accumulator.shape == (rows, columns), "the shapes do not fit")
        require(self.left.element.bits == self.right.element.bits, "the operands' elements differ")
        _require_scalars(TileType(i1), self.use_accumulator)


@op("warpgroup_wait")
class WarpgroupWait(Op):
    """Wait until at most the `pending` latest products are unfinished, and give `values` back, now safe to use."""

    values: list[Value]
    pending: int = 0

    def result_types(self) -> Sequence[Type]:
        return [value.type for value in self.values]


@op("warpgroup_turn")
class WarpgroupTurn(Op):
    """Makes the warpgroups of the program's own warps take turns, round robin. It orders no memory access.

    Between one `open` and one `close`, each `take` waits until the warpgroup before has reached its `pass`.
    """

    step: Literal["open", "take", "pass", "close"]


@op("warp_specialize")
class WarpSpecialize(Op):
    """Run `partitions` at once, and go on when all have ended. They take no arguments.

    The first runs on the program's own warps and yields the results. Each other is a *worker* with warps of its own,
    which may use the scalars, buffers and descriptors around it, but no tile. `worker_registers`, if not empty, gives
    each worker's registers per thread; the first partition gets the rest.
    """

    partitions: list[Block]
    worker_warps: tuple[int, ...]
    worker_registers: tuple[int, ...] = ()

    def result_types(self) -> Sequence[Type]:
        return [value.type for value in self.partitions[0].yields]

    def verify(self) -> None:
        workers = self.partitions[1:]
        require(len(workers) == len(self.worker_warps), "one warp count for each worker")
        require(len(self.worker_registers) in (0, len(workers)), "one register count for each worker")
        require(not any(block.arguments for block in self.partitions), "a partition takes no arguments")
        require(not any(block.yields for block in workers), "a worker yields nothing")


@op("cluster_rank", pure=True)
class ClusterRank(Op):
    """Which block of its cluster this is. A program is a whole cluster."""

    def result_types(self) -> Sequence[Type]:
        return [TileType(i32)]


@op("cluster_barrier")
class ClusterBarrier(Op):
    """Every block of the cluster gets here before any goes on. Unless `relaxed`, earlier accesses finish first."""

    relaxed: bool = False
