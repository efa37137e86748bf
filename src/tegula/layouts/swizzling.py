"""Choosing a scratch layout that one distributed layout writes, and another reads, without bank conflicts.

The offset's bits are, from the bottom: the *row* (up to 16 bytes, moved by one lane), the rest of the 128 bytes that
the banks span, and the *segments*. An access is conflict-free if no two elements that it touches at once differ only
in segment. So where the writer touches `e` and the reader `f`, `e ^ f` makes a segment that suits both.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tegula.layouts import gf2
from tegula.layouts.access import VECTOR_BYTES, WAVEFRONT_BYTES, WORD_BYTES, SharedAccess, plan_access
from tegula.layouts.linear import Columns, SharedLayout


@dataclass(frozen=True)
class Staging:
    """A trip through shared memory. A large tile goes in rounds, which the top bits of the offset number."""

    layout: SharedLayout
    store: SharedAccess
    load: SharedAccess
    round_elements: int

    @property
    def cost(self) -> int:
        return self.store.cost + self.load.cost

    @property
    def rounds(self) -> int:
        return self.layout.num_elements // self.round_elements


def _rows(source: Columns, target: Columns, size: int) -> Iterator[tuple[int, ...]]:
    """Candidates for the row: registers of both sides, then of one; or a row of either side's 8x8 matrices."""
    length, packed = gf2.log2(VECTOR_BYTES // size), max(gf2.log2(WORD_BYTES // size), 0)
    common = gf2.intersection(source.register, target.register)
    yield tuple(common[:length])
    for one, other in ((source, target), (target, source)):
        lanes_of_other = gf2.intersection(one.register, other.lane[:3])
        yield tuple(gf2.extend((), [*common, *lanes_of_other, *one.register])[:length])
        if size <= WORD_BYTES:
            yield tuple(gf2.extend((), [*gf2.extend((), [*common, *one.register])[:packed], *one.lane[:2]]))
        if size == 2:
            yield tuple(gf2.extend((), one.lane[2:]))


def _touched_at_once(columns: Columns, row: Sequence[int], size: int, matrices: bool) -> list[int]:
    """A basis of the elements in one wavefront of the access that `row` allows."""
    whole_row, registers = size << len(row) == VECTOR_BYTES, gf2.Span(columns.register)
    if matrices and whole_row and tuple(row[-2:]) == columns.lane[:2]:
        return [*row, *columns.lane[2:]]
    if matrices and whole_row and tuple(row) == columns.lane[2:]:
        return [*row, *gf2.extend((), columns.register)[:1], *columns.lane[:2]]
    held = next((count for count, column in enumerate(row) if column not in registers), len(row))
    width = max(size << held, WORD_BYTES)
    return [*row, *columns.lane[: gf2.log2(WAVEFRONT_BYTES // width)]]


def _swizzle(row: Sequence[int], written: list[int], read: list[int], space: list[int], size: int) -> list[int]:
    """Offset columns that span `space` and start with `row`."""
    only_written, only_read = gf2.extend(read, written), gf2.extend(written, read)
    segments = gf2.extend(written + read, space) + [e ^ f for e, f in zip(only_written, only_read)]
    segments = segments[: max(len(space) - gf2.log2(WAVEFRONT_BYTES // size), 0)]
    return [*row, *gf2.extend([*row, *segments], [*written, *read, *space]), *segments]


def plan_staging(source: Columns, target: Columns, size: int, room: int, store_matrices: bool) -> Staging:
    """The cheapest trip for elements of `size` bytes, in as few rounds as keep the scratch within `room` bytes."""
    space = gf2.extend((), source.lane + source.warp + source.register)
    held = gf2.Span(space)
    shape = (1 << gf2.union(source.register + source.thread).bit_length(),)
    is_local = all(column in held for column in target.register + target.lane + target.warp)
    options = []
    for row in dict.fromkeys(_rows(source, target, size)):
        if not all(column in held for column in row):
            continue
        written = _touched_at_once(source, row, size, store_matrices)
        read = [column for column in _touched_at_once(target, row, size, True) if column in held]
        fixed = [*written, *read, *source.lane, *source.warp, *target.lane, *target.warp]
        spare = gf2.extend(fixed, reversed(gf2.intersection(source.register, target.register))) if is_local else []
        rounds = spare[: max(len(space) - gf2.log2(room // size), 0)] if source.block == target.block else []
        one_round = gf2.extend(rounds, [*(column for column in fixed if column in held), *space])
        layout = SharedLayout.from_columns(_swizzle(row, written, read, one_round, size) + rounds, shape, source.block)
        store = plan_access(source, layout, size, matrices=store_matrices, widest=1 << len(one_round))
        load = plan_access(target, layout, size, widest=1 << len(one_round))
        in_one_round = gf2.union(store.moved + load.moved) >> len(one_round) == 0
        options.append(Staging(layout, store, load, 1 << len(one_round) if in_one_round else layout.num_elements))
    return min(options, key=lambda each: (each.store.conflicts * each.load.conflicts, each.cost, each.round_elements))
