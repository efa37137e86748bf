"""Lowers mbarriers and proxy fences.

One arrival of a partition would need a barrier among its warps first. Instead, where it can be done, all counts of an
mbarrier are multiplied by a common factor, and each warp arrives with its share as soon as it is ready. Where one
partition loads what another stores, each lane of both does: compute-sanitizer lets no lane's arrival stand for another.
"""

from __future__ import annotations

from itertools import permutations

from tegula import ir
from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.assembly import Operand
from tegula.backends.cuda.codegen.barriers import PROXY_FENCE
from tegula.backends.cuda.codegen.emitter import Emitter, lowers
from tegula.backends.cuda.codegen.trace import Release, SharedUse, Synchronization
from tegula.ir import Value
from tegula.layouts.linear import MOST_BLOCK_THREADS, WARP_SIZE

_LARGEST_COUNT = (1 << 20) - 1


def _find_arrivals_by_lane(emitter: Emitter) -> set[ir.Op]:
    def buffers(partition: ir.Block, kinds: tuple[type[ir.Op], ...]) -> set[Value]:
        places = (op.operands[0] for op in partition.walk(kinds))
        return {emitter.origins.family(place) for place in places if getattr(place.element, "space", "") != "global"}

    found: set[ir.Op] = set()
    for fork in emitter.kernel.walk(ir.WarpSpecialize):
        for writer, reader in permutations(fork.partitions, 2):
            if buffers(writer, (ir.BufferStore, ir.Store)) & buffers(reader, (ir.BufferLoad, ir.Load)):
                found.update(op for each in (writer, reader) for op in each.walk(ir.MBarrierArrive) if op.block is None)
    return found


def _arrivers(emitter: Emitter, op: ir.MBarrierArrive, num_warps: int) -> int:
    return num_warps * (WARP_SIZE if op in emitter.fact(_find_arrivals_by_lane) else 1)


def _find_factors(emitter: Emitter) -> dict[Value, int]:
    """For each family of mbarriers, the most threads that make one arrival on it."""
    factors: dict[Value, int] = {}
    fixed: set[Value] = set()

    def visit(block: ir.Block, num_warps: int) -> None:
        for op in block.ops:
            sizes = (num_warps, *op.worker_warps) if isinstance(op, ir.WarpSpecialize) else (num_warps,) * 2
            for inner, size in zip(op.blocks, sizes):
                visit(inner, size)
            if isinstance(op, ir.MBarrierArrive):
                family = emitter.origins.family(op.barrier)
                factors[family] = max(factors.get(family, 1), _arrivers(emitter, op, num_warps))
            elif (isinstance(op, ir.AsyncArrive) and not op.increment) or (
                isinstance(op, ir.MBarrierInit) and op.count * MOST_BLOCK_THREADS > _LARGEST_COUNT
            ):
                fixed.add(emitter.origins.family(op.barrier))

    visit(emitter.kernel.body, emitter.options.num_warps)
    # Before Hopper, an arrival that may end a phase cannot have a count.
    return {family: factor for family, factor in factors.items() if family not in fixed and emitter.capability >= 90}


def _factor(emitter: Emitter, barrier: Value) -> int:
    return emitter.fact(_find_factors).get(emitter.origins.family(barrier), 1)


def barrier_address(emitter: Emitter, barrier: Value) -> Operand:
    base, origin = emitter.tiles[barrier].registers
    return integers.add(emitter.code, base, integers.multiply(emitter.code, origin, 8))


def _place(emitter: Emitter, barrier: Value) -> str:
    """Record a use of an mbarrier, and give its memory operand."""
    use = SharedUse(emitter.allocations_of(barrier), emitter.slot(), writes=False, through_proxy=True)
    emitter.trace.append(use)
    return emitter.code.address(barrier_address(emitter, barrier), 32)


def _where(emitter: Emitter, thread: Operand, predicate: Value | None) -> Operand:
    return integers.logic(emitter.code, "and", thread, emitter.predicate(predicate))


@lowers(ir.MBarrierInit, ir.MBarrierInvalidate)
def _initialize(emitter: Emitter, op: ir.MBarrierInit | ir.MBarrierInvalidate) -> None:
    code, allocations = emitter.code, emitter.allocations_of(op.barrier)
    emitter.trace.append(SharedUse(allocations, emitter.slot(), writes=True, kin="leader"))
    place = code.address(barrier_address(emitter, op.barrier), 32)
    if isinstance(op, ir.MBarrierInvalidate):
        code.effect(f"mbarrier.inval.shared.b64 {place}", emitter.leader)
        return
    if not 0 < op.count <= _LARGEST_COUNT:
        raise emitter.error(f"an mbarrier's count must be from 1 to {_LARGEST_COUNT}, not {op.count}")
    code.effect(f"mbarrier.init.shared.b64 {place}, {op.count * _factor(emitter, op.barrier)}", emitter.leader)


