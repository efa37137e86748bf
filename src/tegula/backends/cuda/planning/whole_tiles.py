"""Gives code a second version, without masks, for the tiles that lie wholly inside their bounds.

A bound that is no multiple of the vector length forces every element into an access of its own, each with a test and a
filler. Yet only the last tile crosses it.
"""

from __future__ import annotations

from collections import defaultdict

from tegula import ir
from tegula.backends.cuda.planning.coalescing import COLD, contiguous_axis
from tegula.backends.cuda.planning.decisions import Plan
from tegula.backends.cuda.planning.loops import inputs_of
from tegula.ir import Block, Builder, Kernel, Op, Value
from tegula.layouts.linear import WARP_SIZE
from tegula.passes.access import AccessAnalysis, Coordinate, Index, Leaf, Term
from tegula.passes.alignment import Alignments
from tegula.passes.cleanup import fold_constants, remove_dead_ops

_MOST_OPS = 150
_MOST_FOR_EACH_THREAD = 64
_FEWEST_FOR_EACH_THREAD = 4


def version_whole_tiles(kernel: Kernel, plan: Plan) -> None:
    if not any(op.mask is not None for op in kernel.walk() if isinstance(op, ir.Load | ir.Store)):
        return
    alignments, analysis = Alignments(kernel), AccessAnalysis(kernel.body)
    loops = [op for op in kernel.walk(ir.For) if op.num_stages is None]
    is_changed = False
    for block in (kernel.body, *(loop.body for loop in loops)):
        is_simple = all((op.isolated or not op.block_fields) and not isinstance(op, ir.Dot) for op in block.ops)
        if is_simple and len(block.ops) <= _MOST_OPS:
            in_loop = block is not kernel.body
            if any(_is_hampered(op, alignments, plan, in_loop) for op in block.ops):
                _version(block, analysis, in_loop)
                is_changed = True
    if is_changed:
        fold_constants(kernel)
        remove_dead_ops(kernel)


def _is_hampered(op: Op, alignments: Alignments, plan: Plan, in_loop: bool) -> bool:
    """Outside loops, only wider accesses repay the second copy."""
    if not isinstance(op, ir.Load | ir.Store) or op.mask is None or not op.pointer.shape:
        return False
    axis, for_each = contiguous_axis(op.pointer, alignments), op.pointer.type.count // (plan.num_warps * WARP_SIZE)
    masked, free = (alignments.vector_length(op.pointer, mask, axis) for mask in (op.mask, None))
    return _FEWEST_FOR_EACH_THREAD <= for_each <= _MOST_FOR_EACH_THREAD and masked == 1 and (in_loop or free > 1)


def _version(block: Block, analysis: AccessAnalysis, in_loop: bool) -> None:
    scalars, rest = _split_scalars(block)
    later = {result for op in rest for result in op.results}
    head = Builder(Block(ops=scalars), rest[0].location)
    tests = {op: test for op in rest if (test := _test_whole(op, analysis, later, head, in_loop))}
    if not tests:
        return
    fast, mapping = Builder(Block()), dict[Value, Value]()
    for op in rest:
        if op in tests:
            mapping[op.result] = fast.full(1, op.result.tile)
        else:
            fast.block.ops.append(ir.clone_op(op, mapping))
    changing = [value for value in dict.fromkeys(block.yields) if value in later]
    fast.block.yields = [mapping[value] for value in changing]
    for op in rest:
        op.hints = (*op.hints, COLD) if isinstance(op, ir.Load | ir.Store) else op.hints
    condition, *others = tests.values()
    for other in others:
        condition = head.binary("and", condition, other)
    merged = dict(zip(changing, head.append(ir.If(condition, fast.block, Block(ops=rest, yields=changing)))))
    block.ops, block.yields = head.block.ops, [merged.get(value, value) for value in block.yields]


def _split_scalars(block: Block) -> tuple[list[Op], list[Op]]:
    """The scalar ops that can run first, and the others."""
    parts: defaultdict[bool, list[Op]] = defaultdict(list)
    later: set[Value] = set()
    for op in block.ops:
        is_early = op.pure and not any(value.shape or value in later for value in (*inputs_of(op), *op.results))
        parts[is_early].append(op)
        later.update(() if is_early else op.results)
    return parts[True], parts[False]


def _test_whole(op: Op, analysis: AccessAnalysis, later: set[Value], builder: Builder, in_loop: bool) -> Value | None:
    """A scalar that says whether `start + arange < limit` holds in every lane, if the op has that form."""
    if not isinstance(op, ir.Compare) or op.predicate not in ("lt", "gt") or not op.left.element.is_signed:
        return None
    lanes, limit = map(analysis.index, op.operands if op.predicate == "lt" else reversed(op.operands))
    if len(lanes.varying) != 1 or limit.varying or lanes.narrow or limit.narrow:
        return None
    (axis,) = lanes.varying
    if lanes.along(axis).terms != (Term(1, (Coordinate(axis),)),):
        return None
    start, stop = (_as_scalar(index, later, builder) for index in (lanes.start, limit))
    if start is None or stop is None or (lanes.start.constant is not None and not in_loop):
        return None  # A tile at a fixed place is seldom whole unless its bound is aligned.
    return builder.compare("le", builder.binary("add", start, op.result.shape[axis]), stop)


def _as_scalar(index: Index, later: set[Value], builder: Builder) -> Value | None:
    """As `i64`. A sum of several values might have wrapped."""
    if index.constant is not None:
        return builder.constant(index.constant, ir.i64)
    match index.terms:
        case [Term(1, [Leaf(value)])] if not value.shape and value not in later and value.element.is_signed:
            return builder.cast(value, ir.i64)
    return None
