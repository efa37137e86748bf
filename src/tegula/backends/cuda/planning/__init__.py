"""Turns a `tl` kernel into what a Gluon author would write: layouts, buffers, asynchronous copies and warp roles."""

from __future__ import annotations

from functools import partial

from tegula import ir
from tegula.backends.cuda.planning.anchoring import anchor_descriptors
from tegula.backends.cuda.planning.bases import move_bases
from tegula.backends.cuda.planning.decisions import Plan, add_grid_parameters
from tegula.backends.cuda.planning.descriptors import (
    fence_plain_writes,
    lay_out_descriptors,
    lower_descriptor_loads,
    lower_descriptor_stores,
    suits_tma,
)
from tegula.backends.cuda.planning.dots import select_products, split_precise_dots, transpose_products
from tegula.backends.cuda.planning.layout_assignment import assign_layouts
from tegula.backends.cuda.planning.loops import count_while_loops, peel_first_iterations
from tegula.backends.cuda.planning.overlap import overlap_products
from tegula.backends.cuda.planning.pipelining import SHARED_MEMORY, pipeline_loads, prefetch_loads, stage_hinted_loads
from tegula.backends.cuda.planning.rectangles import describe_rectangles
from tegula.backends.cuda.planning.reuse import hint_second_passes
from tegula.backends.cuda.planning.rotation import rotate_products
from tegula.backends.cuda.planning.signs import prove_signs
from tegula.backends.cuda.planning.specialization import specialize_warps
from tegula.backends.cuda.planning.strides import assume_aligned_rows
from tegula.backends.cuda.planning.turns import take_turns
from tegula.backends.cuda.planning.whole_tiles import version_whole_tiles
from tegula.ir import Kernel, Op
from tegula.options import Options
from tegula.passes import cleanup
from tegula.passes.access_loops import carry_scalar_offsets
from tegula.passes.alignment import Alignments
from tegula.passes.expansions import expand_ops
from tegula.passes.pipeline import Pass, run_passes

__all__ = ["Plan", "plan"]

_SYNCHRONIZING = (
    ir.WarpSpecialize,
    ir.MBarrierInit,
    ir.ClusterBarrier,
    ir.ClusterRank,
    ir.GridBarrier,
    ir.WarpgroupMma,
)


def plan(kernel: Kernel, options: Options, capability: int, speculate: bool = True, reserve: int = 0) -> Plan:
    """Change a cleaned-up kernel in place. Afterwards every tile has a layout, and no descriptor access is left."""
    is_clustered = kernel.explicit_layouts or any(True for _ in kernel.walk((ir.ClusterBarrier, ir.ClusterRank)))
    decided = Plan(options, capability, speculate, options.num_warps, options.num_ctas if is_clustered else 1, reserve)
    run_passes(kernel, _passes_for(kernel, decided))
    return decided


def _passes_for(kernel: Kernel, plan: Plan) -> list[Pass]:
    expand, assign = partial(expand_rearrangements, plan=plan), partial(assign_layouts, plan=plan)
    if kernel.explicit_layouts:
        return [expand, assign]
    kinds = {type(op) for op in kernel.walk()}
    has_loops, has_dots = not kinds.isdisjoint((ir.For, ir.While)), ir.Dot in kinds
    is_hinted = any(SHARED_MEMORY in load.hints for load in kernel.walk(ir.Load))
    has_descriptors = ir.MakeDescriptor in kinds
    is_scheduled = not kinds.isdisjoint(_SYNCHRONIZING) or kernel.cluster_dims != (1, 1, 1)  # By its author.
    reorders = has_loops and not is_scheduled
    steps: list[tuple[bool, Pass]] = [
        (True, partial(prove_signs, plan=plan)),
        (reorders and has_dots, partial(assume_aligned_rows, plan=plan)),
        (has_descriptors or ir.Sort in kinds, expand),
        (has_descriptors, partial(fence_plain_writes, plan=plan)),
        (has_descriptors, partial(anchor_descriptors, plan=plan)),
        (has_loops, count_while_loops),
        (reorders, peel_first_iterations),
        (has_loops, carry_scalar_offsets),  # From here on, no loop carries an address tile that merely moves.
        (reorders and not has_dots, partial(hint_second_passes, plan=plan)),
        (not has_dots, partial(version_whole_tiles, plan=plan)),
        (has_dots, split_precise_dots),
        (reorders and has_dots and plan.is_hopper, partial(transpose_products, plan=plan)),
        (has_loops, cleanup.remove_dead_ops),
        (reorders and has_dots, partial(describe_rectangles, plan=plan)),
        (reorders and has_dots, cleanup.remove_dead_ops),
        (
            has_dots or ir.WarpgroupMma in kinds,
            partial(select_products, plan=plan),
        ),  # Before pipelining, whose slots replace its buffers.
        (has_dots, cleanup.remove_dead_ops),
        (reorders and has_dots, partial(specialize_warps, plan=plan)),
        (reorders, partial(pipeline_loads, plan=plan)),  # Takes the loads that no producer did.
        (reorders, cleanup.remove_dead_ops),
        (is_hinted, partial(stage_hinted_loads, plan=plan)),
        (reorders, partial(prefetch_loads, plan=plan)),  # Takes the rest, among them the indices that copies need.
        (has_loops, partial(move_bases, plan=plan)),
        (has_dots or has_descriptors, lower_descriptor_loads),
        (has_dots or has_descriptors, partial(lower_descriptor_stores, plan=plan)),
        (reorders and has_dots, partial(rotate_products, plan=plan)),
        (has_dots and not is_scheduled, overlap_products),  # Last, when it can see which buffers outlast an iteration.
        (has_dots or has_descriptors, lay_out_descriptors),
        (has_loops or has_descriptors, cleanup.fold_constants),
        (has_loops or has_descriptors, cleanup.hoist_invariants),
        (has_loops or has_descriptors, cleanup.remove_dead_ops),
        (True, partial(add_grid_parameters, plan=plan)),
        (True, assign),
        (has_dots, partial(take_turns, plan=plan)),  # After the conversions between products are known.
    ]
    return [run for applies, run in steps if applies]


def expand_rearrangements(kernel: Kernel, plan: Plan) -> None:
    """Expand the ops whose expansions need layouts of their own."""

    alignments = Alignments(kernel)

    def keeps(op: Op) -> bool:
        if isinstance(op, ir.DescriptorLoad | ir.DescriptorStore):
            return suits_tma(op, kernel, plan, alignments)
        return not isinstance(op, ir.Sort)

    expand_ops(kernel, keeps)
