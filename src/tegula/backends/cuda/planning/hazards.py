"""Says whether an access to global memory may change places with the others."""

from __future__ import annotations

from collections.abc import Iterable

from tegula import ir
from tegula.backends.cuda.planning.decisions import Plan, is_made_on_device
from tegula.ir import Block, Kernel, Op, PointerType, Value

_READS = (ir.Load, ir.DescriptorLoad, ir.AsyncCopy, ir.BulkLoad)
_WRITES = (ir.Store, ir.Atomic, ir.AtomicCas, ir.DescriptorStore, ir.BulkStore)
_FENCES = (ir.InlineAsm, ir.GridBarrier, ir.ClusterBarrier)

Pairs = list[tuple[int, int]]
"""Pointer parameters that the launcher must find to be apart."""


def is_global(pointer: Value) -> bool:
    return isinstance(pointer.element, PointerType) and pointer.element.space == "global"


class Hazards:
    """Two accesses are independent if they start from different parameters, which the launcher can check."""

    def __init__(self, kernel: Kernel, plan: Plan) -> None:
        self._plan = plan
        self._parameters = {value: index for index, value in enumerate(kernel.body.arguments)}
        self._sources: dict[Value, list[Value]] = {}
        self._roots: dict[Value, frozenset[int] | None] = {}
        self._position: dict[Op, int] = {}
        self._outermost: dict[Op, Op] = {}
        self._used: set[Value] = set()
        self._visit(kernel.body, None)
        self.reads = [op for op in self._position if isinstance(op, _READS)]
        self.writes = [op for op in self._position if isinstance(op, _WRITES)]
        self._remade_maps = {op for op in self._outermost if is_made_on_device(op, kernel)}
        self._fences = [op for op in self._position if isinstance(op, _FENCES) and not op.pure]

    def _visit(self, block: Block, loop: Op | None) -> None:
        self._used.update(block.yields)
        for op in block.ops:
            self._position[op] = len(self._position)
            self._used.update(op.operands)
            if loop is not None:
                self._outermost[op] = loop
            if isinstance(op, ir.For | ir.While):
                for inner in op.blocks:
                    names = zip(reversed(inner.arguments), reversed(op.results))
                    self._sources.update((name, [result]) for name, result in names)
                self._sources.update(zip(op.results, map(list, zip(op.initial, op.body.yields))))
            elif isinstance(op, ir.If):
                self._sources.update(zip(op.results, map(list, zip(op.then.yields, op.otherwise.yields))))
            is_loop = isinstance(op, ir.For | ir.While) and op is not self._plan.program_loop
            for inner in (
                op.partitions[:1] if self._plan.has_producer and isinstance(op, ir.WarpSpecialize) else op.blocks
            ):
                self._visit(inner, loop or (op if is_loop else None))

    def can_precede(self, one: Op, other: Op) -> bool:
        loop = self._outermost.get(one)
        return self._position[one] < self._position[other] or (loop is not None and loop is self._outermost.get(other))

    def is_repeated(self, op: Op) -> bool:
        """Whether one program can run it twice."""
        return op in self._outermost

    @property
    def acquires(self) -> list[Op]:
        """Ops through which a program may learn that another has written something."""
        watching = [op for op in self.reads if isinstance(op, ir.Load) and not op.reads]
        return [*self._fences, *watching, *(op for op in self.writes if self._used.intersection(op.results))]

    @property
    def releases(self) -> list[Op]:
        """Ops through which it may tell another."""
        return [*self._fences, *(op for op in self.writes if getattr(op, "ordering", None) not in (None, "relaxed"))]

    def to_hoist(self, load: Op, among: Iterable[Op] | None = None) -> Pairs | None:
        """What lets `load` run before all that can precede it, or before the ops `among`."""
        ahead = {op for op in (self._position if among is None else among) if self.can_precede(op, load)}
        is_shared = isinstance(load, ir.Load) and not is_global(load.pointer)
        has_fleeting_map = load.operands[0].producer in ahead & self._remade_maps
        if is_shared or has_fleeting_map or not ahead.isdisjoint(self.acquires):
            return None
        return self.to_separate(load, [op for op in self.writes if op in ahead])

    def to_delay(self, store: Op) -> Pairs | None:
        """What lets `store` finish after all that can follow it, its own repeats apart."""
        if store.operands[0].producer in self._remade_maps or any(self.can_precede(store, op) for op in self.releases):
            return None
        later = [op for op in self.reads + self.writes if op is not store and self.can_precede(store, op)]
        return self.to_separate(store, later)

    def to_separate(self, access: Op, others: Iterable[Op]) -> Pairs | None:
        pairs: Pairs = []
        for other in others:
            mine, theirs = self.roots_of(access), self.roots_of(other)
            if mine is None or theirs is None or mine & theirs or not self._plan.may_speculate:
                return None
            pairs += [(min(a, b), max(a, b)) for a in sorted(mine) for b in sorted(theirs)]
        return pairs

    def roots_of(self, access: Op) -> frozenset[int] | None:
        """The parameters from which its addresses may start, if they are known."""
        start: Value = getattr(access, "pointer", None) or access.operands[0]
        if start not in self._roots:
            self._roots[start] = self._trace(start)
        return self._roots[start]

    def _trace(self, start: Value) -> frozenset[int] | None:
        seen, pending, roots = {start}, [start], set()
        while pending:
            value = pending.pop()
            if value in self._parameters:
                roots.add(self._parameters[value])
                continue
            op = value.producer
            if value in self._plan.described:
                sources = [self._plan.described[value]]
            elif op is not None and op.pure:
                sources = [each for each in op.operands if isinstance(each.element, PointerType)]
            else:
                sources = self._sources.get(value, [])
            if not sources:
                return None
            pending += [source for source in sources if source not in seen]
            seen.update(sources)
        return frozenset(roots)
