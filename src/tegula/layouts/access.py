"""How a warp reads or writes a tile in shared memory: the widest instruction that fits, and its bank conflicts.

Everything here follows from *offset columns*: the element offset that each register, lane, warp and block bit adds.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tegula.layouts import gf2
from tegula.layouts.linear import Columns, DistributedLayout, SharedLayout

WORD_BYTES = 4
VECTOR_BYTES = 16
WAVEFRONT_BYTES = 128
"""32 banks of one word each are served at once."""

AccessKind = Literal["vector", "matrix", "transposed"]


@dataclass(frozen=True)
class SharedAccess:
    """One kind of instruction, repeated until it has moved every register."""

    kind: AccessKind
    """`ld`/`st`, `ldmatrix`/`stmatrix`, or those with `.trans`."""
    offsets: Columns
    """Where each bit of a register's or thread's number puts the *data*."""
    moved: tuple[int, ...]
    """The offset columns of the registers that one instruction moves, in the order of its operands."""
    lanes: tuple[int, ...]
    """The offset columns of the *address* that each lane supplies."""
    conflicts: int
    """How many times more wavefronts an instruction takes than its size needs."""
    cost: int

    def instructions(self) -> list[tuple[int, list[int]]]:
        """For each instruction, the offset to XOR into the thread's, and its registers. Repeats are left out."""
        register_at: dict[int, int] = {}
        for register, offset in enumerate(gf2.table(self.offsets.register)):
            register_at.setdefault(offset, register)
        operands = gf2.table(self.moved)
        within = gf2.union(column for column in self.moved if column < self._row)
        starts = gf2.table(gf2.extend(self.moved, (column & ~within for column in self.offsets.register)))
        return [(start, [register_at[start ^ step] for step in operands]) for start in starts]

    @property
    def _row(self) -> int:
        """The number of neighbouring elements that an instruction takes from a thread."""
        run = 0
        while run < len(self.moved) and self.moved[run] == 1 << run:
            run += 1
        return 1 << run


def offset_columns(columns: Columns, shared: SharedLayout) -> Columns:
    """Where a tile's elements lie in a buffer. Bits above the offset's are XORed into the block's own rank."""
    homes = (*shared.columns[len(shared.offset) :], *[0] * len(columns.block))
    relative = columns._replace(block=tuple(column ^ home for column, home in zip(columns.block, homes)))
    return relative.map(gf2.Span(shared.columns).solve)


def _widest_row(shared: SharedLayout, element_bytes: int) -> int:
    """Padding must neither cut a vector nor spoil its alignment."""
    return min([VECTOR_BYTES // element_bytes, *(min(pair) for pair in shared.padding)])


def _conflicts(lanes: tuple[int, ...], width: int, shared: SharedLayout, element_bytes: int) -> int:
    """The wavefronts needed by the lanes that are served together when each touches `width` bytes."""
    together = lanes[: gf2.log2(WAVEFRONT_BYTES // max(width, WORD_BYTES))]
    words = {shared.padded(offset) * element_bytes // WORD_BYTES for offset in gf2.table(together)}
    banks = [word % (WAVEFRONT_BYTES // WORD_BYTES) for word in words]
    return max(map(banks.count, set(banks)))


def _access(
    kind: AccessKind, offsets: Columns, moved: list[int], lanes: tuple[int, ...], shared: SharedLayout, size: int
) -> SharedAccess:
    nbytes = size << len(moved)
    conflicts = _conflicts(lanes, nbytes if kind == "vector" else VECTOR_BYTES, shared, size)
    count = 1 << gf2.Span(offsets.register).rank - len(moved)
    packed = min(gf2.log2(max(WORD_BYTES // size, 1)), len(moved))
    repacks = tuple(moved[:packed]) != offsets.register[:packed]  # Each word is then put together from two others.
    cost = count * (1 + (conflicts + repacks) * -(-nbytes // WORD_BYTES))
    return SharedAccess(kind, offsets, tuple(moved), lanes, conflicts, cost)


def _vector_access(offsets: Columns, shared: SharedLayout, size: int, widest: int) -> SharedAccess:
    registers, threads = gf2.Span(offsets.register), gf2.union(offsets.thread)
    length = 1
    while length < widest and length in registers and not threads & length:
        length *= 2
    return _access("vector", offsets, gf2.units(gf2.log2(length)), offsets.lane, shared, size)


def _matrix_access(offsets: Columns, shared: SharedLayout, size: int) -> SharedAccess | None:
    """An 8x8 matrix has a 16-byte row in each four lanes, a word in each; lane l gives the address of row l."""
    word, row = WORD_BYTES // size, VECTOR_BYTES // size
    packed, registers = gf2.units(gf2.log2(word)), gf2.Span(offsets.register)
    if offsets.lane[:2] != (word, 2 * word) or not all(column in registers for column in packed):
        return None
    others = gf2.extend((), (column & -word for column in offsets.register))
    if gf2.union((*others, *offsets.thread[2:])) % row:
        return None
    lanes = (*offsets.lane[2:], *others[:2], 0, 0)[:5]
    return _access("matrix", offsets, packed + others[:2], lanes, shared, size)


def _transposed_access(offsets: Columns, shared: SharedLayout) -> SharedAccess | None:
    """With `.trans`, a row is spread over lanes 0, 4, ..., 28, and a register holds 16 bits of two rows."""
    others = gf2.extend((), offsets.register)
    if offsets.lane[2:] != (1, 2, 4) or not others or gf2.union((*others, *offsets.lane[:2], *offsets.thread[5:])) % 8:
        return None
    lanes = (others[0], *offsets.lane[:2], *others[1:3], 0, 0)[:5]
    return _access("transposed", offsets, others[:3], lanes, shared, 2)


def plan_access(
    columns: Columns, shared: SharedLayout, element_bytes: int, *, matrices: bool = True, widest: int = VECTOR_BYTES
) -> SharedAccess:
    """The cheapest way to move a tile to or from a buffer, at most `widest` elements at a time from one thread."""
    offsets = offset_columns(columns, shared)
    row = min(_widest_row(shared, element_bytes), widest)
    options: list[SharedAccess | None] = [_vector_access(offsets, shared, element_bytes, row)]
    is_local = gf2.union(offsets.register + offsets.thread) >> len(shared.offset) == 0
    if matrices and is_local and element_bytes <= WORD_BYTES and row * element_bytes == VECTOR_BYTES:
        options.append(_matrix_access(offsets, shared, element_bytes))
        if element_bytes == 2:
            options.append(_transposed_access(offsets, shared))
    return min(filter(None, options), key=lambda access: access.cost)


def bank_conflicts(layout: DistributedLayout, shared: SharedLayout, element_bits: int) -> int:
    """How many extra wavefronts each vector access of a tile in `layout` takes; 0 is conflict-free."""
    return plan_access(layout.columns, shared, max(element_bits // 8, 1), matrices=False).conflicts - 1
