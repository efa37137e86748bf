"""Chooses the layouts in which tiles reach global memory best, and prices an access in any other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from math import prod

from tegula import ir
from tegula.backends.cuda.planning.spacing import typical_step
from tegula.ir import Op, Shape, Value
from tegula.layouts import DistributedLayout, SharedLayout, gf2
from tegula.layouts.fields import Tiling
from tegula.layouts.linear import LANE_BITS, WARP_SIZE, Basis
from tegula.passes.alignment import VECTOR_BYTES, Alignments

PointerAccess = ir.Load | ir.Store | ir.Atomic | ir.AtomicCas | ir.AsyncCopy
COLD = "cold"
"""The hint on an access that seldom runs, and so has no say in the layout."""
SMALLEST_COPY = 4
"""Bytes that `cp.async` moves for one thread."""
_LONGEST_ADDRESS = 64  # Values in a computation that may still keep neighbours close.
_SECTOR_BYTES = 32
_LINE_BYTES = 128


@dataclass(frozen=True)
class Team:
    """The threads that share a tile."""

    warps: int
    blocks: int = 1

    @property
    def threads(self) -> int:
        return self.warps * WARP_SIZE


@dataclass(frozen=True)
class Footprint:
    """How a tile lies in memory."""

    shape: Shape
    axis: int  # The one along which addresses are closest.
    run: int  # Neighbours along it that are neighbours in memory.
    vector: int  # Those that one instruction may move.
    element_bytes: int
    equal: int = 1  # Neighbours that have one address.
    frequency: int = 1


def contiguous_axis(pointer: Value, alignments: Alignments) -> int:
    axes = alignments[pointer].axes
    varying = [axis for axis, side in enumerate(pointer.shape) if axes[axis].constancy < side]
    if len(varying) > 1 and all(runs.contiguity == 1 for runs in axes):
        steps = {axis: typical_step(pointer, axis, alignments) for axis in reversed(varying)}
        return min(steps, key=lambda axis: steps[axis] if steps[axis] >= 1 else 2)
    return max(range(len(axes)), key=lambda axis: (axes[axis].contiguity, axis in varying, axis))


def footprint_of(op: Op, alignments: Alignments, frequency: int = 1) -> Footprint:
    assert isinstance(op, PointerAccess)
    pointer = op.pointer
    axis = contiguous_axis(pointer, alignments)
    vector = alignments.vector_length(pointer, getattr(op, "mask", None), axis)
    if isinstance(op, ir.AtomicCas) or (isinstance(op, ir.Atomic) and not op.value.element.is_float):
        vector = 1
    run, _, equal = alignments[pointer].axes[axis]
    run = run if run > 1 else pointer.shape[axis]  # Addresses of which nothing is known are most often close too.
    return Footprint(pointer.shape, axis, run, vector, pointer.type.pointee.size, equal, frequency)


def has_a_say(access: Op, alignments: Alignments) -> bool:
    """Not if it seldom runs, or if no layout makes it cheaper: loaded data send it, or long runs share an address."""
    assert isinstance(access, PointerAccess)
    pointer = access.pointer
    if COLD in access.hints or any(runs.contiguity * runs.constancy > 1 for runs in alignments[pointer].axes):
        return COLD not in access.hints
    return (
        not _depends_on_data(pointer) and typical_step(pointer, contiguous_axis(pointer, alignments), alignments) >= 1
    )


def _depends_on_data(pointer: Value) -> bool:
    seen, pending = {pointer}, [pointer]
    while pending and len(seen) < _LONGEST_ADDRESS:
        op = pending.pop().producer
        if op is None or not op.pure or op.block_fields:
            return True
        pending += [operand for operand in op.operands if operand.shape and operand not in seen]
        seen.update(op.operands)
    return bool(pending)


def buffer_footprint(buffer: Value) -> Footprint:
    shape, size, layout = buffer.shape, buffer.element.size, buffer.type.layout
    axis = len(shape) - 1
    if isinstance(layout, SharedLayout) and layout.offset and any(layout.offset[0]):
        axis = len(shape) - layout.rank + next(each for each, step in enumerate(layout.offset[0]) if step)
    return Footprint(shape, axis, shape[axis], min(VECTOR_BYTES // size, shape[axis]), size)


@lru_cache(maxsize=1024)
def blocked_layout(shape: Shape, team: Team, axis: int = -1, vector: int = 1, shortest: int = 1) -> DistributedLayout:
    """Threads hold runs of `shortest` to `vector` along `axis`, and lie side by side along it first."""
    axis %= len(shape)
    order = [axis, *(other for other in reversed(range(len(shape))) if other != axis)]
    tiling = Tiling(shape)
    register = tiling.take(axis, min(vector, shape[axis], max(prod(shape) // team.threads, shortest)))
    zero, bits = (0,) * len(shape), gf2.log2(team.threads)
    threads: list[Basis] = []
    for each in order:
        threads += tiling.take(each, min(shape[each] // tiling.extent[each], 1 << bits - len(threads)))
    threads += [zero] * (bits - len(threads))
    lane, warp = tuple(threads[:LANE_BITS]), tuple(threads[LANE_BITS:])
    return DistributedLayout(register + tiling.fill(order), lane, warp, (zero,) * gf2.log2(team.blocks), shape)


def access_cost(footprint: Footprint, layout: DistributedLayout) -> float:
    """Roughly the issue slots that each warp spends, in the units of `conversion_cost`."""
    axis, size = footprint.axis, footprint.element_bytes
    vector = min(max(footprint.vector, footprint.equal), layout.contiguous_elements(axis))

    def touched(piece_bytes: int) -> int:
        within = max(min(piece_bytes // size * footprint.equal, footprint.run), 1)
        return 1 << sum(any(i >= (within if a == axis else 1) for a, i in enumerate(basis)) for basis in layout.lane)

    return layout.num_registers / vector * (2 + touched(_SECTOR_BYTES) / 4 + touched(_LINE_BYTES))


def copy_layout(footprint: Footprint, team: Team) -> DistributedLayout:
    """Of a small tile, a few threads take as much as `cp.async` can move, and the others nothing."""
    shortest = max(SMALLEST_COPY // footprint.element_bytes, 1)
    return blocked_layout(footprint.shape, team, footprint.axis, footprint.vector, shortest)


def best_layout(footprints: Sequence[Footprint], team: Team) -> DistributedLayout:
    """One layout for accesses of one shape and axis, so that a thread reads back what it wrote itself."""
    first = footprints[0]
    vectors = sorted({footprint.vector for footprint in footprints}, reverse=True)
    layouts = [blocked_layout(first.shape, team, first.axis, vector) for vector in vectors]
    if len(layouts) == 1:
        return layouts[0]
    return min(layouts, key=lambda layout: sum(each.frequency * access_cost(each, layout) for each in footprints))


def with_runs_along(layout: DistributedLayout, axis: int) -> DistributedLayout:
    """Deal out the rows so that a thread's are neighbours. Memory does not mind, and a scan down them is short."""
    steps = (tuple(1 << bit if each == axis else 0 for each in range(layout.rank)) for bit in count())
    register, lane, warp = (
        tuple(next(steps) if basis[axis] else basis for basis in bases)
        for bases in (layout.register, layout.lane, layout.warp)
    )
    return DistributedLayout(register, lane, warp, layout.block, layout.shape)
