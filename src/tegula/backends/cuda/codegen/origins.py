"""Finds where each buffer, descriptor and pointer may come from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tegula import ir
from tegula.ir import Kernel, Op, PointerType, TileType, Value


def _refers(value: Value) -> bool:
    return not isinstance(value.type, TileType) or isinstance(value.element, PointerType)


def _flows(op: Op) -> Iterator[Sequence[Value]]:
    """Groups of values that may be the same thing."""
    if isinstance(op, ir.If):
        yield from zip(op.results, op.then.yields, op.otherwise.yields)
    elif isinstance(op, ir.For):
        yield from zip(op.results, op.initial, op.carried, op.body.yields)
    elif isinstance(op, ir.While):
        yield from zip(op.results, op.initial, op.carried, op.body.yields, op.test.arguments)
    elif isinstance(op, ir.WarpSpecialize):
        yield from zip(op.results, op.partitions[0].yields)
    elif isinstance(op, ir.WarpgroupWait):
        yield from zip(op.results, op.values)
    elif op.pure and not isinstance(op, ir.MakeDescriptor | ir.Cast) and any(map(_refers, op.results)):
        yield [*op.results, *filter(_refers, op.operands)]


class Origins:
    """Values that flow into each other form a family. Its origins are its parameters, allocations and descriptors."""

    def __init__(self, kernel: Kernel) -> None:
        self._parents: dict[Value, Value] = {}
        roots = [value for value in kernel.body.arguments if _refers(value)]
        unknown: list[Value] = []
        for op in kernel.walk():
            groups = [group for group in _flows(op) if _refers(group[0])]
            for first, *others in groups:
                for other in others:
                    self._parents[self.family(other)] = self.family(first)
            if isinstance(op, ir.Allocate | ir.MakeDescriptor):
                roots.append(op.result)
            elif not groups:
                unknown += filter(_refers, op.results)
        self._unknown = {self.family(value) for value in unknown}
        self._roots: dict[Value, list[Value]] = {}
        for root in roots:
            self._roots.setdefault(self.family(root), []).append(root)

    def family(self, value: Value) -> Value:
        """One member that stands for all."""
        while (parent := self._parents.get(value, value)) is not value:
            self._parents[value] = self._parents.get(parent, parent)
            value = parent
        return value

    def __getitem__(self, value: Value) -> list[Value] | None:
        """None for a pointer that was loaded or made from a number."""
        family = self.family(value)
        return None if family in self._unknown else self._roots.get(family, [])
