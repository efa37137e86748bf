"""Decides the layout of every op that cannot simply be repeated in each layout that wants it.

Ops are the nodes of a graph whose edges are tiles, weighed by what converting them would cost. Layouts spread from the
nodes that need one (products, accesses to memory) along the heaviest edges first, as in Prim's spanning tree. So the
conversions that remain fall on the lightest: narrow elements, small tiles, outside loops.

A *floating* tile, such as an index or a mask, is no node: it is computed again wherever another layout is wanted.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count

from tegula import ir
from tegula.backends.cuda.planning import layout_rules as rules
from tegula.backends.cuda.planning.coalescing import (
    Footprint,
    PointerAccess,
    Team,
    access_cost,
    best_layout,
    blocked_layout,
    buffer_footprint,
    copy_layout,
    footprint_of,
    has_a_say,
    with_runs_along,
)
from tegula.backends.cuda.planning.layout_rules import is_tile
from tegula.ir import Block, Kernel, Op, Shape, Value
from tegula.layouts import DistributedLayout, conversion_cost
from tegula.passes.alignment import Alignments

_TRIPS = 16  # How often a loop is taken to run.
_PATIENCE = 8  # An access lets a layout reach it over edges this much lighter than its own tile.
_LONGEST_RECOMPUTATION = 24
_AWAITED_STORE = 3  # How much dearer a store is in a loop whose proxy fence waits for it.
_FREE = (ir.Splat, ir.Broadcast, ir.ExpandDims, ir.Reshape, ir.Permute, ir.Promise, ir.Bitcast)
_CHEAP = (*_FREE, ir.Arange, ir.Unary, ir.Binary, ir.Compare, ir.Select, ir.Fma, ir.Cast, ir.AddPointer)


@dataclass(eq=False)
class Node:
    """An op or, without one, tiles that are one variable: what a loop carries, a branch yields or a wait hands on."""

    op: Op | None
    inputs: list[Value]
    outputs: list[Value]
    team: Team
    frequency: int
    layout: DistributedLayout | None = None
    footprint: Footprint | None = None
    preferred: DistributedLayout | None = None
    is_final: bool = field(default=False, repr=False)

    def wanted(self, operand: Value) -> DistributedLayout | None:
        assert self.layout is not None
        return rules.operand_layout(self.op, operand, self.layout) if self.op else self.layout

    @property
    def given(self) -> DistributedLayout:
        assert self.layout is not None
        return rules.result_layout(self.op, self.layout) if self.op else self.layout

    @property
    def model(self) -> Value:
        """A tile that has the node's own layout."""
        return self.inputs[0] if isinstance(self.op, ir.Reduce) or not self.outputs else self.outputs[0]


