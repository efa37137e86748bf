"""Copies a buffer with its last axis moved, transposing blocks in registers."""

from __future__ import annotations

from tegula import ir
from tegula.backends.cpu.loops.code import Code, State
from tegula.backends.cpu.loops.ops import LoadVector, StoreVector
from tegula.backends.cpu.lowering.positions import Position, bit_count, move_bits
from tegula.ir import Value

GROUP_BYTES = 16  # Shuffles are cheapest within this much of a register.
LARGEST_GROUP = 8


def block_shape(position: Position, element: ir.Element, vector_bytes: int) -> tuple[int, int] | None:
    """The bits of a block's group and of its vectors' width, if the position is a transposition that has blocks."""
    if sorted(position) != list(range(len(position))):
        return None
    largest = bit_count(min(GROUP_BYTES // element.size, LARGEST_GROUP))
    for group in range(min(largest, len(position)), 0, -1):
        lanes = min(bit_count(vector_bytes // max(element.size, 2)), *position[:group])
        if lanes >= group:
            return group, lanes
    return None


def _interleave(code: Code, rows: list[Value]) -> list[Value]:
    """Transpose each square of lanes: for two rows, `a0 a1 c0 c1` and `b0 b1 d0 d1` give `a0 b0 c0 d0` and so on."""
    group, width = len(rows), rows[0].shape[0]
    picks = [lane // group * group + lane % group // 2 + lane % 2 * width for lane in range(width)]
    for _ in range(bit_count(group)):
        pairs = zip(rows[: group // 2], rows[group // 2 :])
        rows = [code.shuffle(pair, [pick + half for pick in picks]) for pair in pairs for half in (0, group // 2)]
    return rows


def _concatenate(code: Code, parts: list[Value]) -> Value:
    while len(parts) > 1:
        parts = [code.shuffle(pair, range(2 * pair[0].shape[0])) for pair in zip(parts[::2], parts[1::2])]
    return parts[0]


def copy_transposed(code: Code, source: Value, position: Position, block: tuple[int, int]) -> Value:
    """A new buffer that holds, in order, what a nest finds at `position` of `source`."""
    group_bits, lane_bits = block
    group, width = 1 << group_bits, 1 << lane_bits
    target = code.reserve(source.type.pointee, 1 << len(position))
    counted = [bit for bit in range(lane_bits, len(position)) if bit not in position[:group_bits]]
    possible = range(len(counted))

    def copy_block(counter: Value, state: State) -> State:
        read = code.offset(source, move_bits(code, counter, enumerate(map(position.index, counted)), possible))
        written = code.offset(target, move_bits(code, counter, enumerate(counted), possible))
        starts = [sum(1 << position.index(bit) for bit in range(lane_bits) if lane >> bit & 1) for lane in range(width)]
        pieces = [code.here(LoadVector(code.offset(read, start), group)) for start in starts]
        rows = [_concatenate(code, pieces[row::group]) for row in range(group)]
        for column, vector in enumerate(_interleave(code, rows)):
            start = sum(1 << position[bit] for bit in range(group_bits) if column >> bit & 1)
            code.append(StoreVector(code.offset(written, start), vector))
        return state

    code.loop(0, 1 << len(counted), 1, [], copy_block)
    return target
