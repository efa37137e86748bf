"""Works out, in one iteration of a loop, what a scalar will be in the next."""

from __future__ import annotations

from tegula import ir
from tegula.ir import Value


class Lookahead:
    """It handles the scalars that follow from the loop's counter, its carried scalars and what lies outside it."""

    def __init__(self, loop: ir.For) -> None:
        self._loop = loop
        self._updates = dict(zip(loop.carried, loop.body.yields))
        self._inside = {*loop.body.arguments, *(result for op in loop.body.ops for result in op.results)}
        self._ops = [op for op in loop.body.ops if op.pure and not any(v.shape for v in (*op.operands, *op.results))]
        self._known_now = self._closure({value for value in loop.body.arguments if not value.shape})
        steady = {carried for carried, update in self._updates.items() if self.knows_now(update) and not update.shape}
        self._known_next = self._closure({loop.counter, *steady})

    def _closure(self, known: set[Value]) -> set[Value]:
        for op in self._ops:
            if all(operand in known or operand not in self._inside for operand in op.operands):
                known.update(op.results)
        return known

    def knows_now(self, value: Value) -> bool:
        """Whether the value can be had at the top of an iteration."""
        return value in self._known_now or value not in self._inside

    def knows_next(self, value: Value) -> bool:
        return value in self._known_next or value not in self._inside

    def build(self, builder: ir.Builder) -> tuple[dict[Value, Value], dict[Value, Value]]:
        """At the top of the body: copies of this iteration's scalars, and of the next one's."""
        loop = self._loop
        now: dict[Value, Value] = {}
        builder.block.ops += [ir.clone_op(op, now) for op in self._ops if self._known_now.issuperset(op.results)]
        following = {carried: now.get(update, update) for carried, update in self._updates.items()}
        following[loop.counter] = builder.binary("add", loop.counter, loop.step)
        builder.block.ops += [ir.clone_op(op, following) for op in self._ops if self._known_next.issuperset(op.results)]
        return now, following
