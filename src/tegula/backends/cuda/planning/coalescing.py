"""Chooses the layouts in which tiles reach global memory best, and prices an access in any other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod

from tegula import ir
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
    return max(range(len(axes)), key=lambda a: (axes[a].contiguity, axes[a].constancy < pointer.shape[a], a))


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
    is_scattered = all(runs.contiguity == runs.constancy == 1 for runs in alignments[access.pointer].axes)
    return COLD not in access.hints and not (is_scattered and _is_indifferent(access.pointer))


def _is_indifferent(pointer: Value) -> bool:
    """Whether the addresses depend on data, or else on the lanes only through quotients such as `index // size`."""
    seen, pending, follows_lanes = set[tuple[Value, bool]](), [(pointer, False)], False
    while pending and len(seen) < _LONGEST_ADDRESS:
        value, is_divided = entry = pending.pop()
        if (op := value.producer) is None or not op.pure or op.block_fields:
            return True
        seen.add(entry)
        follows_lanes |= isinstance(op, ir.Arange) and not is_divided
        is_divided |= isinstance(op, ir.Binary) and op.kind == "div"
        pending += [(each, is_divided) for each in op.operands if each.shape and (each, is_divided) not in seen]
    return bool(pending) or not follows_lanes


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
    zero, count = (0,) * len(shape), gf2.log2(team.threads)
    threads: list[Basis] = []
    for each in order:
        threads += tiling.take(each, min(shape[each] // tiling.extent[each], 1 << count - len(threads)))
    threads += [zero] * (count - len(threads))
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
