"""A program's own buffers, and the asynchronous ops on them.

A buffer is a row-major array, whatever its layout, and asynchronous work finishes at once. So this gives the values of
a sound program; it is the simulator that finds a missing wait.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tegula import ir
from tegula.ir import Value
from tegula.ir.evaluator.accesses import load
from tegula.ir.evaluator.conversion import Array, storage_of
from tegula.ir.evaluator.cooperation import find_neighbour, move_addresses
from tegula.ir.evaluator.memory import Fault
from tegula.ir.evaluator.state import Program, Rule, Task
from tegula.ir.evaluator.tiles import multiply


def _allocate(op: ir.Allocate, program: Program) -> Array:
    return program.storage(op).view(storage_of(op.element)).reshape(op.shape)


def release_buffers(program: Program) -> None:
    if addresses := {storage.ctypes.data for storage in program.buffers.values()}:
        program.memory.regions = [region for region in program.memory.regions if region[1] not in addresses]


def _slice(buffer: Array, axis: int, start: int, length: int) -> Array:
    if not 0 <= start <= buffer.shape[axis] - length:
        raise Fault(f"entries {start} to {start + length - 1} are outside a buffer's axis of {buffer.shape[axis]}")
    return buffer[(slice(None),) * axis + (slice(start, start + length),)]


def _reinterpret(op: ir.BufferReinterpret, program: Program) -> Array:
    start, size = program[op.buffer].ctypes.data, op.result.type.count * op.element.size
    for storage in program.buffers.values():
        if 0 <= (offset := start - storage.ctypes.data) <= storage.size - size:
            return storage[offset : offset + size].view(storage_of(op.element)).reshape(op.shape)
    raise Fault(f"a view of {size} bytes does not fit in its buffer")


def _address(op: ir.BufferAddress, program: Program) -> Array:
    buffer = program[op.buffer]
    offsets = (index.astype(np.int64) * stride for index, stride in zip(program.gather(op.coordinates), buffer.strides))
    return sum(offsets, np.int64(buffer.ctypes.data))


def _fill(buffer: Value | None, contents: Array, program: Program) -> None:
    program[buffer][...] = contents.reshape(program[buffer].shape)
    program.memory.version += 1


@dataclass
class _Barrier:
    count: int
    arrivals: int = 0
    awaited_bytes: int = 0
    phase: int = 0


def _initialize_barrier(op: ir.MBarrierInit, program: Program) -> None:
    program.barriers[program[op.barrier].ctypes.data] = _Barrier(op.count)


def _find_barrier(barrier: Value, program: Program, rank: Value | None = None) -> _Barrier:
    owner, address = program, program[barrier].ctypes.data
    if rank is not None and program.cluster.size > 1:  # With `num_ctas`, one program stands for all the blocks.
        owner = find_neighbour(program, int(program[rank]))
        address = int(move_addresses(np.int64(address), program, owner))
    if (found := owner.barriers.get(address)) is None:
        raise Fault("the mbarrier is not initialised")
    return found


def _signal(
    op: ir.MBarrierExpect | ir.MBarrierArrive | ir.MBarrierComplete | ir.BulkLoad,
    program: Program,
    arrivals: int,
    nbytes: int,
) -> None:
    if not program.holds(op.predicate):
        return
    barrier = _find_barrier(op.barrier, program, getattr(op, "block", None))
    barrier.arrivals += arrivals
    barrier.awaited_bytes += nbytes
    if barrier.arrivals >= barrier.count and not barrier.awaited_bytes:
        barrier.arrivals, barrier.phase = 0, barrier.phase ^ 1
    program.memory.version += 1


def _arrive_after_copies(op: ir.AsyncArrive, program: Program) -> None:
    if not op.increment:
        raise Fault("an arrival by each thread needs a target that has threads; use the simulator")


def wait_for_phase(op: ir.MBarrierWait, program: Program) -> Task:
    while program.holds(op.predicate) and _find_barrier(op.barrier, program).phase == program[op.phase] & 1:
        yield op


def _bulk_load(op: ir.BulkLoad, program: Program) -> None:
    if program.holds(op.predicate):
        block = program[op.descriptor].read(program.memory, program.gather(op.offsets))
        _fill(op.buffer, block, program)
        _signal(op, program, 0, -block.nbytes)


def _bulk_store(op: ir.BulkStore, program: Program) -> None:
    if program.holds(op.predicate):
        block = program[op.buffer].reshape(op.descriptor.shape).view(op.descriptor.dtype.numpy)
        program[op.descriptor].write(program.memory, program.gather(op.offsets), block, op.reduction)


def _multiply(op: ir.WarpgroupMma, program: Program) -> Array:
    accumulator = program[op.accumulator]
    start = accumulator if program.holds(op.use_accumulator) else np.zeros_like(accumulator)
    return multiply(op, program[op.left], program[op.right], start)


_ONLY_ORDERING = (
    ir.KeepAlive,
    ir.AsyncCommit,
    ir.AsyncWait,
    ir.BulkStoreWait,
    ir.ProxyFence,
    ir.WarpgroupTurn,
)

BUFFER_RULES: dict[type[ir.Op], Rule] = {
    ir.Allocate: _allocate,
    ir.BufferIndex: lambda op, at: _slice(at[op.buffer], 0, int(at[op.index]), 1)[0],
    ir.BufferSlice: lambda op, at: _slice(at[op.buffer], op.axis, int(at[op.start]), op.length),
    ir.BufferPermute: lambda op, at: at[op.buffer].transpose(op.order),
    ir.BufferReshape: lambda op, at: at[op.buffer].reshape(op.shape),
    ir.BufferReinterpret: _reinterpret,
    ir.BufferAddress: _address,
    ir.BufferLoad: lambda op, at: at[op.buffer].copy(),
    ir.BufferStore: lambda op, at: _fill(op.buffer, at[op.value], at),
    ir.MBarrierInit: _initialize_barrier,
    ir.MBarrierInvalidate: lambda op, at: at.barriers.pop(at[op.barrier].ctypes.data, None),
    ir.MBarrierExpect: lambda op, at: _signal(op, at, 1, op.nbytes),
    ir.MBarrierArrive: lambda op, at: _signal(op, at, op.count, 0),
    ir.MBarrierComplete: lambda op, at: _signal(op, at, 0, -op.nbytes),
    ir.AsyncCopy: lambda op, at: _fill(op.buffer, load(at.memory, op.buffer.element, at[op.pointer], at[op.mask]), at),
    ir.AsyncArrive: _arrive_after_copies,
    ir.BulkLoad: _bulk_load,
    ir.BulkStore: _bulk_store,
    ir.WarpgroupMma: _multiply,
    ir.WarpgroupWait: lambda op, at: at[op.values[0]] if len(op.values) == 1 else at.gather(op.values),
    ir.ClusterRank: lambda op, at: np.int32(at.cluster.members.index(at)),
    ir.RemoteAddress: lambda op, at: move_addresses(at[op.pointer], at, find_neighbour(at, int(at[op.rank]))),
    **dict.fromkeys(_ONLY_ORDERING, lambda op, at: None),
}
