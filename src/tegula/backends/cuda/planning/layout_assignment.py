"""Gives every tile its chosen layout, repeating floating tiles and converting the others where they meet another."""

from __future__ import annotations

from tegula import ir
from tegula.backends.cuda.planning import layout_rules as rules
from tegula.backends.cuda.planning.coalescing import Team, blocked_layout
from tegula.backends.cuda.planning.decisions import Plan
from tegula.backends.cuda.planning.layout_choice import LayoutGraph, teams_within
from tegula.backends.cuda.planning.layout_rules import is_tile
from tegula.ir import Block, Builder, Kernel, Op, Value
from tegula.layouts import DistributedLayout, conversion_cost


def assign_layouts(kernel: Kernel, plan: Plan) -> None:
    """Layouts that are already there stay."""
    team = Team(plan.num_warps, plan.num_ctas)
    graph = LayoutGraph(kernel, team)
    graph.solve()
    for value, node in graph.producers.items():
        value.type = value.tile.with_layout(value.tile.layout or node.given)
    _Assignment(graph, kernel.explicit_layouts).rebuild(kernel.body, team, [])


class _Assignment:
    """A copy of a tile goes into the block that defines it, as late as it can: out of loops, and short-lived."""

    def __init__(self, graph: LayoutGraph, is_explicit: bool) -> None:
        self._graph, self._is_explicit = graph, is_explicit
        self._nodes = {node.op: node for node in graph.nodes if node.op}
        self._homes: dict[Value, Block] = {}
        self._copies: dict[tuple[Value, DistributedLayout], Value] = {}

    def rebuild(self, block: Block, team: Team, receivers: list[Value] | tuple[Value, ...]) -> None:
        self._homes.update(dict.fromkeys(block.arguments, block))
        ops, block.ops = block.ops, []
        for op in ops:
            self._homes.update(dict.fromkeys(op.results, block))
            if op.results and op.results[0] in self._graph.floating:
                continue
            self._update_operands(op, team)
            if not op.isolated:
                for inner, inner_team in zip(op.blocks, teams_within(op, team)):
                    is_test = isinstance(op, ir.While) and inner is op.test
                    self.rebuild(inner, inner_team, [] if is_test else op.results)
            block.ops.append(op)
        if receivers and block.yields:
            block.yields = self._like(block.yields, receivers)

    def _update_operands(self, op: Op, team: Team) -> None:
        if isinstance(op, ir.For | ir.While):
            op.initial = self._like(op.initial, op.results)
        elif isinstance(op, ir.WarpgroupWait):
            op.values = self._like(op.values, op.results)
        elif node := self._nodes.get(op):
            replacements = {}
            for value in node.inputs:
                wanted = node.wanted(value)
                if wanted is None or (isinstance(op, ir.ConvertLayout) and not self._is_worth_reloading(value, wanted)):
                    wanted = value.tile.layout or wanted or blocked_layout(value.shape, team)
                replacements[value] = self._in_layout(value, wanted)
            op.remap(replacements)
            if isinstance(op, ir.Histogram) and op.mask is not None:
                (op.mask,) = self._like([op.mask], [op.source])

    def _like(self, values: list[Value], models: list[Value] | tuple[Value, ...]) -> list[Value]:
        layouts = [model.tile.layout if is_tile(model) else None for model in models]
        return [self._in_layout(value, layout) if layout else value for value, layout in zip(values, layouts)]

    def _in_layout(self, value: Value, layout: DistributedLayout) -> Value:
        if value.type.layout == layout:
            return value
        if (copy := self._copies.get((value, layout))) is None:
            home, op = self._homes[value], value.producer
            if op is not None and value in self._graph.floating:
                wanted = {each: rules.operand_layout(op, each, layout) for each in op.operands if each.shape}
                twin = ir.clone_op(op, {each: self._in_layout(each, to) for each, to in wanted.items() if to})
            elif op is not None and self._is_worth_reloading(value, layout):
                twin = ir.clone_op(op, {})
            else:
                twin = ir.ConvertLayout(value)
            copy = self._copies[value, layout] = Builder(home, op.location if op else None).emit(twin, layout)
            self._homes[copy] = home
        return copy

    def _is_worth_reloading(self, value: Value, layout: DistributedLayout) -> bool:
        """Whether the tile came from a buffer that still holds it, and is no mere renaming away from `layout`."""
        load, ops = value.producer, self._homes[value].ops
        if not isinstance(load, ir.BufferLoad) or self._is_explicit or value.tile.layout is None:
            return False
        is_untouched = all(op.pure or op.reads for op in ops[ops.index(load) :])
        return is_untouched and conversion_cost(value.tile.layout, layout, value.element.bits) > 0