class LayoutGraph:
    def __init__(self, kernel: Kernel, team: Team) -> None:
        self.nodes: list[Node] = []
        self.producers: dict[Value, Node] = {}
        self.floating: dict[Value, int] = {}  # The longest chain of ops that computes each.
        self._users: defaultdict[Value, list[Node]] = defaultdict(list)
        self._frequency: dict[Value, int] = {}
        self._offers: list[tuple[float, int, Node, DistributedLayout]] = []
        self._order = count()
        self._asked: set[tuple[Value, DistributedLayout]] = set()
        self._is_explicit = kernel.explicit_layouts
        self._has_fences = any(kernel.walk(ir.ProxyFence)) and any(kernel.walk(ir.WarpSpecialize))
        self._add_block(kernel.body, team, 1)
        self._find_preferences(Alignments(kernel))

    def solve(self) -> None:
        for node in self.nodes:
            if node.layout is not None:
                self._settle(node, node.layout)
            elif node.preferred is not None:
                # Shared memory suits most layouts, so it speaks last.
                patience = _PATIENCE if node.footprint else _PATIENCE**4
                self._offer(node, node.preferred, self._size(node.model) * node.frequency / patience)
        self._spread()
        for node in sorted(self.nodes, key=lambda node: -node.model.type.count * node.frequency):
            if not node.is_final:
                self._settle(node, blocked_layout(node.model.shape, node.team))
                self._spread()

    def _add_block(self, block: Block, team: Team, frequency: int) -> None:
        for op in block.ops:
            self._frequency.update(dict.fromkeys(op.results, frequency))
            if variables := _variables(op):
                for inputs, outputs in variables:
                    if is_tile(outputs[0]):
                        self._add(Node(None, inputs, outputs, team, frequency))
            elif (length := self._recomputation(op)) is not None:
                self.floating[op.result] = length
            elif any(map(is_tile, (*op.operands, *op.results))):
                inputs, outputs = list(filter(is_tile, op.operands)), list(filter(is_tile, op.results))
                self._add(Node(op, inputs, outputs, team, frequency))
            if not op.isolated:
                inner_frequency = frequency * (_TRIPS if isinstance(op, ir.For | ir.While) else 1)
                for inner, inner_team in zip(op.blocks, teams_within(op, team)):
                    self._frequency.update(dict.fromkeys(inner.arguments, inner_frequency))
                    self._add_block(inner, inner_team, inner_frequency)

    def _add(self, node: Node) -> None:
        self.nodes.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))
        for value in node.inputs:
            self._users[value].append(node)
        tiles = [node.model] if node.op else node.outputs
        node.layout = next(filter(None, (tile.tile.layout for tile in tiles)), None)

    def _recomputation(self, op: Op) -> int | None:
        if not isinstance(op, _CHEAP) or not op.result.shape or op.result.type.layout is not None:
            return None
        lengths = [self.floating.get(operand) for operand in op.operands if operand.shape]
        if isinstance(op, ir.Broadcast) and op.source.shape != op.shape:
            return lengths[0] or 0
        if None in lengths:
            return None
        length = max(filter(None, lengths), default=0) + (not isinstance(op, _FREE))
        return length if length <= _LONGEST_RECOMPUTATION else None

    def _find_preferences(self, alignments: Alignments) -> None:
        alike: defaultdict[tuple[Shape, int, Team], list[Node]] = defaultdict(list)
        for node in self.nodes:
            if node.layout is None and isinstance(node.op, PointerAccess):
                node.footprint = footprint_of(node.op, alignments, node.frequency)
                alike[node.footprint.shape, node.footprint.axis, node.team].append(node)
            elif node.layout is None and isinstance(node.op, ir.BufferLoad | ir.BufferStore):
                node.preferred = best_layout([buffer_footprint(node.op.buffer)], node.team)
        scanned = {node.model.shape: node.op.axis for node in self.nodes if isinstance(node.op, ir.Scan)}
        for (shape, axis, team), nodes in alike.items():
            voters = [node for node in nodes if node.op and has_a_say(node.op, alignments)] or nodes
            layout = best_layout([node.footprint for node in voters if node.footprint], team)
            if scanned.get(shape, axis) != axis:
                layout = with_runs_along(layout, scanned[shape])
            for node in nodes:
                node.preferred = layout
                if isinstance(node.op, ir.AsyncCopy) and node.footprint:
                    node.layout = copy_layout(node.footprint, node.team)  # A narrower copy may not exist.

    @staticmethod
    def _size(value: Value) -> int:
        return value.type.count * max(value.element.size, 2)

    def _weight(self, value: Value) -> float:
        if isinstance(value.producer, ir.WarpgroupMma) and value.producer.is_async:
            return float("inf")  # Registers that a product is still writing cannot be read.
        return self._size(value) * self._frequency[value]

    def _offer(self, node: Node, layout: DistributedLayout | None, weight: float) -> None:
        if layout is not None and not node.is_final:
            heapq.heappush(self._offers, (-weight, next(self._order), node, node.layout or layout))

    def _spread(self) -> None:
        while self._offers:
            _, _, node, layout = heapq.heappop(self._offers)
            if not node.is_final:
                self._settle(node, self._counteroffer(node, layout))

    def _counteroffer(self, node: Node, layout: DistributedLayout) -> DistributedLayout:
        """An access takes another layout than its own only where that is cheaper than a conversion."""
        preferred, footprint = node.preferred, node.footprint
        if footprint is None or preferred is None or layout == preferred or self._is_explicit:
            return layout
        penalty = access_cost(footprint, layout) - access_cost(footprint, preferred)
        if self._has_fences and isinstance(node.op, ir.Store) and node.frequency > 1:
            penalty *= _AWAITED_STORE
        if penalty <= 0:
            return layout
        source, target = (preferred, layout) if isinstance(node.op, ir.Load) else (layout, preferred)
        return layout if penalty <= conversion_cost(source, target, footprint.element_bytes * 8) else preferred

    def _settle(self, node: Node, layout: DistributedLayout) -> None:
        node.layout, node.is_final = layout, True
        for value in node.outputs:
            given, weight = value.tile.layout or node.given, self._weight(value)
            for user in self._users[value]:
                if not user.is_final:
                    self._offer(user, rules.own_from_operand(user.op, value, given) if user.op else given, weight)
        for value in node.inputs:
            self._ask(value, node.wanted(value))

    def _ask(self, value: Value, layout: DistributedLayout | None) -> None:
        """Offer a layout to whatever computes `value`."""
        pending = [(value, layout)]
        while pending:
            value, layout = pending.pop()
            if layout is None:
                continue
            if value not in self.floating:
                node = self.producers[value]
                self._offer(node, rules.own_from_result(node.op, layout) if node.op else layout, self._weight(value))
            elif (value, layout) not in self._asked and (op := value.producer):
                self._asked.add((value, layout))
                pending += [(each, rules.operand_layout(op, each, layout)) for each in op.operands if each.shape]


def teams_within(op: Op, team: Team) -> list[Team]:
    """Who runs each of the op's blocks."""
    if isinstance(op, ir.WarpSpecialize):
        return [team, *(Team(warps, team.blocks) for warps in op.worker_warps)]
    return [team] * len(op.blocks)


def _variables(op: Op) -> list[tuple[list[Value], list[Value]]]:
    """For each result of an op that only hands values on: where it comes from, and the names that it has."""
    sources: list[list[Value]]
    names: list[list[Value]] = []
    match op:
        case ir.For():
            sources, names = [op.initial, op.body.yields], [op.carried]
        case ir.While():
            sources, names = [op.initial, op.body.yields], [op.carried, op.test.arguments]
        case ir.If():
            sources = [op.then.yields, op.otherwise.yields]
        case ir.WarpSpecialize():
            sources = [op.partitions[0].yields]
        case ir.WarpgroupWait():
            sources = [op.values]
        case _:
            return []
    return [(list(inputs), list(outputs)) for inputs, outputs in zip(zip(*sources), zip(op.results, *names))]
