"""Turns buffers into pointers, and the ops on them into loads, stores and dots. Waits and partitions stay."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.ir import Builder, PointerType, TileType, Value
from tegula.passes.buffers import mbarriers
from tegula.passes.buffers.views import View, find_views
from tegula.passes.buffers.workspace import Workspace, pointers_from

_WARP = 32


def lower_accesses(kernel: ir.Kernel, workspace: Workspace, warps: int) -> None:
    lowering = _Lowering(find_views(kernel), workspace, _count_arrivals(kernel, warps))
    for value in lowering.views:
        value.type = TileType(PointerType(value.element, "shared"))
    ir.rewrite(kernel.body, lowering.lower)


def _count_arrivals(kernel: ir.Kernel, warps: int) -> dict[ir.Op, int]:
    """The threads behind each arrival that every thread of a partition makes."""
    threads: dict[ir.Op, int] = dict.fromkeys(kernel.walk(ir.AsyncArrive), _WARP * warps)
    for op in kernel.walk(ir.WarpSpecialize):
        for worker, count in zip(op.partitions[1:], op.worker_warps):
            threads.update(dict.fromkeys(worker.walk(ir.AsyncArrive), _WARP * count))
    return threads


def _as_block(builder: Builder, tile: Value, shape: ir.Shape, element: ir.Element) -> Value:
    tile = tile if tile.element == element else builder.emit(ir.Bitcast(tile, element))
    return tile if tile.shape == shape else builder.emit(ir.Reshape(tile, shape))


def _permuted(builder: Builder, tile: Value, order: Sequence[int]) -> Value:
    return tile if list(order) == sorted(order) else builder.emit(ir.Permute(tile, tuple(order)))


class _Lowering:
    """The values in `views` already have the types of pointers."""

    def __init__(self, views: dict[Value, View], workspace: Workspace, arrivals: dict[ir.Op, int]) -> None:
        self.views, self.workspace, self.arrivals = views, workspace, arrivals

    def lower(self, op: ir.Op, builder: Builder) -> Sequence[Value] | None:
        if (rule := _RULES.get(type(op))) is None:
            return None
        if predicate := getattr(op, "predicate", None):
            builder.append(branch := ir.If(predicate, ir.Block(), ir.Block()))
            builder = Builder(branch.then, op.location)
        made = rule(self, builder, op)
        results = [made] if isinstance(made, Value) else made or []
        self.views.update({new: self.views[old] for old, new in zip(op.results, results) if old in self.views})
        return results

    def allocate(self, builder: Builder, op: ir.Allocate) -> Value:
        return self.workspace.pointer(builder, self.workspace.reserve(op.element, math.prod(op.shape)))

    def advance(self, builder: Builder, buffer: Value, entries: Value, axis: int) -> Value:
        return builder.emit(ir.AddPointer(buffer, builder.binary("mul", entries, self.views[buffer].strides[axis])))

    def rename(self, builder: Builder, op: ir.BufferPermute | ir.BufferReshape | ir.BufferReinterpret) -> Value:
        """A value of its own for the same address, since its view differs."""
        return builder.emit(ir.Bitcast(op.buffer, op.result.element))

    def address(self, builder: Builder, op: ir.BufferAddress) -> Value:
        pointers = builder.broadcast(op.buffer, op.result.shape)
        for coordinate, stride in zip(op.coordinates, self.views[op.buffer].strides):
            pointers = builder.emit(ir.AddPointer(pointers, builder.binary("mul", coordinate, stride)))
        return pointers

    def _in_memory_order(self, builder: Builder, buffer: Value) -> tuple[Value, list[int]]:
        """Pointers whose last axis is the contiguous one, and the view's axis behind each of theirs."""
        shape, strides = self.views[buffer]
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        return pointers_from(builder, buffer, tuple(shape[a] for a in order), [strides[a] for a in order]), order

    def load(self, builder: Builder, buffer: Value) -> Value:
        pointers, order = self._in_memory_order(builder, buffer)
        return _permuted(builder, builder.emit(ir.Load(pointers)), [order.index(axis) for axis in sorted(order)])

    def store(self, builder: Builder, buffer: Value, tile: Value) -> None:
        pointers, order = self._in_memory_order(builder, buffer)
        tile = _as_block(builder, tile, self.views[buffer].shape, buffer.type.pointee)
        builder.append(ir.Store(pointers, _permuted(builder, tile, order)))

    def bulk_load(self, builder: Builder, op: ir.BulkLoad) -> None:
        if op.multicast:
            raise CompilationError("only a GPU or the simulator can multicast a copy", location=op.location)
        block = builder.emit(ir.DescriptorLoad(op.descriptor, op.offsets))
        self.store(builder, op.buffer, block)
        mbarriers.signal(builder, op.barrier, 0, -block.type.count * block.element.size)

    def bulk_store(self, builder: Builder, op: ir.BulkStore) -> None:
        block = _as_block(builder, self.load(builder, op.buffer), op.descriptor.shape, op.descriptor.element)
        builder.append(ir.DescriptorStore(op.descriptor, op.offsets, block, op.reduction))

    def arrive(self, builder: Builder, op: ir.MBarrierArrive) -> None:
        barrier = self.workspace.remote(builder, op.barrier, op.block) if op.block else op.barrier
        mbarriers.signal(builder, barrier, op.count, 0)

    def arrive_after_copies(self, builder: Builder, op: ir.AsyncArrive) -> None:
        if not op.increment:
            mbarriers.signal(builder, op.barrier, self.arrivals[op], 0)

    def multiply(self, builder: Builder, op: ir.WarpgroupMma) -> Value:
        left, right = (self.load(builder, side) if side in self.views else side for side in (op.left, op.right))
        start = op.accumulator
        if op.use_accumulator:
            start = builder.select(builder.broadcast(op.use_accumulator, start.shape), start, 0)
        return builder.emit(ir.Dot(left, right, start, "tf32", op.max_imprecise_terms))


