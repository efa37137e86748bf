"""The loop in which tasks take turns.

    while some task has not ended:
        for each program of the cluster:
            for each of its tasks:
                if place == 0: place = segment_0()
                if place == 1: place = segment_1() ...

A round in which no task gets anywhere is a deadlock; in the next, the first wait that is still blocked reports it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tegula import ir
from tegula.ir import Block, Builder, TileType, Value, i1, i32
from tegula.passes.buffers.tasks import IDLE, Cutter, Task
from tegula.passes.buffers.workspace import Workspace


def interleave(kernel: ir.Kernel, workspace: Workspace) -> None:
    programs = math.prod(kernel.cluster_dims)
    _number_programs(kernel, workspace.rank, programs)
    cutter = Cutter(kernel, workspace, programs)
    kernel.body = Block(kernel.body.arguments)
    builder = Builder(kernel.body, kernel.location)
    memory = workspace.allocate(builder, programs)

    def for_each_program(initial: list[Value], write: Callable[[Builder, Sequence[Value]], list[Value]]) -> list[Value]:
        bounds = [builder.constant(bound, i32) for bound in (0, programs, 1)]
        loop = ir.For(
            bounds[0], bounds[1], bounds[2], initial, Block.taking([TileType(i32), *(v.type for v in initial)])
        )
        code = Block()
        code.yields = write(Builder(code, kernel.location), loop.carried)
        workspace.bind(code, Builder(loop.body, kernel.location), memory, loop.counter)
        loop.body.ops += code.ops
        loop.body.yields = code.yields
        return list(builder.append(loop))

    def start(builder: Builder, carried: Sequence[Value]) -> list[Value]:
        slots = [cutter.meetings, *(task.place for task in cutter.tasks)]
        for slot, number in zip(slots, [0, 0, *[IDLE] * len(cutter.tasks)]):
            builder.append(ir.Store(workspace.pointer(builder, slot), builder.constant(number, i32)))
        return []

    def take_turns(builder: Builder, carried: Sequence[Value]) -> list[Value]:
        is_running, has_moved = carried
        for task in cutter.tasks:
            place, has_moved = _take_turn(builder, workspace, task, has_moved)
            is_running = builder.binary("or", is_running, builder.compare("ne", place, IDLE))
        return [is_running, has_moved]

    for_each_program([], start)
    yes, no = builder.constant(True, i1), builder.constant(False, i1)
    rounds = ir.While([yes, no], Block.taking([yes.type] * 2), Block.taking([yes.type] * 2))
    rounds.test.yields = rounds.test.arguments[:1]
    with builder.inside(rounds.body):
        is_running, has_moved = for_each_program([no, no], take_turns)
        rounds.body.yields = [is_running, builder.emit(ir.Unary("not", has_moved))]
    ir.replace_uses(rounds.body, {cutter.is_stuck: rounds.carried[1]})
    builder.append(rounds)


def _take_turn(builder: Builder, workspace: Workspace, task: Task, has_moved: Value) -> tuple[Value, Value]:
    pointer = workspace.pointer(builder, task.place)
    place = builder.emit(ir.Load(pointer))
    for segment in task.segments:
        block = segment.block
        block.yields[1] = Builder(block, builder.location).binary("or", block.yields[1], has_moved)
        is_next = builder.compare("eq", place, segment.number)
        place, has_moved = builder.append(ir.If(is_next, block, Block(yields=[place, has_moved])))
    builder.append(ir.Store(pointer, place))
    return place, has_moved


def _number_programs(kernel: ir.Kernel, rank: Value, programs: int) -> None:
    """The launch counts clusters, and the kernel programs, which are neighbours along the first axis."""

    def rule(op: ir.Op, builder: Builder) -> Sequence[Value] | None:
        if not isinstance(op, ir.ProgramId | ir.NumPrograms) or op.axis:
            return None
        scaled = builder.binary("mul", builder.emit(type(op)(0)), programs)
        return [builder.binary("add", scaled, rank) if isinstance(op, ir.ProgramId) else scaled]

    ir.rewrite(kernel.body, rule)
