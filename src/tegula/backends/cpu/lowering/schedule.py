"""Decides which of a block's ops share a loop nest, and which tiles are kept in buffers.

Stores, reductions and the ops that are never fused stay in program order; they are the *anchors*. Scalars are computed
as early as they can be. Views and index arithmetic are *free*: they are worked out again wherever they are needed.
Every other tile is computed once, as late as it can be: in the nest of its first user if that takes it element for
element, and otherwise in a nest just before. It goes to a buffer only if something outside its own nest needs it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tegula import ir
from tegula.backends.cpu.lowering.facts import Facts
from tegula.backends.cpu.lowering.positions import RENAMINGS, VIEWS


@dataclass(eq=False)
class Stage:
    """One op that is lowered by itself or, if `op` is `None`, a loop nest that runs `ops` over `shape`."""

    order: tuple[int, int]  # The number of the anchor that it is, or that it comes before; then a rank up to 0.
    op: ir.Op | None = None
    shape: ir.Shape = ()
    ops: list[ir.Op] = field(default_factory=list)
    outputs: list[ir.Value] = field(default_factory=list)  # What the nest writes to buffers, besides reductions.
    reads: list[ir.Value] = field(default_factory=list)  # What it reads from buffers element for element.
    dying: dict[ir.Value, bool] = field(default_factory=dict)  # Tiles last needed here: may it overwrite them?
    is_loan: bool = False  # The nest copies one load for dots, which may read it in place instead.

    @property
    def store(self) -> ir.Store | None:
        return next((op for op in self.ops if isinstance(op, ir.Store)), None)


class Need(NamedTuple):
    stage: Stage
    in_step: bool  # The stage takes each element once, in order.


def is_vector_access(op: ir.Op) -> bool:
    if isinstance(op, ir.Load):
        return op.reads and bool(op.pointer.shape)
    return isinstance(op, ir.Store) and op.ordering is None and bool(op.pointer.shape)


def _floats(op: ir.Op) -> bool:
    """Whether the op may move to where it is needed."""
    if op.results and not op.results[0].shape:
        return (op.pure or op.reads) and not any(operand.shape for operand in op.operands)
    movable = op.elementwise or isinstance(op, (*VIEWS, ir.Arange, ir.Join, ir.Gather, ir.Scan))
    return movable and (op.pure or op.reads)


def schedule_block(block: ir.Block, facts: Facts, owned: Sequence[ir.Value]) -> list[Stage]:
    """The stages in the order that they run. `owned` are tiles from outside that nothing needs after the block."""
    return _Scheduler(block, facts).run(owned)


class _Scheduler:
    def __init__(self, block: ir.Block, facts: Facts) -> None:
        self.block, self.facts = block, facts
        self.anchors: list[Stage] = []
        self.anchored: dict[ir.Op, Stage] = {}
        self.scalars: defaultdict[int, list[Stage]] = defaultdict(list)  # By the anchor that they come before.
        self.preludes: defaultdict[int, list[Stage]] = defaultdict(list)  # Likewise, the last to run first.
        self.deadlines: dict[ir.Op, int] = {}  # For a load, the next anchor that writes memory.
        self.needs: defaultdict[ir.Value, dict[Stage, bool]] = defaultdict(dict)

    def run(self, owned: Sequence[ir.Value]) -> list[Stage]:
        self._place_anchors()
        end = Stage((len(self.anchors), 0), ir.Barrier())
        for value in self.block.yields:
            self._need(value, end, in_step=False)
        for op in reversed(self.block.ops):
            if op in self.anchored:
                self._add(op, self.anchored[op])
            elif op.results[0].shape:
                self._place_tile(op)
        for value in owned:
            self._note_uses(value, None)
        stages = []
        for number, anchor in enumerate([*self.anchors, end]):
            stages += [*self.scalars[number], *reversed(self.preludes[number]), anchor]
        for stage in stages:
            stage.ops.reverse()
            stage.outputs.reverse()
        return stages[:-1]

    def _place_anchors(self) -> None:
        ready: dict[ir.Value, int] = {}  # The first anchor that can use each value.
        after_write = reads_ready = 0
        loads: list[ir.Op] = []
        for op in self.block.ops:
            earliest = max([ready.get(operand, 0) for operand in op.operands], default=0)
            if _floats(op):
                if op.reads:
                    earliest = max(earliest, after_write)
                    reads_ready = max(reads_ready, earliest)
                    loads.append(op)
                if not op.results[0].shape:
                    self.scalars[earliest].append(Stage((earliest, 0), op))
                ready.update(dict.fromkeys(op.results, earliest))
                continue
            writes = ir.has_effects(op)
            stage = self.anchored[op] = self._anchor(op, max(earliest, reads_ready if writes else 0))
            ready.update(dict.fromkeys(op.results, len(self.anchors)))
            if writes:
                after_write = len(self.anchors)
                self.deadlines.update(dict.fromkeys(loads, stage.order[0]))
                loads.clear()

    def _anchor(self, op: ir.Op, earliest: int) -> Stage:
        """A store or a reduction joins the nest before it where it can. A nest has one store at most."""
        number = len(self.anchors)
        if not (isinstance(op, ir.Reduce) or is_vector_access(op)):
            self.anchors.append(Stage((number, 0), op))
            return self.anchors[-1]
        shape = op.operands[0].shape
        last = self.anchors[-1] if earliest < number else None
        is_store = isinstance(op, ir.Store)
        if last is None or last.op or last.shape != shape or (is_store and last.store):
            self.anchors.append(Stage((number, 0), shape=shape))
        if is_store:
            self.anchors[-1].ops.append(op)  # At once, for `Stage.store`; `_add` moves it to its place.
        return self.anchors[-1]

    def _need(self, value: ir.Value | None, stage: Stage, *, in_step: bool) -> None:
        if value is not None and value.shape:
            needs = self.needs[value]
            needs[stage] = in_step and needs.get(stage, True)

    def _add(self, op: ir.Op, stage: Stage) -> None:
        """Put an op in its stage, which now needs the op's operands."""
        if stage.op is None:
            if isinstance(op, ir.Store):
                stage.ops.remove(op)
            stage.ops.append(op)
        for result in op.results:
            self._note_uses(result, stage)
        for operand in op.operands:
            self._need(operand, stage, in_step=stage.op is None or isinstance(op, ir.Dot | ir.For | ir.While))
        for value in self._wanted_whole(op):
            self._need(value, stage, in_step=False)

    def _wanted_whole(self, op: ir.Op) -> list[ir.Value]:
        match op:
            case ir.If() | ir.For() | ir.While():
                accesses = (inner for block in op.blocks for inner in block.walk((ir.Load, ir.Store)))
                leaves = (
                    self.facts.tile_leaves(inner.operands[0]) or () for inner in accesses if is_vector_access(inner)
                )
                return [*ir.captured_values(op), *(leaf for some in leaves for leaf in some)]
            case ir.Dot():
                return [op.left, op.right, *op.operands[3:]]
            case ir.Join():
                return op.operands
            case ir.Gather():
                return [op.source]
            case ir.Store() if (tested := self._store_leaves(op)) is not None:
                return [*tested, op.pointer, *filter(None, [op.mask])]  # For the overlap test, and the copy behind it.
        return []

    def _note_uses(self, value: ir.Value, home: Stage | None) -> None:
        others = [Need(*need) for need in self.needs.pop(value, {}).items() if need[0] is not home]
        if not others:
            return
        if home and home.op is None and not isinstance(value.producer, ir.Reduce):
            home.outputs.append(value)
        for stage, in_step in others:
            if in_step:
                stage.reads.append(value)
        last = max(others, key=lambda need: need.stage.order)
        last.stage.dying[value] = last.in_step

    def _place_tile(self, op: ir.Op) -> None:
        if isinstance(op, VIEWS) or self.facts.is_free(op.results[0]):
            keeps_order = op.elementwise or isinstance(op, RENAMINGS)
            for result in op.results:
                for stage, in_step in self.needs.pop(result, {}).items():
                    for operand in op.operands:
                        self._need(operand, stage, in_step=in_step and keeps_order)
            return
        needs = [Need(*need) for result in op.results for need in self.needs.get(result, {}).items()]
        if needs:
            self._add(op, self._find_home(op, needs))

    def _find_home(self, op: ir.Op, needs: list[Need]) -> Stage:
        first, in_step = min(needs, key=lambda need: (need.stage.order, need.in_step))
        shape = op.results[0].shape
        deadline = self.deadlines.get(op, len(self.anchors))
        if deadline < first.order[0]:
            first, in_step = self.anchors[deadline], False
        if first.op is None and in_step and not first.is_loan and self._may_join(op, first):
            return first
        is_loan = max(need.stage.order[0] for need in needs) < deadline and self._feeds_only_dots(op)
        preludes = self.preludes[first.order[0]]
        latest = preludes[-1] if preludes else first
        if latest is first or latest.shape != shape or latest.is_loan or is_loan:
            preludes.append(Stage((first.order[0], -1 - len(preludes)), shape=shape, is_loan=is_loan))
        return preludes[-1]

    def _store_leaves(self, store: ir.Store) -> list[ir.Value] | None:
        """The tiles that the range of a store's addresses depends on, if the range can be found before its nest."""
        if not store.pointer.shape or not all(map(self.facts.is_free, filter(None, [store.pointer, store.mask]))):
            return None
        return self.facts.tile_leaves(store.pointer)

    def _may_join(self, op: ir.Op, nest: Stage) -> bool:
        """A load shares a store's loop only if a test can show that the store does not run ahead into its elements."""
        if not isinstance(op, ir.Load) or (store := nest.store) is None:
            return True
        access = self.facts.access
        leaves = self.facts.tile_leaves(op.pointer)
        if leaves is None or self._store_leaves(store) is None:
            return False
        loaded, stored = access.address(op.pointer), access.address(store.pointer)
        is_one_line = len(stored.offset.varying) <= 1 and not leaves
        if loaded.base == stored.base and not is_one_line:
            return False  # They are likely to overlap.
        for leaf in leaves:
            self._need(leaf, nest, in_step=False)
        return True

    def _feeds_only_dots(self, op: ir.Op) -> bool:
        def is_factor(value: ir.Value) -> bool:
            return all(
                is_factor(user.result)
                if isinstance(user, ir.Permute)
                else isinstance(user, ir.Dot) and user in self.anchored and value not in user.operands[2:]
                for user in self.facts.users[value]
            )

        return isinstance(op, ir.Load) and len(op.result.shape) == 2 and is_factor(op.result)
