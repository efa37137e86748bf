"""Gives a kernel's buffers, and the state of its tasks, a lasting place in the arena."""

from __future__ import annotations

from collections.abc import Sequence

from tegula import ir
from tegula.backends.cpu.loops.ops import Reserve
from tegula.passes.buffers import lower_buffers


def place_in_arena(kernel: ir.Kernel, warps: int) -> None:
    lower_buffers(kernel, warps)
    if any(isinstance(op, ir.Allocate) for op in kernel.body.ops):
        ir.rewrite(kernel.body, _reserve)


def _reserve(op: ir.Op, builder: ir.Builder) -> Sequence[ir.Value] | None:
    match op:
        case ir.Allocate():
            return builder.append(Reserve(op.element, op.shape[0], lasting=True))
        case ir.BufferAddress():
            return builder.append(ir.Bitcast(op.buffer, op.result.element))
    return None
