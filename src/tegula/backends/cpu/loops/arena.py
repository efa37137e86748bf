"""Places buffers in the program's arena, so that those which are never needed together share memory."""

from __future__ import annotations

from tegula import ir
from tegula.backends.cpu.loops.ops import Reserve

ALIGNMENT = 64
SLACK = 512  # A vector read for a shuffle may run past the end of its buffer.


class _Lifetimes:
    """Numbers the ops in order, and finds the last one that needs each buffer."""

    def __init__(self) -> None:
        self.first: dict[Reserve, int] = {}
        self.last: dict[Reserve, int] = {}
        self._targets: dict[ir.Value, tuple[Reserve, ...]] = {}
        self._clock = 0

    def visit(self, block: ir.Block) -> dict[Reserve, None]:
        """Give the buffers that the block uses."""
        used: dict[Reserve, None] = {}
        for op in block.ops:
            self._clock += 1
            if isinstance(op, Reserve):
                self.first[op] = self.last[op] = self._clock
                self._targets[op.result] = (op,)
                continue
            handed = op.operands
            start = self._clock
            inside = {buffer: None for inner in op.blocks for buffer in self.visit(inner)}
            handed += [value for inner in op.blocks for value in inner.yields]
            targets = tuple({buffer: None for value in handed for buffer in self._targets.get(value, ())})
            # What a loop uses from before it is needed again in the next iteration.
            for buffer in (*targets, *(buffer for buffer in inside if self.first[buffer] < start)):
                self.last[buffer] = self._clock
                used[buffer] = None
            if targets and not op.reads:
                pointers = (result for result in op.results if isinstance(result.element, ir.PointerType))
                self._targets.update(dict.fromkeys(pointers, targets))
        return used


def place_buffers(kernel: ir.Kernel) -> int:
    """Give each `Reserve` its offset, the lowest that is free, and return the arena's size."""
    lifetimes = _Lifetimes()
    lifetimes.visit(kernel.body)
    held: list[tuple[int, int, Reserve]] = []
    size = 0
    for buffer in sorted(lifetimes.first, key=lambda buffer: not buffer.lasting):
        now = lifetimes.first[buffer]
        held = [entry for entry in held if entry[2].lasting or lifetimes.last[entry[2]] >= now]
        length = -(-buffer.count * buffer.element.size // ALIGNMENT) * ALIGNMENT
        buffer.offset = 0
        for start, end, _ in held:
            if buffer.offset + length <= start:
                break
            buffer.offset = end
        held.append((buffer.offset, buffer.offset + length, buffer))
        held.sort(key=lambda entry: entry[0])
        size = max(size, buffer.offset + length)
    return size + SLACK if size else 0
