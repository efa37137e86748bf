"""Runs a GPU's buffers, asynchronous ops, partitions and clusters on a target that has only plain loads and stores.

Buffers become row-major arrays, and asynchronous work finishes at once. The partitions of a program, and the programs
of a cluster, become tasks that take turns on one thread. So no two accesses to a buffer are ever concurrent.
"""

from __future__ import annotations

from tegula import ir
from tegula.passes.access_loops import carry_scalar_offsets
from tegula.passes.buffers.accesses import LOWERED_OPS, lower_accesses
from tegula.passes.buffers.mbarriers import assert_waits_pass
from tegula.passes.buffers.scheduling import interleave
from tegula.passes.buffers.workspace import Workspace
from tegula.passes.cleanup import CLEANUP_PASSES, remove_dead_ops

__all__ = ["lower_buffers"]

_CLUSTER_OPS = (ir.ClusterRank, ir.ClusterBarrier, ir.RemoteAddress)


def lower_buffers(kernel: ir.Kernel, warps: int) -> None:
    """All that is left is one `Allocate` of bytes, and a `BufferAddress` of its start. One program is a whole cluster.

    Tiles must have no layouts. `warps` is the launch's, which an arrival by each thread counts.
    """
    needs_tasks = kernel.cluster_dims != (1, 1, 1) or any(kernel.walk((ir.WarpSpecialize, *_CLUSTER_OPS)))
    if needs_tasks:
        # What a loop with a wait carries goes through memory, where no analysis can follow it.
        for run in (*CLEANUP_PASSES, carry_scalar_offsets, remove_dead_ops):
            run(kernel)
    elif not any(kernel.walk(LOWERED_OPS)):
        return
    workspace = Workspace()
    lower_accesses(kernel, workspace, warps)
    if needs_tasks:
        interleave(kernel, workspace)
    else:
        assert_waits_pass(kernel)
        builder = ir.Builder(body := ir.Block(kernel.body.arguments), kernel.location)
        workspace.bind(kernel.body, builder, workspace.allocate(builder, 1), builder.constant(0, ir.i32))
        body.ops += kernel.body.ops
        kernel.body = body
