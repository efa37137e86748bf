"""Proves that some rows of a loaded tile reach only stores that mask them off, so that they may hold anything.

Kernels keep rows past a matrix's edge readable with `rows % M`. If those rows are dead, a mask does as well.
"""

from __future__ import annotations

from tegula import ir
from tegula.ir import Block, Kernel, Op, Value
from tegula.passes.access import AccessAnalysis, Coordinate, Index, Leaf, view_axes


class DeadLanes:
    def __init__(self, kernel: Kernel, analysis: AccessAnalysis) -> None:
        self._analysis = analysis
        self._users = ir.find_users(kernel.body)
        self._holders = {block: op for op in kernel.walk() for block in op.blocks}

    def are_dead(self, tile: Value, axis: int, margin: Index) -> bool:
        """Whether nothing shows of the lanes at or past `-margin` along `axis`."""
        scalars = {atom.value for term in margin.terms for atom in term.atoms if isinstance(atom, Leaf)}
        reached: list[tuple[Value, int]] | None
        seen, pending = {(tile, axis)}, [(tile, axis)]
        while pending:
            value, axis = pending.pop()
            for user in self._users[value]:
                if isinstance(user, ir.Store):
                    reached = [] if value is user.value and self._masks(user, axis, margin) else None
                elif isinstance(user, Block):
                    reached = self._handed_on(value, user, axis, scalars)
                else:
                    reached = _follow(user, value, axis)
                if reached is None:
                    return False
                pending += [each for each in reached if each not in seen]
                seen.update(reached)
        return True

    def _masks(self, store: ir.Store, axis: int, margin: Index) -> bool:
        bound = margin + Index.of(Coordinate(axis))
        excesses = [condition.excess for condition in self._analysis.conditions(store.mask) if condition.excess]
        return any((excess - bound).constant == 0 for excess in excesses)

    def _handed_on(self, value: Value, block: Block, axis: int, scalars: set[Value]) -> list[tuple[Value, int]] | None:
        holder = self._holders[block]
        inside = {*block.arguments, *(result for op in block.walk() for result in op.results)}
        if not isinstance(holder, ir.For | ir.If) or scalars & inside:
            return None
        names = [holder.results, *([holder.carried] if isinstance(holder, ir.For) else [])]
        return [(each[at], axis) for at, yielded in enumerate(block.yields) if yielded is value for each in names]


def _follow(op: Op, value: Value, axis: int) -> list[tuple[Value, int]] | None:
    """The tiles and axes that the lanes go on to, or `None` if they mix with others."""
    if (axes := view_axes(op)) is not None:
        return None if (moved := axes[axis]) is None else [(op.result, moved)]
    if isinstance(op, ir.Dot):
        rank = len(value.shape)
        is_summed = (value is op.left and axis == rank - 1) or (value is op.right and axis == rank - 2)
        return None if is_summed else [(op.result, axis)]
    if isinstance(op, ir.Reduce) and op.axis != axis:
        return [(result, axis - (op.axis < axis)) for result in op.results]
    if isinstance(op, ir.For):
        return [
            (name, axis)
            for at, first in enumerate(op.initial)
            if first is value
            for name in (op.carried[at], op.results[at])
        ]
    if op.pure and op.elementwise and not isinstance(op, ir.InlineAsm):
        return [(op.result, axis)]
    return None
