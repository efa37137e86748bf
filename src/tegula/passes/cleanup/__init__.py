"""The clean-up that every back end starts with. Each pass takes linear time, and keeps any layouts as they are."""

from tegula.passes.cleanup.accumulation import accumulate_in_dots
from tegula.passes.cleanup.broadcasts import sink_broadcasts
from tegula.passes.cleanup.control_flow import simplify_control_flow
from tegula.passes.cleanup.dead_ops import remove_dead_ops
from tegula.passes.cleanup.folding import fold_constants
from tegula.passes.cleanup.hoisting import hoist_invariants
from tegula.passes.cleanup.ranges import decide_comparisons
from tegula.passes.cleanup.sharing import share_equal_ops
from tegula.passes.pipeline import Pass

__all__ = [
    "CLEANUP_PASSES",
    "accumulate_in_dots",
    "decide_comparisons",
    "fold_constants",
    "hoist_invariants",
    "remove_dead_ops",
    "share_equal_ops",
    "simplify_control_flow",
    "sink_broadcasts",
]

CLEANUP_PASSES: tuple[Pass, ...] = (
    fold_constants,
    decide_comparisons,
    simplify_control_flow,  # After folding, which finds constant conditions and bounds.
    sink_broadcasts,
    remove_dead_ops,  # Sinking leaves many behind, and the passes below should not pay for them.
    hoist_invariants,
    share_equal_ops,  # After hoisting: what left a loop may equal something outside it.
    accumulate_in_dots,  # After sharing, which can give a product a second use.
    remove_dead_ops,
)
