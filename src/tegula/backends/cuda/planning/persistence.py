"""Lets one block run many programs in turn, so that the loads of each start during the stores of the one before.

Programs are dealt out in advance, which is fair if they take equally long. Where their length grows or shrinks along
the grid's first axis, as in causal attention, a block takes them in pairs from its two ends: 0 and n - 1, and so on.
"""

from __future__ import annotations

from typing import Literal

from tegula import ir
from tegula.backends.cuda.planning.decisions import Plan, add_grid_parameters, is_made_on_device
from tegula.backends.cuda.planning.hazards import Hazards
from tegula.backends.cuda.planning.loops import PRODUCTS, holds
from tegula.ir import Block, Builder, Kernel, Op, TileType, Value

Dealing = Literal["in turn", "in pairs"]
_MONOTONIC = ("add", "sub", "mul", "div", "min", "max")


def choose_dealing(kernel: Kernel, plan: Plan) -> Dealing | None:
    """`None` if programs may wait for each other, or if their lengths cannot be foreseen."""
    if plan.options.launch_cooperative_grid or Hazards(kernel, plan).acquires:
        return None
    pending: list[Value] = []
    for op in kernel.walk():
        if isinstance(op, ir.While | ir.Print | ir.Assert) or (isinstance(op, ir.If) and holds(op, PRODUCTS)):
            return None
        if is_made_on_device(op, kernel):
            return None
        if isinstance(op, ir.For):
            pending += [op.start, op.stop, op.step]
    seen, axes = {*kernel.body.arguments}, set()
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        match value.producer:
            case ir.ProgramId(axis=axis):
                axes.add(axis)
            case ir.Binary() as step if step.kind in _MONOTONIC:
                pending += step.operands
            case ir.Cast() | ir.Promise() | ir.Constant() | ir.NumPrograms() as step:
                pending += step.operands
            case _:
                return None
    return "in turn" if not axes else "in pairs" if axes == {0} else None


def loop_over_programs(kernel: Kernel, plan: Plan, dealing: Dealing) -> None:
    plan.resident = plan.blocks_per_multiprocessor
    add_grid_parameters(kernel, plan)
    program, kernel.body = kernel.body, Block(kernel.body.arguments)
    body = Block.taking([TileType(ir.u32)])
    outside, inside = Builder(kernel.body, kernel.location), Builder(body, kernel.location)
    sides = [outside.cast(side, ir.u32) for side in plan.grid]
    total = outside.binary("mul", outside.binary("mul", sides[0], sides[1]), sides[2])
    block, blocks = (outside.cast(outside.emit(query(0)), ir.u32) for query in (ir.ProgramId, ir.NumPrograms))
    if dealing == "in turn":
        bounds, number = [block, total, blocks], body.arguments[0]
    else:
        bounds, number = _deal_in_pairs(outside, inside, block, blocks, total)

    place = []
    for side in sides[:2]:
        place.append(inside.binary("rem", number, side))
        number = inside.binary("div", number, side)
    if dealing == "in pairs":
        near = inside.binary("shr", place[0], 1)
        far = inside.binary("sub", inside.binary("sub", sides[0], 1), near)
        place[0] = inside.select(inside.compare("eq", inside.binary("and", place[0], 1), 0), near, far)
    place = [inside.cast(coordinate, ir.i32) for coordinate in (*place, number)]

    def locate(op: Op, builder: Builder) -> list[Value] | None:
        if isinstance(op, ir.ProgramId | ir.NumPrograms):
            return [(place if isinstance(op, ir.ProgramId) else plan.grid)[op.axis]]
        return None

    ir.rewrite(program, locate)
    body.ops += program.ops
    plan.program_loop = ir.For(bounds[0], bounds[1], bounds[2], [], body, num_stages=1)
    outside.append(plan.program_loop)


def _deal_in_pairs(
    outside: Builder, inside: Builder, block: Value, blocks: Value, total: Value
) -> tuple[list[Value], Value]:
    """The loop's bounds, and an iteration's program. If no more are left than there are blocks, each takes one."""
    per_round, first = outside.binary("mul", blocks, 2), outside.binary("mul", block, 2)
    paired = outside.binary("mul", outside.binary("div", total, per_round), 2)
    left = outside.binary("rem", total, per_round)
    go_singly = outside.compare("le", left, blocks)
    of_a_pair = outside.binary("min", outside.binary("sub", outside.binary("max", left, first), first), 2)
    last = outside.select(go_singly, outside.cast(outside.compare("lt", block, left), ir.u32), of_a_pair)
    bounds = [outside.constant(0, ir.u32), outside.binary("add", paired, last), outside.constant(1, ir.u32)]

    (count,) = inside.block.arguments
    is_single = inside.binary("and", go_singly, inside.compare("eq", count, paired))
    within = inside.select(is_single, block, inside.binary("add", first, inside.binary("and", count, 1)))
    return bounds, inside.binary("add", inside.binary("mul", inside.binary("shr", count, 1), per_round), within)
