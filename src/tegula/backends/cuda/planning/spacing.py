"""Guesses how far apart neighbouring addresses lie, where nothing can be proved. Only speed depends on it."""

from __future__ import annotations

from tegula import ir
from tegula.ir import Value
from tegula.passes.access import view_axes
from tegula.passes.alignment import Alignments

_UNKNOWN = 16.0  # Between loaded indices, say.
_STRIDE = 64  # A number given at run time. It is not 1, which would have been compiled in.
_DEEPEST = 48


def typical_step(value: Value, axis: int, alignments: Alignments) -> float:
    """The usual difference between neighbours along `axis`, in elements. For `index // size` it is below 1."""
    known: dict[tuple[Value, int], float] = {}

    def factor(uniform: Value) -> float:
        facts = alignments[uniform]
        return facts.divisibility * _STRIDE if facts.constant is None else abs(facts.constant) or 1

    def step(value: Value, axis: int, depth: int) -> float:
        runs = alignments[value].axes[axis]
        if runs.constancy >= value.shape[axis] or runs.contiguity > 1:
            return float(runs.contiguity > 1)
        if (value, axis) not in known:
            known[value, axis] = _UNKNOWN if depth == _DEEPEST else derive(value.producer, axis, depth + 1)
        return known[value, axis]

    def derive(op: ir.Op | None, axis: int, depth: int) -> float:
        if op and (axes := view_axes(op)) is not None:
            return step(op.operands[0], axes.index(axis), depth) if axis in axes else 0.0
        if not isinstance(op, ir.Binary | ir.AddPointer | ir.Select | ir.Cast):
            return _UNKNOWN
        steps = [step(operand, axis, depth) for operand in op.operands[-2:]]
        match op, steps:
            case ir.Binary(kind="mul"), [0, moving]:
                return moving * factor(op.operands[0])
            case ir.Binary(kind="mul" | "shl"), [moving, _]:
                return moving * factor(op.operands[1])
            case ir.Binary(kind="div" | "shr"), [moving, 0]:
                return moving / factor(op.operands[1])
        return max(steps)

    return step(value, axis, 0)