@lowers(ir.MBarrierExpect)
def _expect(emitter: Emitter, op: ir.MBarrierExpect) -> None:
    emitter.require_hopper("mbarrier.expect")
    place, guard = _place(emitter, op.barrier), _where(emitter, emitter.leader, op.predicate)
    if (factor := _factor(emitter, op.barrier)) > 1:
        emitter.code.effect(f"mbarrier.arrive.shared.b64 _, {place}, {factor - 1}", guard)
    emitter.code.effect(f"mbarrier.arrive.expect_tx.shared.b64 _, {place}, {op.nbytes}", guard)


@lowers(ir.MBarrierComplete)
def _complete(emitter: Emitter, op: ir.MBarrierComplete) -> None:
    emitter.require_hopper("an asynchronous store")
    place, guard = _place(emitter, op.barrier), _where(emitter, emitter.leader, op.predicate)
    emitter.code.effect(PROXY_FENCE)
    emitter.synchronize()
    emitter.code.effect("fence.acq_rel.cta", guard)  # The instruction itself is relaxed.
    emitter.code.effect(f"mbarrier.complete_tx.shared.b64 {place}, {op.nbytes}", guard)


@lowers(ir.MBarrierArrive)
def _arrive(emitter: Emitter, op: ir.MBarrierArrive) -> None:
    code, place, space = emitter.code, _place(emitter, op.barrier), "shared"
    count, num_warps = op.count * _factor(emitter, op.barrier), emitter.partition.num_warps
    if _factor(emitter, op.barrier) >= (arrivers := _arrivers(emitter, op, num_warps)):
        emitter.trace.append(Release(emitter.slot()))
        code.effect("bar.warp.sync -1")
        count //= arrivers
        guard = _where(emitter, emitter.first_lane if arrivers == num_warps else 1, op.predicate)
    else:
        emitter.synchronize()
        guard = _where(emitter, emitter.leader, op.predicate)
    if op.block is not None:
        emitter.publish(op.barrier)
        local = code.in_register(barrier_address(emitter, op.barrier), 32)
        space = "release.cluster.shared::cluster"
        place = f"[{code.compute('mapa.shared::cluster.u32', 32, local, emitter.scalar(op.block))}]"
    if emitter.capability >= 90:
        code.effect(f"mbarrier.arrive.{space}.b64 _, {place}{f', {count}' if count > 1 else ''}", guard)
        return
    if count > 1:
        code.effect(f"mbarrier.arrive.noComplete.shared.b64 {code.register(64)}, {place}, {count - 1}", guard)
    code.effect(f"mbarrier.arrive.shared.b64 {code.register(64)}, {place}", guard)


@lowers(ir.MBarrierWait)
def _wait(emitter: Emitter, op: ir.MBarrierWait) -> None:
    code, place = emitter.code, _place(emitter, op.barrier)
    phase = code.text(integers.bitwise(code, "and", emitter.scalar(op.phase), 1))
    again, end, done = code.label("wait"), code.label("end_wait"), code.register(1)
    code.branch(end, integers.negate(code, emitter.predicate(op.predicate)))
    code.place(again)
    code.effect(
        f"mbarrier.{'try' if emitter.capability >= 90 else 'test'}_wait.parity.shared.b64 {done}, {place}, {phase}"
    )
    code.effect(f"bra {again}", f"!{done}")
    code.place(end)
    emitter.keeps(*emitter.allocations_of(*op.keep))


@lowers(ir.AsyncArrive)
def _async_arrive(emitter: Emitter, op: ir.AsyncArrive) -> None:
    place = _place(emitter, op.barrier)
    emitter.code.effect(f"cp.async.mbarrier.arrive{'' if op.increment else '.noinc'}.shared.b64 {place}")


@lowers(ir.ProxyFence)
def _proxy_fence(emitter: Emitter, op: ir.ProxyFence) -> None:
    if emitter.capability < 90:
        return
    emitter.code.effect(PROXY_FENCE.replace("cta", "cluster") if op.cluster else PROXY_FENCE)
    emitter.trace.append(Synchronization(is_fence=True))
