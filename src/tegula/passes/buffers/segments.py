"""Straight stretches of a task's code, between which it may be set aside, and how values get from one to another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tegula import ir
from tegula.ir import Block, Builder, Op, Value
from tegula.passes.buffers.workspace import Slot, Workspace, pointers_from, row_major

_LONGEST_RECIPE = 48
_VIEWS = (ir.Splat, ir.Broadcast, ir.ExpandDims, ir.Reshape, ir.Permute, ir.Arange)


@dataclass(eq=False)
class Segment:
    """Its block yields the number of the segment that the task runs next, and whether it got anywhere."""

    number: int
    block: Block = field(default_factory=Block)
    local: dict[Value, Value] = field(default_factory=dict)
    """Its own versions of values from other segments."""


class Crossings:
    """A value that another segment needs is computed again there if that is cheap, and else kept in the frame.

    Computing again also keeps the arithmetic behind addresses in sight of the access analysis.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._homes: dict[Value, Segment] = {}
        self._slots: dict[Value, Slot] = {}
        self._recipes: dict[Value, Op] = {}
        self._recipe_lengths: dict[Value, int] = {}

    def place(self, op: Op, segment: Segment) -> None:
        """Append an op to a segment."""
        self.fetch_operands(op, segment)
        segment.block.ops.append(op)
        self._homes.update(dict.fromkeys(op.results, segment))

    def fetch_operands(self, op: Op, segment: Segment) -> None:
        self._note_recipe(op)
        for value in (*op.operands, *ir.captured_values(op)):
            self.fetch(value, segment)
        op.remap(segment.local)
        for block in op.blocks:
            ir.replace_uses(block, segment.local)

    def _note_recipe(self, op: Op) -> None:
        if not op.pure or op.blocks or len(op.results) != 1:
            return
        tiles = [operand for operand in op.operands if operand.shape]
        is_cheap = not tiles or isinstance(op, _VIEWS) or (op.elementwise and not op.result.element.is_float)
        if is_cheap and all(tile in self._recipe_lengths for tile in tiles):
            length = 1 + max([self._recipe_lengths.get(operand, 0) for operand in op.operands], default=0)
            if length <= _LONGEST_RECIPE or isinstance(op, ir.MakeDescriptor):
                self._recipe_lengths[op.result] = length
                self._recipes[op.result] = ir.clone_op(op, {})

    def fetch(self, value: Value, segment: Segment) -> Value:
        """Return what stands for `value` in a segment."""
        home = self._homes.get(value)
        if value in segment.local or home is segment or (home is None and value not in self._slots):
            return segment.local.get(value, value)
        if recipe := self._recipes.get(value):
            twin = ir.clone_op(recipe, {operand: self.fetch(operand, segment) for operand in recipe.operands})
            segment.block.ops.append(twin)
            segment.local[value] = twin.result
            return twin.result
        if value not in self._slots:
            assert home is not None
            self.keep([value])
            self._store(value, value, home)
        builder = Builder(segment.block, value.producer.location if value.producer else None)
        segment.local[value] = builder.cast(builder.emit(ir.Load(self._pointers(value, builder))), value.element)
        return segment.local[value]

    def keep(self, *groups: Sequence[Value]) -> None:
        """Give the values at each position of the groups one place in the frame, which `assign` fills."""
        for values in zip(*groups):
            element = ir.u8 if values[0].element is ir.i1 else values[0].element
            self._slots.update(dict.fromkeys(values, self.workspace.reserve(element, values[0].type.count)))

    def assign(self, targets: Sequence[Value], sources: Sequence[Value], segment: Segment) -> None:
        """End a segment by storing `sources`, all at once, in the places of `targets`."""
        changes = [
            (to, self.fetch(of, segment)) for to, of in zip(targets, sources) if self._slots.get(of) != self._slots[to]
        ]
        for target, source in changes:
            self._store(target, source, segment)

    def _store(self, target: Value, source: Value, segment: Segment) -> None:
        builder = Builder(segment.block, source.producer.location if source.producer else None)
        builder.append(ir.Store(self._pointers(target, builder), builder.cast(source, self._slots[target].element)))

    def _pointers(self, value: Value, builder: Builder) -> Value:
        first = self.workspace.pointer(builder, self._slots[value])
        return pointers_from(builder, first, value.shape, row_major(value.shape))
