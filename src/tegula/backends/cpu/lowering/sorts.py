"""Sorts integers in a buffer with a bitonic network, whose code does not grow with the tile.

Distances count elements of the flat tile; a *span* is the stretch that holds a run of each of `inner` interleaved
lines. Two sorted runs merge by comparing one with the other's mirror image, and then at ever smaller distances. Steps
within a vector are shuffles, made all in one pass; each longer step is a pass over pairs of vectors.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tegula import ir
from tegula.backends.cpu.loops.code import State
from tegula.backends.cpu.loops.ops import LoadVector, StoreVector
from tegula.backends.cpu.lowering.positions import bit_count
from tegula.backends.cpu.lowering.tiles import Tiles
from tegula.ir import Value


def sort_in_place(tiles: Tiles, op: ir.Sort, buffer: Value) -> Value:
    """Give `buffer`, which holds the source before, and starts with the result after."""
    _Sorter(tiles, op, buffer).run()
    return buffer


class _Sorter:
    def __init__(self, tiles: Tiles, op: ir.Sort, buffer: Value) -> None:
        self.code, self.op, self.buffer = tiles.code, op, buffer
        self.size = op.source.type.count
        self.inner = math.prod(op.source.shape[op.axis + 1 :])
        self.whole = self.inner * op.source.shape[op.axis]
        self.width = min(self.size, tiles.processor.vector_bytes // max(op.source.element.size, 4))
        self.local = min(max(self.width, self.inner), self.whole)  # The longest span that needs no second vector.

    def run(self) -> None:
        code, size = self.code, self.code.number(self.size)
        kept = self.inner * self.op.result.shape[self.op.axis]
        span = max(kept, self.local)
        if self.op.bitonic:
            self._merge(code.number(span), code.number(bit_count(span // self.local)), size)
            return
        self._within_vectors(size, self._sort_lanes)
        self._count(bit_count(span // self.local), lambda level: self._double(level, size))
        self._count(bit_count(self.whole // span), lambda step: self._halve(span, code.binary("shr", size, step)))
        if kept < span:  # Less than a vector of each line is wanted.
            self._count(self.size // self.whole, lambda line: self._close_up(line, kept, span))

    def _count(self, stop: Value | int, body: Callable[[Value], None], step: int = 1) -> None:
        def iterate(counter: Value, state: State) -> State:
            body(counter)
            return state

        self.code.loop(0, stop, step, [], iterate)

    def _load(self, position: Value, width: int | None = None) -> Value:
        return self.code.here(LoadVector(self.code.offset(self.buffer, position), width or self.width))

    def _store(self, position: Value, vector: Value) -> None:
        self.code.append(StoreVector(self.code.offset(self.buffer, position), vector))

    def _in_order(self, one: Value, other: Value) -> list[Value]:
        pair = [self.code.binary("min", one, other), self.code.binary("max", one, other)]
        return pair[::-1] if self.op.descending else pair

    def _partners(self, vector: Value, mask: int) -> Value:
        return self.code.shuffle([vector], (lane ^ mask for lane in range(self.width)))

    # Within a vector

    def _exchange(self, vector: Value, mask: int) -> Value:
        picks = (lane + self.width * (lane ^ mask < lane) for lane in range(self.width))
        return self.code.shuffle(self._in_order(vector, self._partners(vector, mask)), picks)

    def _merge_lanes(self, vector: Value, span: int) -> Value:
        while (span := span // 2) >= self.inner:
            vector = self._exchange(vector, span)
        return vector

    def _sort_lanes(self, vector: Value) -> Value:
        for level in range(bit_count(self.local // self.inner)):
            run = self.inner << level
            vector = self._merge_lanes(self._exchange(vector, 2 * run - self.inner), run)
        return vector

    def _within_vectors(self, size: Value, change: Callable[[Value], Value]) -> None:
        if self.local > self.inner:
            self._count(size, lambda position: self._store(position, change(self._load(position))), self.width)

    # Between vectors

    def _across(self, half: Value, size: Value, *, mirrors: bool, drops_worse: bool = False) -> None:
        """Compare the two halves of each span. A mirrored half stays so within its vectors, which keeps it bitonic."""
        code = self.code
        mask = code.binary("sub", code.binary("add", half, half), self.local) if mirrors else half

        def compare(index: Value) -> None:
            first = code.binary("add", index, code.binary("and", index, code.binary("sub", code.number(0), half)))
            second = code.binary("xor", first, mask)
            partners = self._partners(self._load(second), self.local - self.inner if mirrors else 0)
            better, worse = self._in_order(self._load(first), partners)
            self._store(index if drops_worse else first, better)
            if not drops_worse:
                self._store(second, worse)

        self._count(code.binary("shr", size, 1), compare, self.width)

    def _merge(self, span: Value, long_steps: Value, size: Value) -> None:
        """Order spans that are bitonic."""
        half = self.code.binary("shr", span, 1)
        self._count(long_steps, lambda step: self._across(self.code.binary("shr", half, step), size, mirrors=False))
        self._within_vectors(size, lambda vector: self._merge_lanes(vector, self.local))

    def _double(self, level: Value, size: Value) -> None:
        span = self.code.binary("shl", self.code.number(self.local), level)
        self._across(span, size, mirrors=True)
        self._merge(span, level, size)

    def _halve(self, span: int, size: Value) -> None:
        """Keep the better half of each two sorted spans, close up, and sort again."""
        code = self.code
        self._across(code.number(span), size, mirrors=True, drops_worse=True)
        self._merge(code.number(span), code.number(bit_count(span // self.local)), code.binary("shr", size, 1))

    def _close_up(self, line: Value, kept: int, span: int) -> None:
        self._store(self.code.binary("mul", line, kept), self._load(self.code.binary("mul", line, span), kept))