_ONLY_ORDERING = (
    ir.KeepAlive,
    ir.MBarrierInvalidate,
    ir.AsyncCommit,
    ir.AsyncWait,
    ir.BulkStoreWait,
    ir.ProxyFence,
    ir.WarpgroupTurn,
)
_RULES: dict[type[ir.Op], Callable[[_Lowering, Builder, Any], Value | Sequence[Value] | None]] = {
    ir.Allocate: _Lowering.allocate,
    ir.BufferIndex: lambda self, builder, op: self.advance(builder, op.buffer, op.index, 0),
    ir.BufferSlice: lambda self, builder, op: self.advance(builder, op.buffer, op.start, op.axis),
    **dict.fromkeys((ir.BufferPermute, ir.BufferReshape, ir.BufferReinterpret), _Lowering.rename),
    ir.BufferAddress: _Lowering.address,
    ir.RemoteAddress: lambda self, builder, op: self.workspace.remote(builder, op.pointer, op.rank),
    ir.ClusterRank: lambda self, builder, op: self.workspace.rank,
    ir.BufferLoad: lambda self, builder, op: self.load(builder, op.buffer),
    ir.BufferStore: lambda self, builder, op: self.store(builder, op.buffer, op.value),
    ir.AsyncCopy: lambda self, builder, op: self.store(builder, op.buffer, builder.emit(ir.Load(op.pointer, op.mask))),
    ir.BulkLoad: _Lowering.bulk_load,
    ir.BulkStore: _Lowering.bulk_store,
    ir.MBarrierInit: lambda self, builder, op: mbarriers.initialize(builder, op.barrier, op.count),
    ir.MBarrierExpect: lambda self, builder, op: mbarriers.signal(builder, op.barrier, 1, op.nbytes),
    ir.MBarrierComplete: lambda self, builder, op: mbarriers.signal(builder, op.barrier, 0, -op.nbytes),
    ir.MBarrierArrive: _Lowering.arrive,
    ir.AsyncArrive: _Lowering.arrive_after_copies,
    ir.WarpgroupMma: _Lowering.multiply,
    ir.WarpgroupWait: lambda self, builder, op: op.values,
    **dict.fromkeys(_ONLY_ORDERING, lambda self, builder, op: None),
}
LOWERED_OPS = tuple(_RULES)
