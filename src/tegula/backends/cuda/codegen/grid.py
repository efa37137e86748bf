"""Lowers the ops by which a program finds its place in the grid, and reaches other programs."""

from __future__ import annotations

from tegula import ir
from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.assembly import Operand
from tegula.backends.cuda.codegen.emitter import Emitter, lowers

_COUNTERS = 64
"""Launches that run at once have different grid numbers, and so take different counters."""


def _grid_register(emitter: Emitter, prefix: str, axis: int) -> Operand:
    """With `num_ctas`, a program is a whole cluster; otherwise it is a block."""
    name = f"%{prefix}{'clusterid' if emitter.num_ctas > 1 else 'ctaid'}.{'xyz'[axis]}"
    return emitter.special(name, 1 << (16 if axis else 31))


def program_id(emitter: Emitter, axis: int) -> Operand:
    return _grid_register(emitter, "", axis)


@lowers(ir.ProgramId)
def _program_id(emitter: Emitter, op: ir.ProgramId) -> None:
    emitter.define(op.result, [program_id(emitter, op.axis)])


@lowers(ir.NumPrograms)
def _num_programs(emitter: Emitter, op: ir.NumPrograms) -> None:
    emitter.define(op.result, [_grid_register(emitter, "n", op.axis)])


@lowers(ir.ClusterRank)
def _cluster_rank(emitter: Emitter, op: ir.ClusterRank) -> None:
    size = emitter.cluster_size
    emitter.define(op.result, [emitter.special("%cluster_ctarank", size) if size > 1 else 0])


@lowers(ir.RemoteAddress)
def _remote_address(emitter: Emitter, op: ir.RemoteAddress) -> None:
    emitter.require_hopper("another program's shared memory")
    emitter.publish(op.pointer)
    # Blocks' windows lie a fixed distance apart, so one mapping serves all pointers.
    code, anchor = emitter.code, emitter.address_of(emitter.allocations_of(op.pointer)[0])
    mapped = code.compute("mapa.shared::cluster.u32", 32, anchor, emitter.scalar(op.rank))
    distance = integers.extend(code, integers.subtract(code, mapped, anchor), 32, 64, signed=True)
    lane_pointers = emitter.registers(op.pointer, emitter.columns(op.result))
    emitter.define(op.result, [integers.add(code, pointer, distance, 64) for pointer in lane_pointers])


@lowers(ir.GridBarrier)
def _grid_barrier(emitter: Emitter, op: ir.GridBarrier) -> None:
    """Each block adds one to a counter, and the first also what makes the sum 2^31: the top bit flips when all have."""
    if emitter.total_warps > emitter.options.num_warps:
        raise emitter.error("a barrier of the whole grid cannot be used in a kernel with warp_specialize")
    code, emitter.needs.is_cooperative = emitter.code, True
    emitter.needs.declarations[f".global .align 4 .b32 arrivals[{_COUNTERS}];"] = None
    blocks: Operand = 1
    place: Operand = 0
    for axis in "xyz":
        blocks = integers.multiply(code, blocks, emitter.special(f"%nctaid.{axis}", 1 << 31))
        place = integers.bitwise(code, "or", place, emitter.special(f"%ctaid.{axis}", 1 << 31))
    rest = integers.subtract(code, (1 << 31) + 1, blocks)
    share = code.in_register(integers.select(code, integers.compare(code, "eq", place, 0), rest, 1, 32), 32)
    launch = integers.bitwise(
        code, "and", integers.truncate(code, code.compute("mov.u64", 64, "%gridid"), 32), _COUNTERS - 1
    )
    counter = code.address(integers.index(code, code.compute("mov.u64", 64, "arrivals"), launch, 4), 64)
    before, now, again, done = code.register(32), code.register(32), code.label("wait"), code.label("end_wait")
    emitter.synchronize()
    code.effect(f"bra {done}", integers.negate(code, emitter.leader))
    with code.scope():
        code.effect(f"atom.acq_rel.gpu.global.add.u32 {before}, {counter}, {share}")
        code.place(again)
        code.effect(f"ld.acquire.gpu.global.b32 {now}, {counter}")
        code.effect(f"bra {again}", integers.compare(code, "ge", integers.bitwise(code, "xor", before, now), 0))
    code.place(done)
    code.effect("bar.warp.sync -1")
    emitter.synchronize()
